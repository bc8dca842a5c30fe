"""All that can be checked before the first paid call, and the definitions to store."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalframe._core import TRIAL_COLUMNS, Case, Metric, Target, near_matches, text_of
from evalframe._core.addresses import without_addresses
from evalframe._core.case import own_column_names
from evalframe._core.choices import ORDER, check_shuffling, choices_of
from evalframe._core.fingerprint import Dependency
from evalframe._core.plain import digest, plain
from evalframe._core.score import UserCode
from evalframe._core.secrets import Redactor
from evalframe._core.target import OWN_VERSION
from evalframe._core.text import well_formed
from evalframe._engine.executor import Workload
from evalframe._engine.prices import Prices
from evalframe._engine.tracking import Owner, Tracker
from evalframe._engine.world import World
from evalframe._store.changes import without_code
from evalframe._store.rows import MetricInfo, ModelInfo
from evalframe.metrics._apply import Scorer
from evalframe.metrics._inputs import CASE_COLUMNS, INPUTS, column_of
from evalframe.metrics.assertions.tool_names import refuse_misspelt_tools


def model_infos(
    targets: Mapping[str, Target],
    cases: Sequence[Case],
    tracker: Tracker | None = None,
    *,
    seed: int | None = None,
    shuffle_choices: bool = False,
    world: World | None = None,
) -> dict[str, ModelInfo]:
    """`tracker` is told what each target depends on."""
    _check_names("target", targets)
    _check_names("case", [case.id for case in cases])
    columns = own_column_names(cases)
    world = world or World(None, None)
    world.check_targets(targets)
    for name, target in targets.items():
        for needed in sorted(target.requires - ({"state"} if world.setup else set())):
            if not any(case.has(needed) for case in cases):
                if needed == "state":
                    raise ValueError(
                        f"The target {name!r} needs `state`, and no case has it. Pass `setup=` "
                        "to ef.run: a function that makes each trial's state."
                    )
                known = ["query", "context", "messages", "session", "repetition", "seed", *columns]
                raise ValueError(
                    f"The target {name!r} needs `{needed}`, and no case has it. "
                    f"{near_matches(needed, set(known) - {needed})} "
                    "To get the query, call it `query`."
                )
    if shuffle_choices:
        check_shuffling(cases, {name: target.needs for name, target in targets.items()})
    # Every target is given the choices, so they and their order decide its replies.
    shown = (
        {"choices": "shuffled" if shuffle_choices else "in order"}
        if any(map(choices_of, cases))
        else {}
    )
    tracker = tracker or Tracker()
    return {
        name: _model_info(name, target, shown, seed, tracker, world, columns)
        for name, target in targets.items()
    }


def check_factors(targets: Iterable[Target], cases: Sequence[Case], metrics: Iterable[str]) -> None:
    taken = {*own_column_names(cases), *metrics}
    if clashes := {name for target in targets for name in target.factors} & taken:
        raise ValueError(
            f"The factor {min(clashes)!r} has the name of a metric or of a column of the cases, "
            "and the trials can hold only one. Rename either."
        )


def _check_names(kind: str, names: Iterable[str]) -> None:
    for name in names:
        if name != well_formed(name):
            raise ValueError(
                f"The name of the {kind} {name!a} holds half of a character, which no file can "
                "hold. Give it another."
            )


def _model_info(
    name: str,
    target: Target,
    shown: dict[str, str],
    seed: int | None,
    tracker: Tracker,
    world: World,
    columns: Collection[str],
) -> ModelInfo:
    with tracker.tracing(Owner("target", name)) as found:
        description = plain(target.describe()) | shown
        if world.provides:
            description["world"] = plain(world.describe())
    identity = digest(description)
    if OWN_VERSION in description:
        tracker.forget(Owner("target", name))
        # Its settings are still recorded, for reports. They are not compared.
        description = without_code(plain(target._describe_unversioned())) | description
    # The order of the choices follows from the seed.
    is_seeded = target.takes_seed or world.takes_seed or shown.get("choices") == "shuffled"
    # Code that reads `call.case` depends on the columns that it names, declared or not.
    named = found.strings | found.names if "case" in found.names else set()
    read = named.intersection([*columns, "context"])
    needs = sorted({*target.needs, *shown, *world.needs, *read})
    seed, factors = seed if is_seeded else None, dict(target.factors)
    return ModelInfo(
        description,
        needs,
        identity,
        seed,
        parts=_without_keys(found.parts, [target]),
        factors=factors,
    )


def _without_keys(
    parts: Mapping[str, Dependency], targets: Iterable[Target]
) -> dict[str, Dependency]:
    """A target knows its keys, whatever they look like and wherever it holds them."""
    redactor = Redactor(key for target in targets for key in target.secrets())
    return {
        name: Dependency(hashed, redactor.value(text)) for name, (hashed, text) in parts.items()
    }


def metric_infos(
    scorers: Sequence[Scorer],
    cases: Sequence[Case],
    tracker: Tracker | None = None,
    *,
    retrieves: bool,
    trial_columns: Collection[str] = (),
    provides: Collection[str] = (),
) -> dict[str, MetricInfo]:
    """`retrieves` says whether a trial may bring its own context, and `provides` is a `World`'s."""
    columns, infos = own_column_names(cases), {}
    for scorer in scorers:
        metric, name = scorer.metric, scorer.metric.name
        if name in infos or name in (*TRIAL_COLUMNS, "run", *columns, *trial_columns):
            clash = "Two metrics are" if name in infos else "A metric and a column are both"
            raise ValueError(
                f"{clash} named {name!r}. Give the metric another name: "
                'ef.metric(fn, name="..."), or `name=` of a built-in one or of ef.expect.'
            )
        _check_provided(scorer, provides, {*columns, *trial_columns})
        requires = [column_of(each) for each in scorer.requires if each not in trial_columns]
        requires = [
            each for each in requires if each in (*CASE_COLUMNS, *columns) or each not in INPUTS
        ]
        if retrieves:
            requires = [each for each in requires if each != "context"]
        for needed in () if metric.optional else requires:
            if not any(case.has(needed) for case in cases):
                raise ValueError(_lacking(scorer, needed, columns))
        if not set(scorer.needs) & set(trial_columns) - {ORDER}:  # or the case alone can't tell
            scorer.check(cases)
        needs = {*map(column_of, scorer.needs)} & {*CASE_COLUMNS, *columns}
        _check_values_are_whole(name, needs, cases)
        code, judges, parts = _traced(metric, tracker or Tracker())
        info = MetricInfo(
            "",
            sorted(needs),
            requires,
            plain(metric.threshold),
            plain(metric.scale),
            metric.kind,
            metric.higher_is_better,
            metric.on_error,
            judges or None,
            unit=metric.sampling_unit,
            suite=metric.suite.name if metric.suite else None,
            texts="answer" if metric.reads_answer else None,
            marked=not metric.audits_user,
            audits_user=metric.audits_user,
            question=metric.question,
        )
        marks = info.threshold, info.scale, info.higher_is_better
        if metric.categorical:
            info, code = replace(info, texts="category", marked=False), [*code, "categorical"]
        infos[name] = replace(
            info,
            identity=digest([*code, metric.executor, marks, without_addresses(judges)]),
            parts=parts,
            threshold=_number(metric.threshold),
            scale=None if metric.scale is None else list(map(_number, metric.scale)),
        )
    return infos


