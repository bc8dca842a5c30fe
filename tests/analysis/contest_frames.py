"""Small frames of several models, written out value by value."""

import numpy as np
import pandas as pd


def frame(name="passed", **models):
    """Each model's values: a list with one per case, or an array of cases × repetitions."""
    parts = []
    for model, values in models.items():
        values = np.asarray(values, dtype=float).reshape(len(values), -1)
        case = np.arange(len(values)).repeat(values.shape[1])
        parts.append(pd.DataFrame({"model": model, "case": case, name: values.ravel()}))
    return pd.concat(parts, ignore_index=True)


def passing(n, of):
    return np.arange(of) < n


def only(table):
    assert len(table) == 1
    return table.iloc[0]
