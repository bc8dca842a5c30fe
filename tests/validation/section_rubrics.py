"""Whether each judged metric puts a good trial above a plainly bad one, with a real small judge."""

import tempfile
from pathlib import Path

import pandas as pd

import evalframe as ef
from tests.validation.rubric_pairs import CRITERIA, PAIRS

ORDER = 78
MODEL = "SmolLM2-1.7B"
N_PAIRS = 2  # of each metric's pairs. One of each takes about 15 CPU minutes.
# The judge's answers are kept, so that this slow section resumes. A changed rubric is asked again.
STORES = Path(tempfile.gettempdir()) / "evalframe-rubrics"


def scores(name, judge):
    """The good and the bad trial's score and pass, with a row for each pair."""
    rows = [
        {"case": f"{number} {kind}", **row}
        for number, pair in enumerate(PAIRS[name][:N_PAIRS])
        for kind, row in zip(("good", "bad"), pair, strict=True)
    ]
    metric = getattr(ef.metrics, name)(judge, *([CRITERIA] if name == "rubric" else []))
    options = {"concurrency": 1, "timeout": None, "progress": False}
    trials = ef.score(rows, metric, store=STORES / f"{name}.db", **options).trials
    good, bad = (trials[at::2].reset_index() for at in (0, 1))
    both = good["passed"].fillna(False) & ~bad["passed"].fillna(True)
    return pd.DataFrame({"good": good[name], "bad": bad[name], "passes": both})


def judged():
    STORES.mkdir(exist_ok=True)
    with ef.local(MODEL, threads=1).serve() as url:
        # The server may keep the rubric that it has just read, since nothing here is timed.
        judge = ef.chat(
            MODEL, base_url=url, api_key="", temperature=0, max_tokens=120, cache_prompt=True
        )
        return pd.concat({name: scores(name, judge) for name in PAIRS})


def render():
    found = judged()
    gap = found["good"] - found["bad"]
    blind = [f"`{name}`" for name in PAIRS if not (gap[name] > 0).any()]
    return f"""\
## The rubrics, on a small judge

{MODEL}-Instruct (8-bit, temperature 0) scores a good and a plainly bad trial, in {N_PAIRS} pairs
for each of {len(PAIRS)} judged metrics. The pairs are model-written and model-labelled, and the
rubrics were not tuned on them. It puts {(gap > 0).sum()} pairs in the right order, ties
{(gap == 0).sum()}, reverses {(gap < 0).sum()} and leaves {gap.isna().sum()} unscored. In
{found["passes"].sum()} pairs, the good trial passes and the bad one fails. It gets none right for
{", ".join(blind) or "none of the metrics"}.

So few pairs can't rank the rubrics, and say nothing of larger judges. Measure your own judge
against labels.
"""
