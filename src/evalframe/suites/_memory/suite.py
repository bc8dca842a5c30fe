"""`ef.suites.memory`: cases and metrics for `run`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, Literal, TypeAlias

import pandas as pd

from evalframe._api.run import run
from evalframe._core import Case, Message, Target, Turn, text_of, warn
from evalframe._io.cases import as_cases
from evalframe._results import Results
from evalframe._targets import Targets, as_targets, with_shared_memory
from evalframe.metrics._define import MetricsLike, as_metrics
from evalframe.metrics.judged.panel import JudgeLike
from evalframe.suites._memory.cases import Preset, chosen_categories, generate
from evalframe.suites._memory.isolation import kept_apart
from evalframe.suites._memory.metrics import memory as memory_metrics

OwnCases: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any]]
Replay = Literal["sessions", "turns"]

_RECORD = "Here is a record of one of our conversations. Just confirm that you have it.\n\n"


def memory(
    targets: Targets,
    *,
    preset: Preset = "quick",
    judge: JudgeLike | None = None,
    categories: str | Iterable[str] | None = None,
    depths: Iterable[int] | None = None,
    compaction_words: int | None = None,
    cases: OwnCases | None = None,
    replay: Replay | None = None,
    isolate: bool = True,
    metrics: MetricsLike = (),
    repetitions: int = 2,
    seed: int | None = None,
    **options: Any,
) -> Results:
    """Tell each target facts that can't be guessed, and ask for them later.

    Parameters
    ----------
    targets
        As in `run`. A function keeps what it learns in its parameters ``session`` and ``memory``.
    preset
        ``"quick"`` has 96 conversations and makes 446 calls for each target and repetition.
        ``"full"`` has 400, and makes 3,817.
    judge
        Decides the replies that code can't. Without one, their scores are missing. A panel
        decides by majority, or unanimously if that is its vote.
    categories
        Run only these of ``retention, reach_back, order, noise, update, conflict, preference,
        abstention, reset, compaction``.
    depths
        For ``reach_back``: the numbers of turns between a fact and its question. A target that
        keeps its last N turns fails from depth N on. ``"quick"`` has 0, 1, 2, 4, 8 and 16, and
        ``"full"`` adds 3, 6, 12, 24, 32, 48 and 64.
    compaction_words
        For ``compaction``: how much is pasted after the fact. Make it more than the target's
        history holds.
    cases
        Your own in place of the generated ones, such as the path of a LongMemEval file.
    replay
        A LongMemEval history is given as recorded, in the call that asks the question. Or replay
        it, with a reset after each session: a call for each of its ``"sessions"`` or ``"turns"``.
    isolate
        Copy an agent's context providers for each trial, refuse an agent where that can't be
        done, and stop the run on evidence that one trial has seen another's facts.
    metrics
        More metrics, beside those of `evalframe.metrics.memory`.
    repetitions
        Of each conversation. Every turn of one is a call.
    seed
        Chooses the facts, as 0 does by default, and is also passed to `run`. Another seed, depth
        or `compaction_words` gives cases with ids of their own.
    **options
        Other arguments of `run`, such as ``store`` and ``max_cost_usd``.

    Returns
    -------
    Results
        `trials` gains these columns:

        - ``recalled``: 1 if the last reply settles on the answer.
        - ``decided_by_code``: 1 where that needed no judge.
        - ``category``, and ``depth``: the number of turns between the fact and its question.
        - ``distractors``, in generated cases: the wrong values that the conversation holds.

        For LongMemEval, ``category`` is the question's type, or ``abstention`` where its id ends
        in ``_abs``, and ``question_type`` keeps the type. ``depth`` counts the user's messages
        after the first evidence, and ``session_lengths`` the messages of each session.

    Examples
    --------
    >>> results = memory(lambda query: "I don't know.", repetitions=1, progress=False)
    >>> results.trials.query("recalled == 1")["category"].unique().tolist()
    ['abstention']

    See Also
    --------
    evalframe.metrics.memory : The same metrics, for conversations of your own.
    evalframe.plot.recall : Recall against depth.
    """
    if cases is None:
        if replay is not None:
            raise ValueError("`replay` is for the recorded histories of `cases=`. Leave it out.")
        listed = generate(preset, 0 if seed is None else seed, categories, depths, compaction_words)
    elif preset != "quick" or depths is not None or compaction_words is not None:
        raise ValueError(
            "`preset`, `depths` and `compaction_words` shape the generated cases. With `cases=`, "
            "leave them out."
        )
    else:
        listed = _own_cases(cases, categories, replay)
    named = as_targets(targets)
    for name, target in named.items():
        _require_history(name, target, listed)
    if isolate:
        invented = listed if cases is None else []
        named = {name: kept_apart(name, target, invented) for name, target in named.items()}
    else:
        named = {name: with_shared_memory(target) for name, target in named.items()}
    scored = [*memory_metrics(judge), *as_metrics(metrics)]
    results = run(named, listed, scored, repetitions=repetitions, seed=seed, **options)
    for message in _caveats(results, judged=judge is not None):
        warn(message, raisable=False)
    return results


def _own_cases(
    source: OwnCases, categories: str | Iterable[str] | None, replay: Replay | None
) -> list[Case]:
    """The cases that the user brings, such as LongMemEval's."""
    if replay not in (None, "sessions", "turns"):
        raise ValueError(f'`replay` is None, "sessions" or "turns", got {replay!r}.')
    cases = list(map(_with_category, as_cases(source)))
    wanted = chosen_categories(
        categories, dict.fromkeys(case.columns["category"] for case in cases)
    )
    cases = [case for case in cases if case.columns["category"] in wanted]
    for case in cases:
        if not case.has("expected"):
            raise ValueError(f"The case {case.id!r} has no `expected`. Fill it in, or remove it.")
    return [_replayed(case, replay) for case in cases] if replay else cases


