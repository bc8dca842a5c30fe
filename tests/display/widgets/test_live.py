"""The live estimates, with a stand-in for the kernel's output. test_browser has the real one."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pandas.testing import assert_frame_equal

import evalframe as ef
from evalframe._core.formatting import estimate
from evalframe._display.widgets import live, tally
from tests.display.widgets.studies import half_read, mostly_right
from tests.support.quick import run

CASES = [str(number) for number in range(20)]


@pytest.fixture
def shown(monkeypatch):
    """Every state of the output, as text."""
    states = []

    def record(bundle, raw):
        states.append(bundle.get("text/plain"))

    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setattr(
        live, "DisplayHandle", lambda: SimpleNamespace(display=record, update=record)
    )
    for name, value in (("_AFTER_S", 0), ("_EVERY_S", 0.01), ("_SHARE", 1)):
        monkeypatch.setattr(live, name, value)
    return states


def pausing(shown, words):
    """A target that holds the second round until the output has these words."""

    async def target(query, repetition):
        while repetition and not any(words in state for state in shown):
            await asyncio.sleep(0.01)
        return query

    return target


def cell(row):
    return f"{estimate(row)}, {row['n_missing']} missing" if row["n_missing"] else estimate(row)


def small(response):
    return int(response) < 15


def size(response):
    return int(response) + 0.5


def test_the_estimates_are_those_of_the_trials_so_far(shown, monkeypatch):
    monkeypatch.setattr(tally, "_STEP", 10)  # a step for each model
    waiting = pausing(shown, "after 40 of 80")

    async def shaky(query, repetition):
        await waiting(query, repetition)
        if int(query) % 2:
            raise RuntimeError("crash")
        if query == "4":
            raise ef.Unavailable
        return query

    def partial(response):
        return None if response == "2" else response != "6"

    models, metrics = {"steady": waiting, "shaky": shaky}, [small, size, partial]
    run(models, CASES, metrics, repetitions=2, retries=0, progress=True, timeout=30)
    state = next(state for state in shown if "after 40 of 80" in state)
    assert state.startswith("Provisional")
    first_round = run(models, CASES, metrics, retries=0)
    table = ef.summary(first_round, ["passed", "small", "size", "partial"])
    for model, rows in table.groupby("model"):
        line = next(line for line in state.splitlines() if line.startswith(model))
        expected = list(map(cell, rows.to_dict("records")))
        expected[-1] += ", applied to 19"
        assert " ".join([model, "20", *expected]) in " ".join(line.split())
    assert shown[-1] is None


def keyed(response):
    return {"small": int(response) < 15, "size": int(response) + 0.5}


@pytest.mark.filterwarnings("ignore:The metric")
@pytest.mark.parametrize("crashes", [(), ("3", "4", "7", "12", "18")])
@pytest.mark.parametrize(
    "other", [half_read, keyed, ef.metric(lambda response: "odd", name="kind", categorical=True)]
)
def test_the_pass_rate_is_the_one_that_summary_gives_afterwards(shown, crashes, other):
    waiting = pausing(shown, "after 20 of 40")

    async def bot(query, repetition):
        if await waiting(query, repetition) in crashes:
            raise RuntimeError("crash")
        return query

    metrics = [mostly_right, other]
    results = run(bot, CASES, metrics, repetitions=2, progress=True, timeout=30)
    (row,) = ef.summary(results.filter("repetition == 0"), "passed").to_dict("records")
    line = next(state for state in shown if "after 20 of 40" in state).splitlines()[2]
    assert " ".join(line.split()).startswith(f"bot 20 {cell(row)} ")
    if other is half_read and not crashes:
        assert row["estimate"] == pytest.approx(0.8)


@pytest.mark.parametrize("name", ["tools-run", "judges-run", "redteam-run", "memory-run"])
def test_the_tally_of_a_recorded_run_gives_its_summary(name):
    results = ef.datasets.load(name)
    counted = tally.Tally(results._study, ())
    for row in results._study.ordered()[::-1]:
        counted.add(row)
    (figures,) = counted.figures(counted.counts)
    snapshots = dict(counted.snapshots(figures))
    assert len(snapshots) > 1
    columns = ["estimate", "ci_low", "ci_high", "n_trials", "n_missing"]
    for value, snapshot in snapshots.items():
        expected = ef.summary(results, value)[columns]
        assert_frame_equal(ef.summary(snapshot, value)[columns], expected)


@pytest.mark.parametrize("first_result_s", [0, 0.1, 2.01, 600])
def test_the_first_estimate_comes_within_five_seconds_of_the_first_results(
    monkeypatch, first_result_s
):
    """On a simulated clock, by which each step is as slow as in a run of a million trials."""
    study = run({f"m{n}": str.strip for n in range(5)}, CASES, [small])._study
    display, clock, shown_at = live.Live(study, 1000, ()), SimpleNamespace(now=0.0), []
    waiting = list(study.trials.values())

    def slow_summary(*arguments):
        clock.now += 0.15
        return ef.summary(*arguments)

    async def sleep(seconds):
        if shown_at:
            raise asyncio.CancelledError
        clock.now += seconds
        while waiting and clock.now >= first_result_s:
            display.add(waiting.pop())

    monkeypatch.setattr(tally, "_STEP", 10)
    monkeypatch.setattr(live, "summary", slow_summary)
    monkeypatch.setattr(live, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(live, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(display, "_show", lambda text, _: shown_at.append((clock.now, text)))
    with pytest.raises(asyncio.CancelledError):
        display.watch().send(None)
    ((now, text),) = shown_at
    assert "0.75 [" in text
    assert now - first_result_s < 5


def test_a_failure_that_was_seen_before_a_crash_counts(shown):
    waiting = pausing(shown, "after 20")

    async def crashing(query, repetition):
        if int(await waiting(query, repetition)) < 5:
            raise RuntimeError("crash")
        return query

    def leaked(trial):
        return trial.status != "ok"

    metric = ef.metric(leaked, scale=(0, 1), on_error="missing", higher_is_better=False)
    run(crashing, CASES, [replace(metric, reads_failures=True)], repetitions=2, progress=True)
    header, row = next(state for state in shown if "after 20" in state).splitlines()[1:3]
    cell = row[header.index("leaked (lower is better)") : header.index("latency")]
    assert cell.startswith("0.25 [")
    assert "missing" not in cell


def test_a_resumed_run_counts_the_stored_trials(shown, tmp_path):
    target, store = pausing(shown, "after 20 of 40"), tmp_path / "study.db"
    run(target, CASES, [small], store=store)
    run(target, CASES, [small], store=store, repetitions=2, progress=True, on_change="keep")
    assert "0.75 [" in shown[0]


def test_no_pass_rate_is_shown_before_a_batched_metric_has_spoken(shown):
    batched = ef.metric(lambda response: [True] * len(response), name="batched", batch_size=8)
    run(pausing(shown, "after 20"), CASES, [small, batched], repetitions=2, progress=True)
    assert shown[-2].splitlines()[1].split() == ["model", "trials", "small", "latency", "P50"]


def test_it_says_when_it_counts_only_the_first_trials(shown, monkeypatch):
    for module in (live, tally):
        monkeypatch.setattr(module, "MOST_TRIALS", 10)
    run(pausing(shown, "after 20"), CASES, [small], repetitions=2, progress=True)
    assert "first 10 trials" in shown[-2]


def test_a_fault_of_the_display_is_shown_and_costs_no_trial(shown, monkeypatch):
    monkeypatch.setattr(live, "summary", lambda *_: 1 / 0)
    target = pausing(shown, "ZeroDivisionError")
    results = run(target, CASES, [small], repetitions=2, progress=True, timeout=30)
    assert list(results.trials["status"]) == ["ok"] * 40


@pytest.mark.parametrize("reason", ["no progress", "no kernel", "short"])
def test_nothing_is_shown(shown, monkeypatch, reason):
    if reason == "no kernel":
        monkeypatch.setattr("IPython.get_ipython", SimpleNamespace)
    if reason == "short":
        monkeypatch.setattr(live, "_AFTER_S", 600)

    async def slow(query):
        await asyncio.sleep(0.05)
        return query

    run(slow, CASES, [small], progress=reason != "no progress")
    assert shown == []


def test_each_step_is_followed_by_a_rest_that_keeps_it_to_its_share(monkeypatch):
    clock = {"now": 0.0, "busy": 0.0}

    def steps():
        for seconds in (0.001, 0.02, 0.005):
            clock["now"] += seconds
            clock["busy"] += seconds
            yield

    async def sleep(seconds):
        clock["now"] += seconds

    monkeypatch.setattr(live, "perf_counter", lambda: clock["now"])
    monkeypatch.setattr(live, "asyncio", SimpleNamespace(sleep=sleep))
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(live._paced(steps(), live._SHARE))
    assert clock["busy"] / clock["now"] == pytest.approx(0.02)
