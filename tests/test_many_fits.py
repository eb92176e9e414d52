"""`grouped`, `rolling` and `fit[i]`: each problem is what it would be alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normeq_xp as nq

from . import exact
from .libraries import to_numpy


def table(rows=40, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    X = np.round(64 * rng.normal(size=(rows, columns)))
    return X, np.round(X @ rng.normal(size=columns) + 16 * rng.normal(size=rows))


def assert_as_alone(fit, X, y, parts, bound, alpha=0.0, weights=None, **options):
    """Each problem against exact arithmetic on its own rows, and against its own `error`."""
    assert fit.ok.shape == (len(parts),)
    for i, rows in enumerate(parts):
        own, one = None if weights is None else weights[rows], fit[i]
        truth = exact.ridge(X[rows], y[rows], alpha, weights=own, **options)
        assert (bool(one.ok), int(one.rank)) == (True, truth.rank), i
        worst = max(truth.error_of(one), truth.intercept_error_of(one))
        assert worst <= min(bound, 10 * float(one.error)), i


def windows(rows, window):
    return [slice(i, i + window) for i in range(rows - window + 1)]


def members(groups):
    return [groups == label for label in np.unique(groups)]


# Indexing


def test_a_batch_is_indexed_like_its_ok():
    X, y = table(rows=60)
    X, Y = X.reshape(2, 3, 10, 2) + 1000, np.stack([y, -y], axis=-1).reshape(2, 3, 10, 2)
    fit = nq.ols(X, Y)
    for index in 1, (1, -1), np.s_[:, ::2], np.s_[..., 0], [1, 0, 1], fit.cond > fit.cond.min():
        rows = (*index, slice(None), slice(None)) if isinstance(index, tuple) else index
        assert_allclose(fit[index].predict(X[rows]), nq.ols(X[rows], Y[rows]).predict(X[rows]))
        assert_array_equal(fit[index].error, fit.error[index])
    assert len(list(fit)) == 2
    for index in 2, (0, 0, 0), ([0], 0, 0):
        with pytest.raises(IndexError):
            fit[index]
    with pytest.raises(TypeError, match="one problem"):
        fit[0, 0][0]


def test_iterative_fits_are_indexed_too():
    X, y = table()
    fit = nq.conjugate_gradient(X.reshape(2, 20, 2), y.reshape(2, 20))
    assert (type(fit[1]), fit[1].n_iter) == (nq.IterativeFit, fit.n_iter[1])


# Groups

GROUPS = np.random.default_rng(1).permutation(np.repeat([7, -1, 3, 5], [25, 9, 5, 1]))


def fit_and_predict(X, y):
    result = nq.grouped(X, y, GROUPS)
    return result, result.predict(X, GROUPS)


@pytest.mark.quick_jax
def test_groups_of_any_size_in_any_order(library):
    X, y = table()
    result, predicted = library.run(fit_and_predict, X, y)
    assert result.labels.tolist() == [-1, 3, 5, 7]
    assert_as_alone(result.fit, X, y, members(GROUPS), 1e-12)
    for rows in members(GROUPS):
        assert_allclose(
            to_numpy(predicted)[rows], nq.ols(X[rows], y[rows]).predict(X[rows]), 0, 1e-9
        )


@pytest.mark.parametrize("intercept", [True, False])
def test_group_options_mean_what_they_do_in_ridge(intercept):
    (X, y), weights = table(), 1.0 + np.arange(40) % 3
    fit = nq.grouped(X, y, GROUPS, alpha=50, weights=weights, intercept=intercept).fit
    assert_as_alone(fit, X, y, members(GROUPS), 1e-12, 50.0, weights, intercept=intercept)


def test_an_alpha_for_each_group_and_target():
    (X, y), alphas = table(), 100.0 * np.arange(8).reshape(4, 2)
    Y = np.column_stack([y, y * y])
    for alpha in alphas, alphas[:, 0]:
        fit = nq.grouped(X, Y, GROUPS, alpha=alpha).fit
        for i, rows in enumerate(members(GROUPS)):
            assert_allclose(fit.coef[i], nq.ridge(X[rows], Y[rows], alpha[i]).coef, 1e-10, 1e-12)


def test_a_degenerate_group_disturbs_no_other():
    x, y = [0, 1, 2, 3, 5, 5, 5, 7], [1, 3.1, 4.9, 7, 1, 2, 3, 4]
    fit = nq.grouped(x, y, list("aaaabbbc")).fit
    assert_allclose(fit.coef[:, 0], [1.98, 0, 0])
    assert fit.rank.tolist() == [1, 0, 0]
    with pytest.warns(nq.AccuracyWarning, match="2 of the problems"):
        fit = nq.grouped(
            [np.nan, 1, *x], [1, 1, *y], list("deaaaabbbc"), weights=[1, 0] + [1] * 8
        ).fit
    assert fit.ok.tolist() == [True, True, True, False, False]
    assert_allclose(fit.coef[:3, 0], [1.98, 0, 0])


def test_one_long_group_does_not_pad_the_rest():
    """Padding all to the longest would take 20 GB."""
    groups = np.concatenate([np.arange(30_000) // 3 + 1, np.zeros(250_000, int)])
    x = np.arange(len(groups)) % 7.0
    fit = nq.grouped(x, groups * x + 1, groups).fit
    assert_allclose(fit.coef[:, 0], np.arange(10_001), 1e-12, 1e-12)


def test_long_integers_keep_their_digits_in_each_part():
    i = np.arange(24)
    x, y = np.where(i < 12, 0, 1_700_000_000_000_000_000) + 3 * i, i + 1.0 * (i % 3)
    result = nq.grouped(x, y, i // 12)
    slope, level = np.polyfit(i[:12], y[:12], 1)
    assert_allclose(result.fit.coef[:, 0], slope / 3)
    assert_allclose(result.predict(x, i // 12), slope * (i % 12) + level + 12 * (i // 12))
    fit = nq.rolling(x, y, 5)
    for start in 0, 7, 12, 13, 19:
        rows = slice(start, start + 5)
        line = np.polyfit(i[rows], y[rows], 1)
        assert_allclose(fit[start].predict(x[rows]), np.polyval(line, i[rows]), 1e-12, 1e-12)


def test_sparse_rows_are_refused():
    sparse, y = pytest.importorskip("scipy.sparse").eye_array(100_000, 20), np.arange(100_000)
    with pytest.raises(TypeError, match="rolling takes only dense"):
        nq.rolling(sparse, y, 5)
    with pytest.raises(TypeError, match="one dense table"):
        nq.grouped(*table(columns=20), GROUPS).predict(sparse, 7)


def test_groups_of_a_frame():
    X, y = table()
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=y, firm=pd.Categorical(GROUPS.astype(str)))
    result = pickle.loads(pickle.dumps(nq.grouped(frame[["a", "b"]], frame["y"], frame["firm"])))
    assert (result.labels.tolist(), result.fit[0].terms) == (["-1", "3", "5", "7"], ("a", "b"))
    expected = nq.ols(X[GROUPS == 7], y[GROUPS == 7]).predict(X)
    assert_allclose(result.predict(frame[["b", "a"]], ["7"] * 40), expected)
    assert_allclose(result.predict(frame, "7"), expected)
    assert result.predict(X[0], "7") == pytest.approx(expected[0])
    assert result.predict(frame[:0], frame["firm"][:0]).shape == (0,)
    for unseen in "8", 7:
        with pytest.raises(ValueError, match=f"not fitted: {unseen!r}"):
            result.predict(X, unseen)
    with pytest.raises(ValueError, match="different indexes"):
        nq.grouped(frame[["a"]], frame["y"], frame["firm"][::-1])


def test_groups_have_derivatives():
    torch = pytest.importorskip("torch")
    X, y = (torch.asarray(a).requires_grad_() for a in table())
    (gradient,) = torch.autograd.grad(nq.grouped(X, y, GROUPS).fit.coef[3, 0], y)
    rows = np.column_stack([table()[0], np.ones(40)]) * (GROUPS == 7)[:, None]
    assert_allclose(gradient, np.linalg.pinv(rows)[0], atol=1e-14)
    with pytest.raises(TypeError, match="rolling has no derivatives"):
        nq.rolling(X, y, 10).coef.sum().backward()


# Windows


@pytest.mark.float32
@pytest.mark.quick_jax
def test_every_window_is_as_if_alone(library):
    X, y = table()
    X[10:, 1] = 3 * X[10:, 0]  # so that the later ones take the second rung
    fit = library.run(nq.rolling, X, y, 18)
    assert_as_alone(fit, X, y, windows(40, 18), 1e-10 if library.has_float64 else 1e-4)


@pytest.mark.parametrize("kind", ["outlier", "timestamps", "flat", "huge", "tiny"])
def test_a_window_remembers_nothing(kind):
    (x, y), i = table(rows=90, columns=1), np.arange(90)
    x = {
        "outlier": np.where(i % 39 == 0, 1e9, x[:, 0]),
        "timestamps": 1.7e9 + i,
        "flat": np.where(i < 30, x[:, 0], 0.1),
        "huge": x * 1e200,
        "tiny": x * 1e-170,
    }[kind]
    assert_as_alone(nq.rolling(x, y, 20), x, y, windows(90, 20), 1e-12)


@pytest.mark.parametrize("unit", [1.0, 1e-170])
def test_a_dummy_counts_only_where_it_changes(unit):
    X, y = table()
    X[:, 0] = unit * (7 + (np.arange(40) >= 20))
    assert_as_alone(nq.rolling(X, y, 5), X, y, windows(40, 5), 1e-12)


@pytest.mark.parametrize("window", [1, 2, 3, 7, 21, 40])
@pytest.mark.parametrize(("alpha", "intercept"), [(0.0, True), (0.0, False), (50.0, True)])
def test_windows_of_any_length(window, alpha, intercept):
    X, y = table()
    fit = nq.rolling(X, y, window, alpha=alpha, intercept=intercept)
    assert_as_alone(fit, X, y, windows(40, window), 1e-10, alpha, intercept=intercept)


@pytest.mark.parametrize("dependent", [False, True])
def test_absent_rows_of_a_window_may_hold_anything(dependent):
    (X, y), weights = table(rows=80), np.random.default_rng(2).integers(0, 3, 80) / 4
    X[:, 1] = -X[:, 0] if dependent else X[:, 1] + 1e12
    weights[30:43] = 0
    X[weights == 0] = 1e300
    fit = nq.rolling(X, y, 36, weights=weights)
    assert_as_alone(fit, X, y, windows(80, 36), 1e-12, weights=weights)


def test_columns_that_are_dependent_up_to_their_rounding():
    (X, y), time = table(rows=16), 1.7e9 + 1.37 * np.arange(16)
    X = np.column_stack([time, X[:, 0] / 70, time + X[:, 0] / 70])
    fit = nq.rolling(X, y, 8)
    for i, rows in enumerate(windows(16, 8)):
        alone = nq.ols(X[rows], y[rows])
        for other in fit[i], nq.Moments.of(X[rows], y[rows]).ols():
            assert other.rank == alone.rank == 2
            assert_allclose(other.coef, alone.coef, rtol=0, atol=1e-12 * abs(alone.coef).max())


def test_float32_columns_in_two_units_share_a_slope_as_they_do_alone():
    (X, y), longitude = table(rows=20), -122 + np.cos(np.arange(20)) / 16
    X, y = np.float32(np.column_stack([longitude, 3.28 * longitude, X / [1, 2**14]])), np.float32(y)
    alone = [nq.ols(X[rows], y[rows]).coef for rows in windows(20, 12)]
    assert_allclose(nq.rolling(X, y, 12).coef, alone, rtol=1e-6)


def test_error_covers_a_far_row_of_little_weight():
    (X, y), weights = table(), np.ones(40)
    X[9::10], weights[9::10] = 1e9, 1e-20
    X = X / 7
    assert_as_alone(
        nq.rolling(X, y, 10, weights=weights), X, y, windows(40, 10), 1e-6, weights=weights
    )


@pytest.mark.parametrize("bad", ["X", "y", "weights"])
def test_a_bad_row_spoils_only_its_own_windows(bad):
    given = dict(zip("Xy", table(), strict=True), weights=np.ones(40), window=6)
    clean = nq.rolling(**given)
    given[bad][17] = -1 if bad == "weights" else np.nan
    with pytest.warns(nq.AccuracyWarning, match="6 of the problems"):
        fit = nq.rolling(**given)
    assert np.flatnonzero(~fit.ok).tolist() == list(range(12, 18))
    assert_array_equal(fit.coef[fit.ok], clean.coef[fit.ok])


def test_several_series_and_targets():
    X, y = table(rows=60)
    X, Y = X.reshape(3, 20, 2), np.stack([y, y * y], axis=-1).reshape(3, 20, 2)
    fit = nq.rolling(X, Y, 6, alpha=[0, 10, 1000])
    for i, alpha in enumerate([0.0, 10.0, 1000.0]):
        assert_as_alone(fit[i], X[i], Y[i], windows(20, 6), 1e-12, alpha)


def test_long_windows_do_not_drift():
    i = np.arange(100_000)
    X = np.column_stack([1.7e9 + i, (i % 3 == 0) / 10, (i % 3 == 1) / 10])
    y = i / 1e4 + X[:, 1] + np.cos(i)
    for window in 300, 30_000:
        fit = nq.rolling(X, y, window)
        for start in 0, 12_345, 100_000 - window:
            alone = nq.ols(X[start : start + window], y[start : start + window])
            assert_allclose(fit.coef[start], alone.coef, 1e-12, 1e-13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: nq.rolling(X, y, 0), "window must be at least 1"),
        (lambda X, y: nq.rolling(X, y, 41), "only 40 rows"),
        (lambda X, y: nq.rolling(X, X, 5, alpha=[1, 2]), "no alpha for each target"),
        (lambda X, y: nq.rolling(np.ones((40, 2000)), y, 40), "limit"),
        (lambda X, y: nq.grouped(X, y, GROUPS[1:]), "a label for each row"),
        (lambda X, y: nq.grouped(X, y, GROUPS, alpha=[1, 2]), "alpha has shape"),
        (lambda X, y: nq.grouped(X, y, GROUPS, alpha=pd.Series([1] * 4)), "index of alpha"),
        (lambda X, y: nq.grouped(X[None], y[None], GROUPS), "one table"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(*table())