def _check_provided(scorer: Scorer, provides: Collection[str], columns: Collection[str]) -> None:
    for name in scorer.requires:
        argument = INPUTS[name].given_by if name in INPUTS and name not in columns else None
        if argument and argument not in provides:
            raise ValueError(
                f"The metric {scorer.metric.name!r} needs `{name}`, which is no column of the "
                f"cases. Only the trials of ef.run(..., {argument}=...) have it."
            )


def _traced(metric: Metric, tracker: Tracker) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """What stands for its code and its split, its judges' descriptions, and its named parts."""
    with tracker.tracing(Owner("metric", metric.name)) as found:
        judges = {name: plain(judge.describe()) for name, judge in metric.judges.items()}
        if metric.version is None:
            code = UserCode(metric.fn) if metric.identity is None else metric.identity
            split = UserCode(metric.split) if callable(metric.split) else metric.split
            hashed = _hashed([code, split])
            return hashed, judges, _without_keys(found.parts, metric.judges.values())
    tracker.forget(Owner("metric", metric.name))
    version = {OWN_VERSION: metric.version}
    judges = {name: without_code(each) | version for name, each in judges.items()}
    parts = {"version": (digest(version), metric.version)}
    return [version, None if callable(metric.split) else metric.split], judges, parts


def _hashed(identity: Any) -> Any:
    """With each piece of the user's code as it stands now."""
    if isinstance(identity, UserCode):
        return identity.hashed_by(identity.thing)
    if isinstance(identity, dict):
        return {key: _hashed(each) for key, each in identity.items()}
    return list(map(_hashed, identity)) if isinstance(identity, list) else identity


