"""The tool metrics on recorded trajectories and on cases with known right and wrong calls."""

import json
from collections import Counter

import pandas as pd

import evalframe as ef
from tests.validation.section_published import DATA

ORDER = 95
BFCL = ("simple_python", "parallel_multiple")


def tau_bench(data):
    """Our scores for each trajectory, and beside them the same worked out in another way."""
    records = json.loads((data / "tau-bench-airline" / "gpt-4o-airline.json").read_text("utf-8"))
    rows = []
    for record in records:
        log = record["traj"]
        calls = [call["function"] for message in log for call in message.get("tool_calls") or ()]
        results = [message["content"] for message in log if message["role"] == "tool"]
        made = [
            # The benchmark's tools report a failure in their result.
            {**call, "error": result if result.startswith("Error") else None}
            for call, result in zip(calls, results, strict=True)
        ]
        actions = record["info"]["task"]["actions"]
        keys = {"case": record["task_id"], "repetition": record["trial"]}
        rows.append(
            {**keys, "messages": log, "tool_calls": made, "expected_tools": actions}
            | {"reward": record["reward"], **_recounted(made, actions)}
        )
    metrics = [
        ef.metrics.tool_selection(),
        ef.metrics.tool_selection(in_order=True, name="in_order"),
        ef.metrics.tool_arguments(ignore_extra=False),
        ef.metrics.tool_success(),
        ef.metrics.tool_efficiency(),
    ]
    trials = ef.score(rows, metrics, progress=False).trials
    return trials, [metric.name for metric in metrics]


def _recounted(made, actions):
    """With no alternatives, a best matching is found by crossing off equal items."""
    wanted = [(action["name"], action["kwargs"]) for action in actions]
    got = [(call["name"], json.loads(call["arguments"])) for call in made]
    names = [name for name, _ in wanted], [name for name, _ in got]

    def crossed_off(items, pool):
        pool = list(pool)
        for item in items:
            if item in pool:
                pool.remove(item)
        return len(got) - len(pool)

    def longest(items, pool):
        # For each length, the earliest place in `pool` at which a common subsequence can end.
        ends = {0: 0}
        for item in items:
            for length, end in list(ends.items()):
                if item in pool[end:]:
                    place = pool.index(item, end) + 1
                    ends[length + 1] = min(place, ends.get(length + 1, place))
        return max(ends)

    def share(count, of):
        return count / len(of) if of else None

    return {
        "recounted_tool_selection": share(crossed_off(*names), wanted),
        "recounted_in_order": share(longest(*names), wanted),
        "recounted_tool_arguments": share(crossed_off(wanted, got), wanted),
        "recounted_tool_success": share(sum(not call["error"] for call in made), got),
        "recounted_tool_efficiency": share(crossed_off(*names), got) if got or wanted else 1.0,
    }


def n_agreeing(trials, name):
    ours, theirs = (trials[each].astype(float).fillna(-1) for each in (name, f"recounted_{name}"))
    return int(((ours - theirs).abs() < 1e-12).sum())


def _chosen(accepted, pick):
    """Arguments that take the first or the last of the accepted values, where "" is none."""

    def concrete(value):
        if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
            return _chosen(value, pick)
        return [concrete(item) for item in value] if isinstance(value, list) else value

    return {key: concrete(values[pick]) for key, values in accepted.items() if values[pick] != ""}


def _calls(truth, pick):
    return [
        {"name": name, "arguments": _chosen(accepted, pick)}
        for call in truth
        for name, accepted in call.items()
    ]


def _answers(truth):
    """For each kind of answer: its calls, and the selection and arguments scores it must get."""
    right, less = _calls(truth, 0), 1 - 1 / len(truth)
    first, rest = right[0], right[1:]
    spoiled = first | {"arguments": first["arguments"] | {next(iter(first["arguments"])): "?!"}}
    return {
        "The first accepted value of each argument": (right, 1, 1),
        "The last accepted values, calls in reverse": (_calls(truth, -1)[::-1], 1, 1),
        "One wrong value": ([spoiled, *rest], 1, less),
        "One wrong tool": ([first | {"name": "other"}, *rest], less, less),
        "One call left out": (rest, less, less),
    }


def bfcl(data):
    """For each kind of answer, the number of cases and of those that got the right scores."""
    rows = []
    for part in BFCL:
        name = f"BFCL_v4_{part}.json"
        truths = pd.read_json(
            data / "bfcl" / "possible_answer" / name, lines=True, precise_float=True
        )
        cases = ef.read_cases(data / "bfcl" / name).merge(truths, left_on="case", right_on="id")
        for case in cases.itertuples():
            for kind, (calls, selection, arguments) in _answers(case.ground_truth).items():
                rows.append(
                    {"model": kind, "case": case.case, "query": case.query, "response": ""}
                    | {"tool_calls": calls, "expected_tools": case.ground_truth}
                    | {"selection": selection, "arguments": arguments}
                )
    metrics = [ef.metrics.tool_selection(), ef.metrics.tool_arguments(ignore_extra=False)]
    trials = ef.score(rows, metrics, progress=False).trials
    gaps = [(trials[f"tool_{each}"] - trials[each]).abs() for each in ("selection", "arguments")]
    right = (gaps[0] < 1e-12) & (gaps[1] < 1e-12)
    total, good = Counter(trials["model"]), Counter(trials["model"][right])
    return {kind: (total[kind], good[kind]) for kind in total}


def render():
    trials, names = tau_bench(DATA)
    agreeing = min(n_agreeing(trials, name) for name in names)
    means = trials.groupby(trials["reward"] == 1)["tool_arguments"].mean()
    total, good = map(sum, zip(*bfcl(DATA).values(), strict=True))
    return f"""\
## Tool metrics

On GPT-4o's {len(trials)} trajectories from τ-bench's airline tasks (Sierra), each tool metric
equals an independent recount on {agreeing} of them. The metrics score calls, and are no
substitute for checking the final state: `tool_arguments` averages
 {means[True]:.2f} on solved tasks and
{means[False]:.2f} on the others.

Answers built from BFCL's accepted values (Berkeley Gorilla team) are right, or have one wrong
value, wrong tool or missing call. `tool_selection` and `tool_arguments` score {good:,} of {total:,}
exactly as they must.
"""
