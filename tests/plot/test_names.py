"""`order=` and `labels=` are read alike for every chart."""

import numpy as np
import pandas as pd
import pytest

from evalframe._analysis.tables import with_notes
from evalframe._core import wording
from evalframe.plot._names import read_names

KEYS = pd.DataFrame({"topic": list("xxxyyy"), "model": list("abcabc")})


def shown(order, labels=None, keys=KEYS):
    names = read_names(order, labels, keys)
    return [label.replace(" · ", "") for label in names.labels_of(keys.iloc[names.positions(keys)])]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (None, "xa xb xc ya yb yc"),
        (["c", "a", "b"], "xc xa xb yc ya yb"),
        (np.array(["c", "a"]), "xc xa yc ya"),
        (["c", ...], "xc xa xb yc ya yb"),
        ([..., "a"], "xb xc xa yb yc ya"),
        (pd.Index(["y", "x"]), "ya yb yc xa xb xc"),
        (["y", "b", "a"], "yb ya"),
    ],
)
def test_order_picks_and_sorts_the_column_that_has_its_names(order, expected):
    assert shown(order) == expected.split()


def test_what_is_left_out_is_said():
    assert read_names(["c", "a"], None, KEYS).left_out.startswith("Shown: 2 of 3 models.")
    assert not read_names(["c", ...], None, KEYS).left_out


def test_names_need_not_be_text():
    keys = pd.DataFrame({"temperature": [0.0, 0.5, np.nan]})
    assert shown([None, "0.5", 0], {0: "cold"}, keys) == ["(no label)", "0.5", "cold"]


def test_labels_may_repeat_and_may_hold_names_of_other_charts():
    assert shown(["x"], {"a": "A", "b": "A", "elsewhere": "E"}) == ["xA", "xA", "xc"]


@pytest.mark.parametrize(
    ("order", "labels", "message"),
    [
        (["a", "d"], None, "`order` holds 'd'.*Available: 'a', 'b', 'c', 'x', 'y'"),
        (["A1"], {"a": "A1"}, "not their `labels`"),
        (["a", "a"], None, "twice"),
        ("a", None, "must be a list"),
        ({"a", "b"}, None, "must be a list"),
        ([], None, "must hold names"),
        (None, ["A", "B"], "must map names"),
        (None, {"a": None}, "must give text"),
        (None, {"A1": "a"}, "renames nothing"),
    ],
)
def test_bad_names_are_refused(order, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_names(order, labels, KEYS)


def test_notes_call_the_models_by_their_labels():
    counts = {"a": (1, 1), "b": (2, 3)}
    notes = [
        wording.APPLIES_TO_SOME(metric="m", counts=counts),
        wording.SPELT_ALIKE(one="a", other="A"),
    ]
    table = with_notes(pd.DataFrame({"estimate": [1.0]}), [notes])
    ((applied, alike),) = read_names(None, {"a": "Alpha"}, KEYS).notes_of(table)
    assert applied.text == "'m' applied to 1 of 1 trial of Alpha, 2 of 3 trials of b."
    assert alike.text.startswith("'Alpha' and 'A' count as two models.")
