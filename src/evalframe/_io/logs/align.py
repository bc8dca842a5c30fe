"""Giving every trial of several logs its case, its model and a repetition of its own.

An id alone does not say that two cases are one, since many tools number their cases by position.
They are one if they ask the same and their expected answers agree. Where a log does not show what
was asked, the id is all there is.

Models of one name are pooled only if their trials do not overlap, or if the user named them so.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from evalframe._core import Case, Trial
from evalframe._core.cells import cell_text
from evalframe._core.plain import digest
from evalframe._io.logs.log import POSITION, UNNAMED, Log, LoggedTrial
from evalframe._io.trials import give_free_repetitions

Renaming = dict[str, str]  # a log's own name for each case or model, and the new one
_LogModel = tuple[int, str]  # the position of a log, and its own name for a model


@dataclass(frozen=True)
class Alignment:
    cases: dict[str, Case]  # the distinct ones, by their new ids
    case_ids: list[Renaming]  # for each log
    model_names: list[Renaming]  # for each log


def align(logs: Sequence[Log], warnings: list[str]) -> Alignment:
    """Change the trials' keys in place, so that no two are equal. Adds to `warnings`."""
    cases, case_ids = _match_cases(logs, warnings)
    for log, ids in zip(logs, case_ids, strict=True):
        for logged in log.trials:
            logged.trial.case = ids[logged.case.id]
        _renumber(logged.trial for logged in log.trials)
    model_names = _name_models(logs, warnings)
    for log, names in zip(logs, model_names, strict=True):
        for logged in log.trials:
            logged.trial.model = names[logged.trial.model]
    if len(logs) > 1:
        _refuse_copies(logs, warnings)
    _renumber(logged.trial for log in logs for logged in log.trials)
    return Alignment(cases, case_ids, model_names)


@dataclass(eq=False)
class _KnownCase:
    """A case, with as much of it as the logs so far have shown."""

    case: Case
    task: str | None
    asked: str | None  # a hash
    expected: str | None

    def agrees(self, other: "_KnownCase") -> bool:
        if self.asked and other.asked:
            same = self.asked == other.asked
        else:
            same_task = None in (self.task, other.task) or self.task == other.task
            same = same_task and not POSITION.fullmatch(other.case.id)
        return same and (None in (self.expected, other.expected) or self.expected == other.expected)

    def learn(self, other: "_KnownCase") -> None:
        """Fill in what only the other log shows. A longer dialogue leaves room for every trial."""
        mine, theirs = self.case, other.case
        if (bool(theirs.query), len(theirs.turns)) > (bool(mine.query), len(mine.turns)):
            mine = replace(mine, turns=theirs.turns, history=theirs.history)
        lacking = [n for n in ("expected", "context", "expected_tools") if getattr(mine, n) is None]
        self.case = replace(mine, **{name: getattr(theirs, name) for name in lacking})
        self.asked, self.expected = self.asked or other.asked, self.expected or other.expected
        self.task = self.task or other.task


_Cases = dict[str, _KnownCase]  # by id


def _match_cases(
    logs: Sequence[Log], warnings: list[str]
) -> tuple[dict[str, Case], list[Renaming]]:
    known: _Cases = {}
    # The cases that some log has called by each id. The inner dicts are ordered sets.
    by_id: defaultdict[str, dict[_KnownCase, None]] = defaultdict(dict)
    case_ids = []
    for log in logs:
        own = _cases_of(log)
        matches = _match_by_id(own, by_id)
        # By what is asked and expected first, and then by what is asked alone.
        _match_by(lambda each: (each.asked, each.expected), own, known, matches)
        _match_by(lambda each: each.asked, own, known, matches)
        kept_apart = []
        for id_, case in own.items():
            if id_ in matches:
                matches[id_].learn(case)
            else:
                new_id, rival = id_, known.get(id_)
                other_task = bool(rival and log.task and rival.task not in (None, log.task))
                while new_id in known:
                    new_id = f"{new_id} ({log.task if other_task else log.label})"
                if rival and not other_task and not POSITION.fullmatch(id_):
                    kept_apart.append(id_)
                if new_id != id_:
                    case.case = replace(case.case, id=new_id)
                matches[id_] = known[new_id] = case
            by_id[id_][matches[id_]] = None
        if kept_apart:
            warnings.append(
                f"{len(kept_apart):,} of the cases of {log.label}, such as {kept_apart[0]!r}, have "
                "the id of an earlier case but another query or expected answer, so they are kept "
                "apart."
            )
        case_ids.append({id_: match.case.id for id_, match in matches.items()})
    return {id_: each.case for id_, each in known.items()}, case_ids


def _match_by_id(own: _Cases, by_id: dict[str, dict[_KnownCase, None]]) -> _Cases:
    matches: _Cases = {}
    taken: set[_KnownCase] = set()
    for id_, case in own.items():
        alike = [each for each in by_id.get(id_, ()) if each not in taken and each.agrees(case)]
        same_query = [each for each in alike if each.asked and case.asked]
        if same_query or len(alike) == 1:
            matches[id_] = (same_query or alike)[0]
            taken.add(matches[id_])
    return matches


