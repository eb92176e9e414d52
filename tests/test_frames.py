"""pandas, Polars and PyArrow tables, wherever arrays go."""

import datetime
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normeq_xp as nq

from . import exact
from .libraries import to_numpy

COLUMNS = {
    "size": [1.5, 2.25, 3.0, 7.5, 4.0, 6.5],
    "rooms": [1, 3, 2, 5, 4, 2],
    "garden": [True, False, False, True, True, False],
}
PRICE = [3.0, 1.0, 4.0, 1.5, 9.0, 2.5]
X_ARRAY = np.array(list(COLUMNS.values()), float).T

FRAMES = {
    "pandas": pd.DataFrame,
    "pandas-nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas-object": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "pyarrow-batch": pa.record_batch,
    "narwhals": lambda columns: nw.from_native(pd.DataFrame(columns)),
}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def test_mixed_columns_fit_and_keep_their_names(frame):
    X, y = frame(COLUMNS), frame({"price": PRICE})["price"]
    weights = frame({"w": [1, 2, 0, 1, 3, 1]})["w"]
    fit = nq.ridge(X, y, 0.5, weights=weights, degree=2)
    truth = exact.ridge(X_ARRAY, PRICE, 0.5, weights=[1, 2, 0, 1, 3, 1], degree=2)
    assert truth.error_of(fit) < 1e-12
    assert type(fit.coef) is np.ndarray
    assert fit.feature_names == tuple(COLUMNS)
    assert "size*garden" in fit.terms
    assert "garden" in repr(fit)


def test_every_function_takes_frames(frame):
    X, y = frame(COLUMNS), frame({"price": PRICE})["price"]
    calls = [
        lambda X, y: nq.ols(X, y).score(X, y),
        lambda X, y: nq.lstsq(X, y)[0],
        lambda X, y: nq.summary(X, y).prediction_interval(X),
        lambda X, y: nq.Moments.of(X, y).ols().predict(X),
        lambda X, y: nq.Scaler.of(X).transform(X),
        lambda X, y: nq.polynomial_features(X, 2),
        lambda X, y: nq.rmse(y, np.ones(6)),
    ]
    for call in calls:
        assert_allclose(call(X, y), call(X_ARRAY, np.array(PRICE)), rtol=1e-12)


def test_a_frame_of_targets(frame):
    fit = nq.ols(frame(COLUMNS), frame({"price": PRICE, "tax": PRICE[::-1]}))
    assert exact.ridge(X_ARRAY, np.column_stack([PRICE, PRICE[::-1]])).error_of(fit) < 1e-12


@pytest.mark.eager
def test_a_frame_joins_another_library(library):
    fit = nq.ols(pl.DataFrame(COLUMNS), library.asarray(PRICE))
    predicted = fit.predict(pd.DataFrame(COLUMNS).iloc[:, ::-1])
    assert type(predicted) is type(library.asarray(PRICE))
    assert_allclose(to_numpy(predicted), nq.ols(X_ARRAY, PRICE).predict(X_ARRAY))


def test_predict_matches_columns_by_name(frame):
    fit = nq.ols(pd.DataFrame(COLUMNS), PRICE)
    shuffled = frame({"street": [*"abcdef"]} | dict(reversed(COLUMNS.items())))
    assert_allclose(fit.predict(shuffled), X_ARRAY @ fit.coef + fit.intercept)
    with pytest.raises(ValueError, match="lacks columns that were fitted: 'rooms'"):
        fit.predict(frame({"size": [1.0], "Rooms": [2], "garden": [True]}))


@pytest.mark.parametrize("labels", [["a", "b", "c"], [2, 0, 1], [("a", 1), ("a", 2), ("b", 1)]])
def test_pandas_labels_of_any_kind_are_matched_in_frames_and_rows(labels):
    X = pd.DataFrame(X_ARRAY, columns=pd.Index(labels))
    fit = nq.ols(X, PRICE)
    expected = X_ARRAY @ fit.coef + fit.intercept
    assert_allclose(fit.predict(X.iloc[:, ::-1]), expected)
    assert_allclose(fit.predict(X.iloc[2, ::-1]), expected[2:3])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_series_is_a_named_column(kind):
    X = kind(COLUMNS)
    fit = nq.ols(X["size"], PRICE)
    assert fit.terms == ("size",)
    assert_allclose(fit.predict(X), fit.predict(X["size"]))
    with pytest.raises(ValueError, match="lacks columns that were fitted: 'size'"):
        fit.predict(X["rooms"])


def test_a_row_of_a_pandas_frame_feeds_a_fit_of_one_column():
    X = pd.DataFrame(COLUMNS, index=[*"abcdef"])
    fit = nq.ols(X["size"], PRICE)
    assert_allclose(fit.predict(X.loc["c"]), fit.predict(X["size"])[2:3])


@pytest.mark.parametrize("name", COLUMNS)
def test_a_missing_value_is_named_in_a_fit_and_nan_in_a_prediction(frame, name):
    gappy = frame(COLUMNS | {name: [None, *COLUMNS[name][1:]]})
    with pytest.raises(ValueError, match=f"X has NaN or inf in column '{name}'"):
        nq.ols(gappy, PRICE)
    predicted = nq.ols(frame(COLUMNS), PRICE).predict(gappy)
    assert_array_equal(np.isnan(predicted), np.arange(6) == 0)


def test_a_missing_target_is_named(frame):
    with pytest.raises(ValueError, match="y has NaN or inf in column 'tax'"):
        nq.ols(X_ARRAY, frame({"price": PRICE, "tax": [None, *PRICE[1:]]}))


