"""Names, masks and axes mean what the caller meant, and results stay as they were made."""

import copy
import pickle
from collections import deque
from dataclasses import fields, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from .libraries import to_numpy

pd = pytest.importorskip("pandas")
estimators = pytest.importorskip("normeq_xp.sklearn")

x = np.arange(4.0)
X = pd.DataFrame({"x": x, "z": x % 2})
Y = pd.DataFrame({"a": x, "b": 10 - 2 * x, "c": 3 * (x % 2)})
COEF = [[1, -2, 0], [0, 0, 3]]
SHUFFLED = ["b", "c", "a"]  # not its own inverse

each_estimator = pytest.mark.parametrize(
    "kind", [estimators.LinearRegression, estimators.Ridge, estimators.RidgeCV, estimators.Lasso]
)


@pytest.mark.parametrize("frames", ["pandas", "polars"])
def test_targets_are_matched_by_name(frames):
    frame = pytest.importorskip(frames).DataFrame
    first, second = (frame({name: Y[name].to_numpy() for name in n}) for n in (Y, SHUFFLED))
    merged = nq.Moments.empty(2, 3) + nq.Moments.of(X, first) + nq.Moments.of(X[["z", "x"]], second)
    assert_allclose(merged.ols().coef, COEF, atol=1e-13)
    for fit in merged.ols(), nq.ols(X, first), nq.lasso(X, first, 0), nq.ridge_cv(X, first, 0).fit:
        assert fit.target_names == ("a", "b", "c")
        held_out = nq.Moments.of(X[["z", "x"]], second)
        assert_allclose([fit.score(X, second), held_out.score(fit)], 1)
        assert held_out.mse(fit) < 1e-20
    assert nq.r2(first, second) == 1
    assert nq.mse(first, second) == nq.rmse(first, second) == nq.mae(first, second) == 0
    model = estimators.LinearRegression().partial_fit(X, first).partial_fit(X, second)
    assert_allclose(model.coef_.T, COEF, atol=1e-13)
    assert_allclose(model.score(X, second), 1)


@each_estimator
def test_estimators_score_by_name(kind):
    model = kind().fit(X, Y)
    assert model.score(X, Y[SHUFFLED]) == pytest.approx(model.score(X, Y.to_numpy()))


def test_alphas_are_matched_by_name():
    alpha = pd.Series({"b": 15.0, "a": 5.0})
    data = X[["x"]], Y[["a", "b"]]
    fits = nq.ridge(*data, alpha), nq.Moments.of(*data).ridge(alpha)
    for fit in *fits, nq.gradient_descent(*data, alpha=alpha):
        assert_allclose(fit.coef, [[5 / 10, -10 / 20]])
    assert_allclose(estimators.Ridge(alpha).fit(*data).coef_.T, [[5 / 10, -10 / 20]])


@pytest.mark.parametrize(
    "use",
    [
        lambda other: nq.ols(X, Y).score(X, other),
        lambda other: nq.r2(Y, other),
        lambda other: nq.Moments.of(X, Y) + nq.Moments.of(X, other),
        lambda other: nq.Moments.of(X, other).score(nq.ols(X, Y)),
        lambda other: estimators.Ridge().partial_fit(X, Y).partial_fit(X, other),
        lambda other: estimators.Ridge().fit(X, Y).score(X, other),
    ],
)
def test_other_targets_are_refused(use):
    with pytest.raises(ValueError, match="no match: 'c', 'd'"):
        use(Y.rename(columns={"c": "d"}))


def test_a_lone_target_may_have_any_name():
    assert nq.r2(Y[["a"]], X[["x"]]) == 1
    assert_allclose(nq.ols(X, Y.a).score(X, X.x), 1)


def test_expanded_summaries_need_one_order_of_columns():
    with pytest.raises(ValueError, match="same order"):
        nq.Moments.of(X, x, degree=2) + nq.Moments.of(X[["z", "x"]], x, degree=2)


MASKED = np.ma.masked_equal([1.0, 3, 5, -999], -999)


@pytest.mark.parametrize(
    "rows",
    [list(MASKED[:, None]), deque(MASKED[:, None]), list(MASKED), [(a,) for a in MASKED]],
)
def test_lists_keep_their_masks(rows):
    for use in nq.ols, nq.Moments.of, nq.r2, nq.ols(x, x).score, estimators.Ridge().fit:
        with pytest.raises(ValueError, match="masked"):
            use(rows, x)


def test_lazy_rows_keep_their_masks():
    rows = pytest.importorskip("dask.array").from_array(MASKED)
    for use in nq.ols(x, x).predict, nq.Scaler.of(x).transform:
        with pytest.raises(TypeError, match="MaskedArray"):
            use(rows)


@each_estimator
def test_estimators_refuse_masked_values(kind):
    model, column = kind().fit(x[:, None], np.ma.array(x)), x[:, None]
    for arguments in (MASKED[:, None], x), (column, MASKED), (column, x, abs(MASKED)):
        for use in kind().fit, model.score, getattr(kind(), "partial_fit", model.score):
            with pytest.raises(ValueError, match="masked"):
                use(*arguments)
    with pytest.raises(ValueError, match="masked"):
        model.predict(MASKED[:, None])