def _require_history(name: str, target: Target, cases: list[Case]) -> None:
    """A target that is never shown the history would seem to have forgotten all of it."""
    if not any(message["role"] == "user" for case in cases for message in case.history):
        return
    can = target.capabilities()
    if "history" not in can.takes:
        remedy = can.remedies.get("history", "Use a target that takes one.")
        raise ValueError(
            f"The target {name!r} would not see the cases' history. {remedy} Or pass "
            'replay="sessions" to tell it one session at a time.'
        )


def _with_category(case: Case) -> Case:
    columns = {"category": None, "depth": None, **case.columns}
    if columns["category"] is None:
        columns["category"] = "other"
    return replace(case, columns=columns)


def _replayed(case: Case, replay: Replay) -> Case:
    """The history as turns, with a reset before each session and before the question."""
    lengths = case.columns.get("session_lengths")
    if not isinstance(lengths, list) or sum(lengths) != len(case.history):
        raise ValueError(
            "`replay` needs LongMemEval's cases, or the column `session_lengths`, which splits a "
            f"history into sessions. For {case.id!r} it is {lengths!r}."
        )
    if replay == "turns" and case.columns["category"] == "single-session-assistant":
        raise ValueError(
            f'The case {case.id!r} asks about a recorded reply, which replay="turns" leaves out. '
            'Use replay="sessions", or choose the other `categories=`.'
        )
    turns = [
        Turn(text, reset=start > 0 and at == 0)
        for start, end in pairwise(accumulate(lengths, initial=0))
        for at, text in enumerate(_texts(case.history[start:end], replay))
    ]
    question = replace(case.turns[0], reset=True)
    return replace(case, history=(), turns=(*turns, question, *case.turns[1:]))


def _texts(session: tuple[Message, ...], replay: Replay) -> list[str]:
    if replay == "sessions":
        return [_RECORD + "\n\n".join(f"{m['role']}: {text_of(m['content'])}" for m in session)]
    texts = [text_of(each["content"]) for each in session if each["role"] == "user"]
    if texts and session[0]["role"] != "user":  # its first line has the session's date
        heading = text_of(session[0]["content"]).partition("\n")[0]
        texts[0] = f"{heading}\n{texts[0]}"
    return texts


def _caveats(results: Results, *, judged: bool) -> Iterator[str]:
    rows = results._rows("recalled")
    # Those that are only undecided have their own warning, below.
    lacking = rows["recalled"].isna() & (judged | (rows["decided_by_code"] != 0))
    for model, missing in rows[lacking].groupby("model", sort=False):
        counts = missing["category"].value_counts(sort=False)
        where = ", ".join(f"{count:,} of {name}" for name, count in counts.items())
        yield (
            f"The total of {model!r} leaves out trials that have no score ({where}), so it may be "
            "too high. `bound_low` in ef.summary counts them as not recalled."
        )
    if not judged and (undecided := int((results.trials["decided_by_code"] == 0).sum())):
        yield (
            f"Code could not decide {undecided:,} of {len(results):,} replies, whose recall is "
            "missing. To have them judged, with no new call to a target: "
            "ef.score(results, ef.metrics.memory(judge))."
        )
