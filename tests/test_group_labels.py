"""Labels of every kind become codes, and rows are summed by their codes."""

import numpy as np
import pandas as pd
import pytest

from normeq_xp._backends import backend_of
from normeq_xp._inputs.labels import check_labels

from .libraries import to_numpy

WORDS = ["b", "a", "c", "a"]


@pytest.mark.parametrize(
    "given",
    [
        WORDS,
        np.array(WORDS),
        pd.Series(WORDS),
        pd.DataFrame({"firm": WORDS}),
        pd.Series(pd.Categorical(WORDS, ["c", "unused", "b", "a"])),
        pd.Series([2, 1, 3, 1], dtype="Int64"),
        np.array([0, -1, 2, -1], np.int8),
        [2**60 + 1, 2**60, 2**62, 2**60],
        [0.5, -1.0, 2.0, -1.0],
        np.array(["2001", "2000", "2002", "2000"], "datetime64[Y]"),
    ],
)
def test_labels_are_sorted_and_numbered(given):
    labels, codes = check_labels(given, "groups", 4)
    assert codes.tolist() == [1, 0, 2, 0]
    assert labels[codes].tolist() == np.ravel(given).tolist()


@pytest.mark.parametrize(
    "given",
    [
        ["a", None],
        [None, None],
        ["a", np.nan],
        ["a", 1],
        [1.0, np.nan],
        pd.Series([1, None], dtype="Int64"),
        pd.Series(["a", None], dtype="category"),
        np.array(["2001", "NaT"], "datetime64[Y]"),
    ],
)
def test_missing_labels_are_refused(given):
    with pytest.raises(ValueError, match="groups has missing labels"):
        check_labels(given, "groups", 2)


def test_polars_labels():
    pl = pytest.importorskip("polars")
    for dtype in (pl.String, pl.Categorical, pl.Enum(["c", "b", "a"])):
        labels, codes = check_labels(pl.Series(WORDS, dtype=dtype), "groups", 4)
        assert (labels.tolist(), codes.tolist()) == (["a", "b", "c"], [1, 0, 2, 0])


def test_sums_by_group_keep_groups_apart(library):
    codes = np.array([3, 0, 3, 1, 3, 0, 3, 3])
    values = np.arange(32.0).reshape(2, 8, 2)
    values[0, 1, 0], values[1, 3, 1] = 2.0**100, np.nan
    given = library.asarray(values)
    ops = backend_of(given)
    sums = ops.call(ops.sum_by_group, given, ops.asarray(codes, given), 5)
    expected = np.stack([values[:, codes == g].sum(axis=1) for g in range(5)], axis=1)
    np.testing.assert_array_equal(to_numpy(sums), expected)


def test_sums_by_group_of_chunks():
    values = pytest.importorskip("dask.array").arange(5.0, chunks=2)[None, :, None]
    sums = backend_of(values).sum_by_group(values, np.array([1, 0, 1, 0, 1]), 2)
    assert sums.ravel().tolist() == [4, 6]
