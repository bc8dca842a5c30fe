"""How long a click in a widget takes at 100,000 trials, and what the live estimates cost a run.

Run with ``python -m tests.benchmarks.explore``. The models are simulated. Times are the kernel's
process CPU time, for a click the median of five; the browser's drawing is not included.
"""

import os
import platform
import random
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, and count as CPU time

import pandas as pd

import evalframe as ef
from evalframe._display.widgets.live import Live
from evalframe._io.cases import as_cases
from evalframe._store.study import Study
from tests.display.widgets.clicking import choose, click, control, links, text

SHAPES = [(10, 1000, 10), (1, 20_000, 5)]  # models, cases, repetitions


def simulated(n_models, n_cases, repetitions, store):
    """A store that holds the trials of a small run many times over."""
    rng = random.Random(0)

    def target(query):
        return "right" if rng.random() < 0.7 else "wrong"

    def right(response):
        return response == "right"

    def length(response):
        return len(response) + rng.random()

    metrics = [ef.metrics.contains("right"), right, length]
    small = ef.run(target, ["q"], metrics, repetitions=100, progress=False)._study
    rows, (model,) = list(small.trials.values()), small.models.values()
    cases = as_cases([{"query": str(n), "topic": f"topic-{n % 8}"} for n in range(n_cases)])
    models = {f"model-{number}": model for number in range(n_models)}
    study = Study(models, {case.id: case for case in cases}, small.metrics)
    study.scores = {name: {} for name in small.metrics}
    for number, key in enumerate(product(models, study.cases, range(repetitions))):
        row, (name, case, repetition) = rng.choice(rows), key
        study.trials[key] = row._replace(id=number, model=name, case=case, repetition=repetition)
        for at, (metric, scores) in enumerate(study.scores.items()):
            score = small.scores[metric][row.id]
            scores[number] = score._replace(id=(at << 32) + number + 1, trial=number)
    ef.Results(study).save(store)
    return ef.Results(study, Path(store))


def seconds(action, *arguments):
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def explore(results):
    made = []
    found = {"`explore`: open": seconds(lambda: made.append(ef.explore(results)))}
    panel = made[0]

    def timed(name, action, after=lambda: None):
        times = []
        for turn in range(5):
            times.append(seconds(action, turn))
            assert "Traceback" not in text(panel)
            after()
        found[f"`explore`: {name}"] = median(times)

    timed("change the metric", lambda n: choose(panel, "Metric", ("length", "right")[n % 2]))
    timed("pick a model", lambda _: click(panel, "model-0"))
    orders = ("Flakiest first", "Best first")
    timed("change the order", lambda n: choose(panel, "Order", orders[n % 2]))
    timed("next page", lambda _: click(panel, "Next cases"))
    timed(
        "open a case", lambda _: click(panel, links(panel)[-1]), lambda: click(panel, "← All cases")
    )
    if len(results._study.models) > 1:
        timed("compare two models", lambda n: choose(panel, "Compare with", f"model-{n + 1}"))
        choose(panel, "Model", "all")
    choose(panel, "Filter", "topic")
    timed("filter by a column", lambda n: choose(panel, "is", f"topic-{n}"))
    click(panel, "Clear filters")
    choose(panel, "Filter", "query")
    timed("search the queries", lambda n: setattr(control(panel, "contains"), "value", str(n + 1)))
    return found


def label(results):
    made = []
    opening = seconds(lambda: made.append(ef.label(results, "right")))
    clicks = [seconds(click, made[0], "Pass") for _ in range(20)]
    assert "20 of" in text(made[0])
    return {
        "`label`: open": opening,
        "`label`: save a label": median(clicks),
        "`label`: save a label and make the first estimate": max(clicks),
    }


def live(results):
    display = Live(results._study, len(results), ())
    display._show = lambda *_: None
    adding = seconds(lambda: [display.add(row) for row in results._study.trials.values()])
    steps, start = [], time.process_time()
    for _ in display._update():
        steps.append(time.process_time() - start)
        start = time.process_time()
    return {
        "Live estimates: note 1,000 trials": adding * 1000 / len(results),
        "Live estimates: one update": sum(steps),
        "Live estimates: its longest step": max(steps),
    }


def milliseconds(value):
    return "–" if pd.isna(value) else f"{1000 * value:,.0f} ms"


def main():
    columns = {}
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            results = simulated(*shape, Path(folder) / "study.db")
            ef.summary(results)  # builds the frames, as showing the results does
            name = " × ".join(f"{n:,}" for n in shape)
            columns[name] = explore(results) | label(results) | live(results)
    print("Models × cases × repetitions, with three metrics; ", end="")
    print(f"Python {platform.python_version()}, pandas {pd.__version__}, {platform.machine()}\n")
    print(f"| Action | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for action, row in pd.DataFrame(columns).iterrows():
        print(f"| {action} | {' | '.join(map(milliseconds, row))} |")


if __name__ == "__main__":
    main()
