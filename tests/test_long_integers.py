"""Times in nanoseconds keep every digit in the metrics, and beside a missing value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from .libraries import to_numpy

STEPS = np.arange(12) ** 2
TIMES = 1_700_000_000_000_000_001 + STEPS


@pytest.mark.quick_jax
def test_metrics_of_long_integers(library):
    for metric, expected in (nq.mse, 9), (nq.r2, 1 - 9 / STEPS.var()):
        assert_allclose(to_numpy(library.run(metric, TIMES, TIMES + 3)), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "make", [np.uint64, list, pd.Series, lambda a: pd.DataFrame({"t": a, "float": 0.5})]
)
def test_metrics_of_long_integers_in_any_container(make):
    years = TIMES + STEPS * 10**15
    share = 0.5 if isinstance(make(TIMES), pd.DataFrame) else 1
    assert nq.mae(make(years), make(years + 1), weights=STEPS) == pytest.approx(share)


def test_metrics_of_long_integers_beside_floats_and_in_chunks():
    assert nq.mae(TIMES, np.full(12, 1.7e18)) == pytest.approx(1 + STEPS.mean())
    lazy = pytest.importorskip("dask.array").from_array(TIMES, chunks=5)
    assert nq.rmse(lazy, TIMES - 2) == pytest.approx(2)


@pytest.mark.parametrize("module", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("whole_table", [False, True])
def test_a_gap_rounds_no_other_row_of_a_prediction(module, whole_table):
    library, times = pytest.importorskip(module), [None, *TIMES[1:].tolist()]
    if module == "pyarrow":
        column, table = library.chunked_array([times]), library.table
    else:
        column = pd.Series(times, dtype="Int64") if module == "pandas" else library.Series(times)
        table = library.DataFrame
    predicted = nq.ols(TIMES, STEPS).predict(table({"t": column}) if whole_table else column)
    assert_allclose(predicted, [np.nan, *STEPS[1:]], rtol=1e-12)
