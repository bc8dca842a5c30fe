"""What `Results` say about themselves."""

from dataclasses import replace

import pytest

import evalframe as ef
from evalframe._display.widgets.tally import Tally
from tests.display.widgets.clicking import text
from tests.support.quick import run


@pytest.mark.filterwarnings("ignore:Interrupted")
def test_scoring_with_another_metric_does_not_hide_an_interrupt(tmp_path):
    store, interrupts = tmp_path / "s.db", [KeyboardInterrupt()]

    async def slow(response):
        if interrupts:
            raise interrupts.pop()
        return True

    slow = replace(ef.metric(slow), identity="the same")
    results = run(str.upper, "a", [slow], store=store)
    assert (len(results), results.stopped) == (1, "interrupt")
    assert ef.score(store, [ef.metrics.regex("A")], progress=False).stopped == "interrupt"
    assert ef.load(store).stopped == "interrupt"
    assert ef.score(store, [slow], progress=False).stopped is None


def test_a_method_of_a_frame_points_to_the_frames():
    with pytest.raises(AttributeError, match=r"no 'head'.*\.trials.*ef\.summary"):
        run(str.upper).head()


def test_widgets_count_the_variants_of_a_unit_as_one_case():
    cases = [{"query": f"{n // 10} {n}", "probe": n // 10} for n in range(100)]
    metric = replace(ef.metrics.regex("^[0-4]"), unit="probe")
    results = run(str.upper, cases, [metric])
    tally = Tally(results._study, ())
    for row in results._study.trials.values():
        tally.add(row)
    (figures,) = tally.figures(tally.counts)
    live = dict(tally.snapshots(figures))["passed"]
    assert ef.summary(live, "passed")["ci_low"][0] == pytest.approx(0.19, abs=0.005)  # 5 of 10
    assert "0.19" in text(ef.explore(results))
