"""Columns that differ by a few of their last places, beside columns that only rounding parts."""

from functools import partial, reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .problems import start_and_end

f4 = np.float32
times = partial(start_and_end, dtype=f4)

#: The first start, the span of the starts, and the longest duration.
UNIX_TIMES, WHOLE_NUMBERS = (1.7e9, 3e7, 3600), (1e7, 1e5, 15)


def exact_values(X, y):
    truth = exact.ridge(X, y)
    return (exact.rational(X) @ truth.coef + truth.intercept)[:, 0].astype(float)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        (UNIX_TIMES, f4),
        (WHOLE_NUMBERS, f4),
        ((1.7e9, 1e4, 3600), f4),  # where the full allowance is over a quarter of the spread
        ((2.0**52, 1e7, 15), np.float64),
    ],
)
def test_a_difference_of_several_last_places_is_kept(library, case, dtype):
    X, y = times(*case, dtype=dtype)
    fit = library.run(nq.ols, X, y)
    assert (int(fit.rank), bool(fit.ok)) == (2, True)
    assert exact.ridge(X, y).error_of(fit) < (1e-5 if dtype is f4 else 1e-12)


@pytest.mark.parametrize("case", [UNIX_TIMES, WHOLE_NUMBERS])
def test_it_is_kept_by_every_route_and_in_any_arrangement(case):
    X, y = times(*case)
    others = f4(np.random.default_rng(1).normal(size=(len(X), 20)))
    assert nq.ols(np.c_[X, others], y).rank == 22
    assert nq.ols(X * f4([2**-20, 0.3048]), y).rank == 2
    fits = [
        nq.ols(np.tile(X[::-1], (100, 1)), np.tile(y[::-1], 100)),
        nq.ols(X, y, method="svd"),
        nq.Moments.of(X, y).ols(),
        nq.summary(X, y).fit,
    ]
    for fit in fits:
        assert_allclose(fit.predict(X), exact_values(X, y), atol=1e-5)


def test_and_so_is_its_square():
    X, y = times(*UNIX_TIMES)
    fit = nq.ols(X, y, degree=2)
    assert fit.rank == 5
    assert exact.ridge(X, y, degree=2).error_of(fit) < 1e-5


def added(A):
    """One after another, which rounds more than NumPy's sum."""
    return reduce(np.add, A.T)


COMPUTED = {
    "sum": lambda A: np.c_[A, added(A)],
    "mean": lambda A: np.c_[A, added(A) / f4(A.shape[1])],
    "shares": lambda A: A / added(A)[:, None],
    "units": lambda A: np.c_[A, A[:, 0] * f4(0.3048) / f4(1000) * f4(3600) / f4(1.609)],
    "degrees": lambda A: np.c_[A, A[:, 0] * f4(1.8) + f4(32)],
    "logarithms": lambda A: np.log(np.c_[A, A[:, 0] * A[:, 1]]),
}


@pytest.mark.parametrize("level", [0, 100])
@pytest.mark.parametrize(
    ("kind", "columns"), [(kind, n) for kind in COMPUTED for n in (2, 5, 20)] + [("sum", 300)]
)
def test_a_column_computed_from_others_is_dependent(kind, columns, level):
    rng = np.random.default_rng(0)
    X = COMPUTED[kind](f4(level + rng.uniform(0.1, 1, (400, columns))))
    fit = nq.ols(X, f4(np.cos(5 * X[:, 0]) + rng.normal(size=400) / 10))
    assert (fit.rank, fit.ok) == (X.shape[1] - 1, True)


@pytest.mark.parametrize(("mean", "deviation"), [(15, 8), (0, 5), (27, 2)])
def test_so_is_one_that_was_computed_through_larger_numbers(mean, deviation):
    rng = np.random.default_rng(0)
    celsius = f4(rng.normal(mean, deviation, 200))
    fahrenheit = (celsius + f4(273.15)) * f4(1.8) - f4(459.67)
    fit = nq.ols(np.c_[celsius, fahrenheit], f4(celsius + rng.normal(size=200)))
    assert (fit.rank, fit.ok) == (1, True)


@pytest.mark.every_rung
@pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")
@pytest.mark.parametrize("case", [(1.7e9, 3e7, 600), (0, 1e7, 10), (0, 1e7, 3)])
def test_a_dropped_direction_that_explains_y_is_not_ok(library, case):
    X, y = times(*case)
    assert np.var(y - exact_values(X, y)) < np.var(y) / 2
    fit = library.run(nq.ols, np.stack([X, X]), np.stack([y, y[::-1]]))
    assert to_numpy(fit.rank).tolist() == [1, 1]
    assert to_numpy(fit.ok).tolist() == [False, True]