@pytest.mark.parametrize(
    "solver",
    [nq.summary, nq.gradient_descent, nq.ridge_cv, nq.lasso_cv, nq.Moments.of],
    ids=lambda solver: solver.__name__,
)
def test_every_solver_names_the_column_with_a_gap(solver):
    X, y = pd.DataFrame(COLUMNS), pd.Series(PRICE, name="price")
    with pytest.raises(ValueError, match="X has NaN or inf in column 'size'"):
        solver(X.replace(7.5, np.nan), y)
    with pytest.raises(ValueError, match="y has NaN or inf in column 'price'"):
        solver(X, y.replace(9, np.nan))


def test_an_empty_column_is_missing_values(frame):
    with pytest.raises(ValueError, match="NaN or inf in column 'blank'"):
        nq.ols(frame(COLUMNS | {"blank": [None] * 6}), PRICE)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1", "2", "?", "4", "5", "6"], r"text such as '\?'.*marks for missing values"),
        ([*"abcdef"], "text such as 'a', not numbers. Encode it"),
        (["1"] * 6, "text such as '1'"),
        ([datetime.datetime(2020, 1, 1)] * 6, "datetime values"),
        ([[1.0, 2.0]] * 6, "list values"),
    ],
)
def test_columns_that_are_not_numbers_are_named(frame, values, cause):
    with pytest.raises(TypeError, match=f"X column 'odd' holds {cause}.*same goes for 'other'"):
        nq.ols(frame(COLUMNS | {"odd": values, "other": values}), PRICE)


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"code": pd.Categorical([1, 2, 3])}),
        pl.DataFrame({"code": pl.Series([*"123"], dtype=pl.Categorical)}),
        pa.table({"code": pa.array([1, 2, 3]).dictionary_encode()}),
    ],
)
def test_categories_are_not_taken_for_numbers(X):
    with pytest.raises(TypeError, match="'code' holds categorical values"):
        nq.ols(X, [1, 2, 4])


def test_decimals_and_long_integers(frame):
    stamps = [2**60 + 2**50 * n + 1 for n in COLUMNS["rooms"]]
    X = frame({"cost": [Decimal(str(size)) for size in COLUMNS["size"]], "stamp": stamps})
    truth = exact.ridge(np.column_stack([COLUMNS["size"], np.array(stamps, float)]), PRICE)
    assert truth.error_of(nq.ols(X, PRICE)) < 1e-12


@pytest.mark.parametrize(
    "odd",
    [
        pd.Series([1, 0, 0, 1, 1, 0], dtype=pd.SparseDtype(bool)),
        pd.Series([1, 0, 0, 1, 1, 0], dtype="uint8"),
        pd.Series([1, 0, 0, 1, 1, 0], dtype="float16"),
        pl.Series([1, 0, 0, 1, 1, 0], dtype=pl.Int128),
    ],
    ids=lambda series: str(series.dtype),
)
def test_rarer_number_types(odd):
    X = (pd if isinstance(odd, pd.Series) else pl).DataFrame(COLUMNS | {"garden": odd})
    assert exact.ridge(X_ARRAY, PRICE).error_of(nq.ols(X, PRICE)) < 1e-12


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_float32_is_kept_unless_a_column_needs_more(kind):
    narrow, y = {"a": X_ARRAY[:, 0].astype("float32")}, np.array(PRICE, "float32")
    assert nq.ols(kind(narrow), y).coef.dtype == np.float32
    stamps = X_ARRAY[:, 1].astype("int32") + 1_700_000_000
    fit = nq.ols(kind(narrow | {"b": stamps}), y)
    assert (fit.coef.dtype, fit.rank) == (np.float64, 2)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_counts_and_flags_do_not_hide_the_rounding_of_float32_shares(kind):
    rng = np.random.default_rng(0)
    shares = dict(zip("abc", rng.dirichlet([1, 1, 1], 200).astype("float32").T, strict=True))
    whole = {"count": rng.integers(5, size=200), "flag": rng.random(200) < 0.5}
    assert nq.ols(kind(shares | whole), rng.normal(size=200)).rank == 4


def test_indexes_that_differ_are_an_error():
    X, y = pd.DataFrame(COLUMNS), pd.Series(PRICE)
    fit, shuffled = nq.ols(X, y), y.sort_values()
    for call in (
        lambda: nq.ols(X, shuffled),
        lambda: nq.ols(X, y, weights=shuffled),
        lambda: nq.summary(X, shuffled.to_frame()),
        lambda: nq.lstsq(X, shuffled),
        lambda: nq.Moments.of(X, shuffled),
        lambda: fit.score(X, shuffled),
        lambda: nq.mse(y, shuffled),
    ):
        with pytest.raises(ValueError, match="different indexes"):
            call()
    assert_allclose(nq.ols(X.loc[shuffled.index], shuffled).coef, fit.coef)
    assert_allclose(nq.ols(X, y.set_axis(X.index.astype("Int64"))).coef, fit.coef)


def test_repeated_names_and_lazy_frames_are_refused():
    with pytest.raises(ValueError, match="'a' 2 times"):
        nq.ols(pd.DataFrame(X_ARRAY, columns=[*"aab"]), PRICE)
    with pytest.raises(TypeError, match=r"collect\(\)"):
        nq.ols(pl.LazyFrame(COLUMNS), PRICE)


def test_the_frame_is_left_as_it_was():
    X, y = pd.DataFrame(X_ARRAY.copy()), pd.Series(PRICE)
    nq.summary(X, y, weights=y, cov="HC3")
    assert_array_equal(X, X_ARRAY)
    assert_array_equal(y, PRICE)