@each_estimator
def test_estimators_refuse_an_unseen_category(kind):
    model = kind().fit(pd.get_dummies(list("abab")), x)
    with pytest.raises(ValueError, match="unseen at fit time:\n- c"):
        model.predict(pd.get_dummies(list("abc")))


@pytest.mark.parametrize("batch", [(4,), (2, 3), (3, 3)])
def test_the_axes_of_alpha_begin_with_the_batch(batch):
    X, y = np.broadcast_to(x[:, None], (*batch, 4, 1)), np.broadcast_to(x[:, None], (*batch, 4, 3))
    alpha = np.array([0.0, 5, 15])
    with pytest.raises(ValueError, match=r"alpha\[None\]"):
        nq.ridge(X, y, alpha)
    slopes = nq.ridge(X, y, alpha[(None,) * len(batch)]).coef
    assert_allclose(slopes, np.broadcast_to([1, 1 / 2, 1 / 4], (*batch, 1, 3)))


def test_one_axis_of_alpha_is_the_batch_or_else_the_targets():
    X, y, alpha = np.tile(x[:, None], (3, 1, 1)), np.tile(x[:, None], (3, 1, 3)), [0, 5, 15]
    assert_allclose(nq.ridge(X, y, alpha).coef[:, 0, 0], [1, 1 / 2, 1 / 4])
    assert_allclose(nq.ridge(X[0], y[0], alpha).coef[0], [1, 1 / 2, 1 / 4])


@pytest.mark.parametrize(
    ("fitted", "new", "shape"),
    [
        (X, [3.0, 1.0], ()),
        (X, X.iloc[3, ::-1], ()),
        (X, X[3:], (1,)),
        (x, 3.0, ()),
        (x, [3.0], (1,)),
        (x[:, None], [3.0], ()),
        (x[:, None], [3.0, 3.0], (2,)),
        (X.x, X.iloc[3], ()),
        (X[["x"]], X.x[3:], (1,)),
    ],
)
def test_one_row_has_no_row_axis(fitted, new, shape):
    for fit in nq.ols, lambda *data: nq.Moments.of(*data).ols():
        assert_allclose(fit(fitted, Y.b).predict(new), np.full(shape, 4.0), strict=True)
        predicted = fit(fitted, Y[["a", "b"]]).predict(new)
        assert_allclose(predicted, np.full((*shape, 2), [3.0, 4.0]), strict=True)


@pytest.mark.eager
def test_one_row_in_a_batch(library):
    rows, y = np.stack([X, X]), np.stack([Y.a, Y.b])
    row = library.asarray([3.0, 1.0])
    assert_allclose(to_numpy(nq.ols(rows, y).predict(row)), [3.0, 4.0], strict=True)
    assert_allclose(to_numpy(nq.ols(X, Y.b).predict(row)), 4.0, strict=True)
    assert_allclose(to_numpy(nq.Scaler.of(rows).transform(row)), [[3 / 5**0.5, 1]] * 2, strict=True)


def test_a_scaled_number_is_a_number():
    assert_allclose(nq.Scaler.of([0, 4]).transform(6), 2.0, strict=True)


@pytest.mark.parametrize("rows", [x, x[:, None], X.to_numpy()])
def test_vmap_of_predict(rows):
    jax = pytest.importorskip("jax")
    assert_allclose(jax.vmap(nq.ols(rows, Y.b).predict)(rows), 10 - 2 * x, strict=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda value: nq.ols(x, x, intercept=value),
        lambda value: nq.lasso(x, x, 1, standardize=value),
        lambda value: nq.Moments.of(x, x).ols(intercept=value),
        lambda value: nq.Scaler.of(x, robust=value),
        lambda value: nq.polynomial_features(X, 2, interaction_only=value),
    ],
)
def test_flags_are_bools(use):
    use(np.False_)
    for value in "False", None, 1:
        with pytest.raises(TypeError, match="must be True or False"):
            use(value)


@pytest.mark.parametrize(
    "make", [nq.ols, nq.conjugate_gradient, nq.ridge_cv, nq.summary, lambda X, _: nq.Scaler.of(X)]
)
def test_results_are_read_only(make):
    made = make(X, Y)
    for result in made, pickle.loads(pickle.dumps(made)), copy.deepcopy(made):
        values = [getattr(result, field.name) for field in fields(result)]
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        assert arrays
        assert not any(array.flags.writeable for array in arrays)
    assert not pickle.loads(pickle.dumps(nq.Moments.of(X, Y))).factor.flags.writeable


def test_other_arrays_stay_writable():
    coef, model = np.zeros(2), estimators.Ridge().fit(X, Y)
    predicted, boston = replace(nq.ols(X, x), coef=coef).predict(X), nq.load_boston()
    for array in coef, predicted, model.coef_, model.intercept_, boston.X, boston.y:
        assert array.flags.writeable