def test_it_warns_and_a_penalty_keeps_the_direction():
    X, y = times(1.7e9, 3e7, 600)
    with pytest.warns(nq.AccuracyWarning, match="add a penalty"):
        nq.ols(X, y)
    assert_allclose(nq.ridge(X, y, alpha=1e-3).predict(X), exact_values(X, y), atol=1e-5)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: nq.ols(X, y, method="svd"),
        lambda X, y: nq.Moments.of(X, y).ols(),
        lambda X, y: nq.rolling(X, y, 199)[-1],
    ],
    ids=["svd", "Moments", "rolling"],
)
def test_so_do_the_solvers_that_read_the_rows_once(fit):
    X, y = times(1.7e9, 3e7, 600)
    with pytest.warns(nq.AccuracyWarning):
        assert not fit(X, y).ok
    assert fit(X, y[::-1]).ok


def test_a_stream_does_not_take_heavy_rows_for_many():
    rng = np.random.default_rng(0)
    parts, y = f4(100 + rng.uniform(size=(300, 16, 5))), f4(rng.normal(size=(300, 16)))
    X = np.concat([parts, added(parts).T[..., None]], axis=-1)
    fit = nq.Moments.of(X, y, weights=np.full_like(y, 1e6)).ols()
    assert (fit.rank == 5).all()
    assert fit.ok.mean() > 0.99


def test_few_rows_do_not_show_that_a_direction_is_real():
    X, y = times(1.7e9, 3e7, 600, rows=5)
    fit = nq.ols(X, y)
    assert (fit.rank, fit.ok) == (1, True)


def test_the_rounding_of_a_few_values_may_explain_y():
    rooms = f4(np.tile([1, 2, 5], 100))
    fit = nq.ols(np.c_[rooms, rooms * f4(0.3048)], f4(rooms == 2))
    assert (fit.rank, fit.ok) == (1, True)


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("first", [0, -5e6])
def test_predictions_keep_the_digits_of_terms_that_cancel(library, first, copies):
    X, y = times(first, 1e7, 30)
    predicted = library.run(nq.ols, X, y).predict(library.asarray(np.tile(X, (copies, 1))))
    assert to_numpy(predicted).dtype == f4
    assert_allclose(to_numpy(predicted), np.tile(exact_values(X, y), copies), atol=1e-5)


@pytest.mark.parametrize("route", ["lasso", "batch", "grouped", "sklearn", "dask", "sparse"])
def test_so_do_those_of_other_fits_and_tables(route):
    X, y = times(0, 1e7, 30)
    new = np.tile(X, (50, 1))
    if route == "lasso":
        predicted = nq.lasso(X, y, alpha=1e-9).predict(new)
    elif route == "batch":
        predicted = nq.ols(np.stack([X, X]), np.stack([0 * y, y])).predict(new)[1]
    elif route == "grouped":
        predicted = nq.grouped(X, y, np.zeros(len(X), int)).predict(new, 0)
    elif route == "sklearn":
        pytest.importorskip("sklearn")
        from normeq_xp.sklearn import LinearRegression

        predicted = LinearRegression().fit(X, y).predict(new)
    elif route == "dask":
        predicted = nq.ols(X, y).predict(pytest.importorskip("dask.array").from_array(new, 3000))
    else:
        predicted = nq.ols(X, y).predict(pytest.importorskip("scipy.sparse").csr_array(new))
    assert_allclose(np.asarray(predicted), np.tile(exact_values(X, y), 50), atol=1e-5)


def test_and_those_of_a_fit_that_has_no_cond(library):
    X, y = times(0, 1e7, 30)
    X = X - X.mean(axis=0).round()  # or the rows would be moved to the centre, in float64
    predicted = library.run(nq.lasso, X, y, alpha=1e-9).predict(library.asarray(X))
    assert_allclose(to_numpy(predicted), exact_values(X, y), atol=1e-5)


def test_and_those_under_a_vmap():
    torch = pytest.importorskip("torch")
    X, y = times(0, 1e7, 30)
    fit, new = nq.ols(torch.tensor(X), torch.tensor(y)), torch.tensor(np.tile(X, (2, 50, 1)))
    assert_allclose(torch.vmap(fit.predict)(new)[1], np.tile(exact_values(X, y), 50), atol=1e-5)
