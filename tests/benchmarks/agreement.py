"""How long `agreement` takes on a million ratings, beside the `krippendorff` package.

Run with ``python -m tests.benchmarks.agreement``. Times are the least process CPU time of three
calls. The target: every statistic with its interval in at most 3 times as long as a pivot plus
that package's bare estimate of alpha.
"""

import os
import platform
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, and count as CPU time

import krippendorff
import numpy as np
import pandas as pd

import evalframe as ef

RATINGS = 1_000_000
# Judges, categories, level, repetitions of a case, and whether items are named by text.
DESIGNS = [
    (5, 2, "nominal", 1, True),
    (5, 2, "nominal", 1, False),
    (2, 2, "nominal", 1, False),
    (5, 5, "ordinal", 10, True),
    (2, 5, "interval", 1, False),
]


def simulated_ratings(judges, categories, repetitions, text):
    rng, n_items = np.random.default_rng(0), RATINGS // judges
    item, judge = np.divmod(np.arange(RATINGS), judges)
    quality = rng.random(n_items)[item] + 0.2 * rng.standard_normal(RATINGS)
    names = pd.Index([f"{i:08x}" for i in rng.permutation(n_items)] if text else range(n_items))
    ratings = pd.DataFrame(
        {
            "item": names[item],
            "judge": pd.Index([f"judge-{i}" for i in range(judges)])[judge],
            "score": np.floor(quality * categories).clip(0, categories - 1),
        }
    )
    return ratings.assign(case=names[item // repetitions]) if repetitions > 1 else ratings


def theirs(ratings, level):
    wide = ratings.pivot(index="judge", columns="item", values="score")
    return krippendorff.alpha(wide.to_numpy(), level_of_measurement=level)


def ours(ratings, level):
    return ef.agreement(ratings, level=level)["estimate"][0]


def seconds(ratings, level):
    """The calls take turns, so that a busy moment on the machine can't hit only one."""
    best, found = {theirs: np.inf, ours: np.inf}, {}
    for call in [*best] * 3:
        start = time.process_time()
        found[call] = call(ratings, level)
        best[call] = min(best[call], time.process_time() - start)
    np.testing.assert_allclose(found[ours], found[theirs])
    return best[theirs], best[ours]


def main():
    print(f"Python {platform.python_version()}, pandas {pd.__version__}, {platform.machine()}\n")
    print("| One million ratings | Pivot and `krippendorff` | `ef.agreement` | Ratio |")
    print("| --- | ---: | ---: | ---: |")
    for judges, categories, level, repetitions, text in DESIGNS:
        base, own = seconds(simulated_ratings(judges, categories, repetitions, text), level)
        name = f"{judges} judges, {categories} categories, {level}, "
        name += "text ids" if text else "integer ids"
        name += f", {repetitions} items a case" if repetitions > 1 else ""
        print(f"| {name} | {1000 * base:.0f} ms | {1000 * own:.0f} ms | {own / base:.1f} |")


if __name__ == "__main__":
    main()