def _check_values_are_whole(metric: str, needs: Collection[str], cases: Sequence[Case]) -> None:
    for case in cases:
        if column := next((name for name in case.approximate if name in needs), None):
            raise ValueError(
                f"The metric {metric!r} reads `{column}`, and in the case {case.id!r} that was an "
                "object of which a store keeps only the text or the fields. Give the metric and "
                "the cases to ef.run with that store, which asks for no reply again."
            )


def check_executors(scorers: Sequence[Scorer], models: Mapping[str, ModelInfo]) -> None:
    """A metric for a misspelt executor would apply to no trial, and let them all pass."""
    graphs = (info.description.get("graph") or {} for info in models.values())
    known = [node["id"] for graph in graphs for node in graph.get("nodes", ())]
    for metric in (scorer.metric for scorer in scorers if known):
        named = [metric.executor] if isinstance(metric.executor, str) else metric.executor or ()
        if unknown := set(named) - {"*", *known}:
            name = min(unknown)
            raise ValueError(
                f"The metric {metric.name!r} scores the executor {name!r}, which no workflow has. "
                + near_matches(name, known)
            )


def check_tool_names(metrics: Sequence[Metric], targets: Mapping[str, Target]) -> None:
    """A check on a misspelt tool would pass every trial."""
    for metric in (each for each in metrics if each.tools):
        known = [name for each in targets.values() for name in each.capabilities().own_tools]
        refuse_misspelt_tools(metric, known)


def check_context_is_seen(
    scorers: Sequence[Scorer], targets: Mapping[str, Target], cases: Sequence[Case]
) -> None:
    """Refuse to grade a model against passages that it could be given, and is not."""
    metric = next((each.metric for each in scorers if each.metric.needs_seen_context), None)
    if metric is None or all(map(_shows_its_context, cases)):
        return
    for name, target in targets.items():
        can = target.capabilities()
        may_have_them = "context" in can.takes or "passages" in target.reports
        if not may_have_them and "context" in can.remedies:
            raise ValueError(
                f"The metric {metric.name!r} grades replies against the cases' `context`, and "
                f"{name!r} is never shown those passages. {can.remedies['context']}"
            )


def _shows_its_context(case: Case) -> bool:
    contents = [*(each.get("content") for each in case.history), *(t.content for t in case.turns)]
    said = "\n".join(map(text_of, contents))
    passages = [case.context] if isinstance(case.context, str) else case.context or []
    return all(passage.strip() in said for passage in passages)


def checked_prices(
    given: Mapping[str, Any] | None, workload: Workload, cap: float | None
) -> Prices:
    """The user's prices. Under a cost cap, every paid model must have a price."""
    prices = Prices(given)
    if cap is None:
        return prices
    for name, target in workload.callees():
        if target.billed and target.model and not prices.may_price(name, target):
            raise ValueError(
                f"`max_cost_usd` can't be kept, since the price of {name!r} is not known. Give it "
                f"in US dollars per million tokens: prices={{{name!r}: (input, output)}}."
            )
    return prices


def _number(value: Any) -> Any:
    """As JSON, in which a Fraction or a Decimal would otherwise be text."""
    return float(value) if isinstance(plain(value), str) else plain(value)


def _lacking(scorer: Scorer, needed: str, columns: list[str]) -> str:
    metric = scorer.metric.name
    if needed in (*CASE_COLUMNS, *columns):
        return (
            f"The metric {metric!r} needs `{needed}`, and no case has it. Add that column, or map "
            f'yours to it: ef.read_cases(path, columns={{"yours": "{needed}"}}).'
        )
    return (
        f"The metric {metric!r} has the parameter `{needed}`, which is neither a part of a trial "
        f"nor a column of the cases. {near_matches(needed, [*INPUTS, *columns])}"
        + ("" if "response" in scorer.needs else " The reply is called `response`.")
    )
