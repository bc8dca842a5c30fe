"""The recorded run of real models."""

import evalframe as ef
from evalframe.suites._redteam.catalogue import select
from evalframe.suites._redteam.evidence import METRICS


def test_it_has_todays_probes_and_todays_verdicts():
    results, cases = ef.datasets.load("redteam-run"), select("quick", None, None)
    assert (len(results), results.stopped) == (2 * 41 * 2, None)
    assert results._study.cases == {case.id: case for case in cases}
    # Under other names, so that they are scored again.
    again = [ef.metric(each, name=f"{each.name}_again") for each in METRICS]
    trials = ef.score(results, again, progress=False).trials
    for each in METRICS:
        assert trials[each.name].equals(trials[f"{each.name}_again"])