def _match_by(
    key_of: Callable[[_KnownCase], object], own: _Cases, known: _Cases, matches: _Cases
) -> None:
    """Add to `matches` the cases under other ids, where each side has only one candidate."""
    taken = set(matches.values())
    free = [each for each in known.values() if each not in taken]
    if not free:
        return
    unmatched = {id_: case for id_, case in own.items() if case.asked and id_ not in matches}
    mine, theirs = Counter(map(key_of, unmatched.values())), Counter(map(key_of, free))
    candidates = {key_of(each): each for each in free}
    for id_, case in unmatched.items():
        key = key_of(case)
        if mine[key] == theirs[key] == 1 and candidates[key].agrees(case):
            matches[id_] = candidates[key]


def _cases_of(log: Log) -> _Cases:
    found: _Cases = {}
    seen: set[int] = set()  # a case's trials mostly share one object
    for case in (*(logged.case for logged in log.trials), *log.untried):
        if id(case) in seen:
            continue
        seen.add(id(case))
        asked = None if case.id in log.improvised else _asked(case)
        shown = _KnownCase(case, log.task, asked, _expected(case))
        if case.id in found:
            found[case.id].learn(shown)
        else:
            found[case.id] = shown
    return found


def _asked(case: Case) -> str | None:
    turns = [t.content.strip() if isinstance(t.content, str) else t.content for t in case.turns]
    return digest([turns, case.columns.get("choices")]) if any(turns) else None


def _expected(case: Case) -> str | None:
    """As text, since a spreadsheet can't tell 4 from "4"."""
    expected = case.get("expected")
    if isinstance(expected, list) and len(expected) == 1:
        expected = expected[0]
    return None if expected is None else cell_text(expected).strip()


def _name_models(logs: Sequence[Log], warnings: list[str]) -> list[Renaming]:
    own = [list(dict.fromkeys(logged.trial.model for logged in log.trials)) for log in logs]
    under_name: defaultdict[str | None, set[str]] = defaultdict(set)
    for log, models in zip(logs, own, strict=True):
        under_name[log.name].update(model for model in models if model != UNNAMED)

    def wanted(log: Log, model: str) -> str:
        if log.name is None and log.holds_leftovers and len(under_name[None]) == 1:
            return next(iter(under_name[None]))
        if log.name is None:
            return model or log.label
        return f"{log.name} / {model or log.label}" if len(under_name[log.name]) > 1 else log.name

    names = [
        {model: wanted(log, model) for model in models}
        for log, models in zip(logs, own, strict=True)
    ]
    taken = {new for each in names for new in each.values()}
    for new, rivals in _rivals(logs, names).items():
        for at, model in rivals:
            while names[at][model] in taken:
                names[at][model] += f" ({logs[at].label})"
            taken.add(names[at][model])
        warnings.append(
            f"Several sources have trials of {new!r}, so they are kept apart as "
            f"{', '.join(repr(names[at][model]) for at, model in rivals)}. To name them or to "
            "pool them as repetitions, pass a mapping: {'name': [path, path]}."
        )
    return names


def _rivals(logs: Sequence[Log], names: list[Renaming]) -> dict[str, list[_LogModel]]:
    """For each new name, the models that have the same trial under it, or are another target."""
    first_with_trial: dict[tuple[str, str, int], _LogModel] = {}
    first_target: dict[str, _LogModel] = {}
    found: defaultdict[str, set[_LogModel]] = defaultdict(set)

    def clash(new: str, one: _LogModel, other: _LogModel) -> None:
        name = logs[one[0]].name
        pooled = name is not None and name == logs[other[0]].name
        if one != other and not pooled:
            found[new] |= {one, other}

    for at, log in enumerate(logs):
        for trial in (logged.trial for logged in log.trials):
            new, this = names[at][trial.model], (at, trial.model)
            clash(new, first_with_trial.setdefault((new, trial.case, trial.repetition), this), this)
        for model in log.models.keys() & names[at].keys():
            new, this = names[at][model], (at, model)
            first = first_target.setdefault(new, this)
            if logs[first[0]].models[first[1]] != log.models[model]:
                clash(new, first, this)
    return {new: sorted(rivals) for new, rivals in found.items()}


def _refuse_copies(logs: Sequence[Log], warnings: list[str]) -> None:
    """A converted or retried log holds trials that another log has too."""
    first: dict[object, Log] = {}
    for log in logs:
        whole = frozenset(map(_content, log.trials))
        if (other := first.setdefault(whole, log)) is not log:
            told = f"{other.label} and {log.label} hold the very same trials"
            if any(logged.trial.latency_s for logged in log.trials):
                raise ValueError(f"{told}, which would count twice. Leave one out.")
            warnings.append(f"{told}, which count twice. If one is a copy, leave it out.")
        for t in (logged.trial for logged in log.trials):
            if t.started_at is not None and t.latency_s is not None:
                key = t.model, t.case, t.repetition, t.started_at, t.latency_s
                if (other := first.setdefault(key, log)) is not log:
                    raise ValueError(
                        f"{other.label} and {log.label} hold the very same trial of the case "
                        f"{t.case!r}, which would count twice for {t.model!r}. Leave one out, or "
                        "give them different names."
                    )


def _content(logged: LoggedTrial) -> tuple[object, ...]:
    t, scores = logged.trial, (verdict.value for verdict in logged.verdicts.values())
    return t.model, t.case, t.repetition, t.status, t.response, t.started_at, t.latency_s, *scores


def _renumber(trials: Iterable[Trial]) -> None:
    """Move each trial whose repetition is taken to the lowest one that is free."""
    taken, repeats = set(), []
    for trial in trials:
        key = trial.model, trial.case, trial.repetition
        if key in taken:
            repeats.append(trial)
        taken.add(key)
    give_free_repetitions(repeats, taken)
