"""Ridge with a factor for each column, or a matrix, against exact arithmetic."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import normeq_xp as nq
from normeq_xp._direct import precise
from normeq_xp._direct.wide import free

from . import exact
from .libraries import to_numpy

P = 7
FACTORS = np.array([0, 0, 1, 2.5, 0.1, 1e-3, 1e3])
SHAPES = pytest.mark.parametrize("rows", [14, 5], ids=["tall", "wide"])


def roughness(p, order=2):
    differences = np.diff(np.eye(p), order, axis=0)
    return differences.T @ differences


PENALTIES = {"factors": FACTORS + 0.3, "free": FACTORS, "matrix": roughness(P)}
KINDS = pytest.mark.parametrize("kind", PENALTIES)


def table(rows, seed=0):
    """Numbers of few bits, which keep exact arithmetic quick."""
    rng = np.random.default_rng(seed)
    X, y = (np.round(64 * rng.normal(size=shape)) / 64 for shape in ((rows, P), rows))
    return X, y


def splines(rows):
    """Hat functions. They sum to 1, so beside an intercept one direction is free of everything."""
    x = np.round(np.linspace(0, P - 1, rows) * 64) / 64
    return np.maximum(1 - abs(x[:, None] - np.arange(P)), 0), np.round(64 * np.sin(x)) / 64


def assert_exact(fit, answer, within=1e-12):
    error = max(answer.error_of(fit), answer.intercept_error_of(fit))
    assert fit.ok
    assert error < within
    assert error / 10 <= fit.error < 100 * within


def check(X, y, alpha, penalty, **options):
    fit = nq.ridge(X, y, alpha, penalty=penalty, **options)
    assert_exact(fit, exact.ridge(X, y, alpha, penalty=penalty, **options))
    return fit


@SHAPES
@KINDS
@pytest.mark.parametrize("alpha", [0.0, 1e-12, 1.0, 1e8, 1e16, 1e23])
def test_every_method_is_honest_and_the_default_is_exact(rows, kind, alpha):
    (X, y), penalty = table(rows), PENALTIES[kind]
    answer = exact.ridge(X, y, alpha, penalty=penalty)
    assert_exact(nq.ridge(X, y, alpha, penalty=penalty), answer)
    with warnings.catch_warnings(action="ignore", category=nq.AccuracyWarning):
        fits = [nq.Moments.of(X, y).ridge(alpha, penalty=penalty)]
        for method in ("cholesky", "lu", "qr", "svd"):
            try:
                fits.append(nq.ridge(X, y, alpha, penalty=penalty, method=method))
            except nq.SingularError:
                assert answer.rank < P or answer.cond > 1e6
    for fit in fits:
        assert fit.error >= answer.error_of(fit) / 10
        assert alpha != 1 or fit.error < 1e-10


@SHAPES
@KINDS
def test_it_combines_with_the_other_arguments(rows, kind):
    (X, y), penalty = table(rows), PENALTIES[kind]
    weights, units = np.arange(rows) % 4 + 0.5, 2.0 ** np.array([20, -20, 0, 9, -9, 30, 3])
    weights[1] = 0
    check(X * units, y, 0.5, penalty, weights=weights)
    check(X * units + 2**20, y, 1e6, penalty, weights=weights, standardize=True)
    check(X, np.stack([y, y**2], axis=1), 0.5, penalty, intercept=False)
    terms = penalty[:5] if penalty.ndim == 1 else roughness(5)
    check(X[:, :2], y, 0.5, terms, degree=2)
    fit = nq.ridge(sparse.csr_array(X * (X > 0)), y, 0.5, penalty=penalty)
    assert_exact(fit, exact.ridge(X * (X > 0), y, 0.5, penalty=penalty))


@SHAPES
@KINDS
def test_each_problem_and_target_has_its_own_alpha(rows, kind):
    X, y = (np.stack(a) for a in zip(table(rows), table(rows, seed=1), strict=True))
    Y, alpha, penalty = (
        np.stack([y, y**2], -1),
        np.array([[0, 1e14], [2.0, 0.5]]),
        PENALTIES[kind],
    )
    fits = nq.ridge(X, Y, alpha, penalty=penalty), nq.Moments.of(X, Y).ridge(alpha, penalty=penalty)
    for i, j in np.ndindex(2, 2):
        coef = exact.ridge(X[i], Y[i, :, j], alpha[i, j], penalty=penalty).coef.astype(float)
        for fit in fits:
            assert abs(fit.coef[i, :, j] - coef[:, 0]).max() < 1e-11 * abs(coef).max()


@pytest.mark.parametrize("by_qr", [True, False])
@pytest.mark.parametrize("alpha", [1e-8, 1.0, 1e12])
def test_directions_free_of_both_data_and_penalty_get_the_least_norm(alpha, by_qr, monkeypatch):
    if not by_qr:
        monkeypatch.setattr(precise, "LARGEST_PLAIN_QR", 0)
    assert check(*splines(20), alpha, roughness(P)).rank == P - 1
    X, y = table(14)
    X[:, 1] = 3 * X[:, 0]
    assert check(X, y, alpha, FACTORS).rank == P - 1
    X[:, 1] = 0.1
    assert check(X, y, alpha, FACTORS).coef[1] == 0
    X, y = table(5)
    X[:, 1] = 3 * X[:, 0]
    assert check(X, y, alpha, FACTORS).rank == P - 1


@pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")
@pytest.mark.parametrize(("size", "penalty"), [(1, FACTORS), (2.0**90, None)], ids=["free", "huge"])
def test_the_svd_never_takes_the_rounding_of_a_column_for_a_direction(size, penalty):
    for seed in range(80):
        X, y = table(5 + seed % 3, seed)
        X[:, :2] = X[:, :1] * [size, 3 * size]
        fit = nq.ridge(X, y, 1.0, penalty=penalty, method="svd")
        assert fit.coef[1] / fit.coef[0] == pytest.approx(3, rel=1e-9)


def test_standardize_gives_a_constant_column_its_own_size_in_a_matrix():
    X, y = table(14)
    X[:, 2], options = 3, {"penalty": roughness(P), "standardize": True}
    assert_exact(nq.ridge(X, y, 0.1, **options), exact.ridge(X, y, 0.1, **options))


def test_a_wide_table_may_leave_every_level_of_a_category_free():
    X, y = table(8)
    X[4] = X[1]
    X, penalty = np.c_[np.eye(3)[np.arange(8) % 3], X * 2**10], 1.0 * (np.arange(P + 3) > 3)
    assert check(X, y, 2.0**20, penalty).rank == P + 2


@pytest.mark.parametrize("alpha", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("gap", [1.0, 1e-3, 1e-7])
def test_eliminating_free_columns_is_honest(alpha, gap, monkeypatch):
    monkeypatch.setattr(free, "tolerance", lambda _: 1.0)
    X, y = table(6)
    X, weights = X + 3, np.arange(6) / 4 + 0.5
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    with warnings.catch_warnings(action="ignore", category=nq.AccuracyWarning):
        fit = nq.ridge(X, y, alpha, penalty=FACTORS, weights=weights)
    answer = exact.ridge(X, y, alpha, penalty=FACTORS, weights=weights)
    assert max(answer.error_of(fit), answer.intercept_error_of(fit)) <= fit.error
    assert answer.cond / 10 < fit.cond < answer.cond * 10
    assert gap < 1 or fit.method == "cholesky"


def test_free_columns_that_differ_only_by_rounding_are_dependent():
    X, y = table(14)
    X = X.astype(np.float32)
    X[:, 1] = X[:, 0] / np.float32(0.3048)
    fit = nq.ridge(X, y.astype(np.float32), 1.0, penalty=FACTORS)
    assert fit.ok
    assert fit.rank == P - 1
    assert fit.coef[1] / fit.coef[0] == pytest.approx(1 / 0.3048, rel=1e-5)


@pytest.mark.parametrize("case", ["category", "rounded sum", "repeated row", "float32"])
@pytest.mark.parametrize("method", ["auto", "svd"])
def test_dependent_free_columns_of_a_wide_table(case, method):
    """A tall solver gets the same factors as a matrix."""
    (X, y), penalty = table(7), 1.0 * (np.arange(P) > 2)
    X[:, :3] = (
        np.eye(3)[np.arange(7) % 3] if case == "category" else X[:, :2] @ [[1, 0, 0.3], [0, 1, 1]]
    )
    X[4] = X[1 if case == "repeated row" else 4]
    X = X.astype(np.float32) if (case, method) == ("float32", "auto") else X
    fit, tall = (
        nq.ridge(X, y, 1.0, penalty=penalty, method=method),
        nq.ridge(X, y, 1.0, penalty=np.diag(penalty)),
    )
    assert fit.ok
    assert fit.rank == tall.rank == P - 1
    assert fit.coef == pytest.approx(tall.coef, abs=1e-6 if X.dtype == np.float32 else 1e-11)


def test_a_large_easy_table_with_free_columns_needs_no_svd():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5000)) + 1
    fit = nq.ridge(X, X[:, :20].sum(axis=1), 1.0, penalty=np.arange(5000) > 2)
    assert fit.method == "cholesky"


def test_a_rounded_matrix_is_solved_as_stored_until_its_rounding_would_count():
    X, y = table(14)
    check(X, y, 1e9, 0.1 * roughness(P))
    meant = exact.ridge(X, y, 1e19, penalty=exact.rational(roughness(P)) / 10)
    assert_exact(nq.ridge(X, y, 1e19, penalty=0.1 * roughness(P)), meant)


def test_an_exact_matrix_keeps_eigenvalues_that_rounding_could_explain():
    # They are 2⁻⁵¹ of the largest or so, and at this alpha they decide the fit.
    p, alpha = 44, 1e14
    y = np.round(64 * np.sin(np.arange(p) / 3))
    penalty = roughness(p, order=14)
    values = np.linalg.eigvalsh(penalty)
    assert values[14] < 32 * np.finfo(float).eps * values[-1]
    check(np.eye(p), y, alpha / values[-1] * 100, penalty, intercept=False)


def test_a_direction_lost_to_rounding_is_found_or_reported():
    X, y = table(14)
    X[:, 3] = X[:, 2]
    with pytest.warns(nq.AccuracyWarning):
        assert not nq.ridge(X, y, 1e40, penalty=roughness(P)).ok
    fit = nq.ridge(X, y, 1e-40, penalty=FACTORS)
    assert fit.ok
    assert exact.ridge(X, y, 1e-40, penalty=FACTORS).error_of(fit) < 1e-12


@SHAPES
@KINDS
def test_the_iterative_solvers_reach_the_same_answer(rows, kind):
    (X, y), penalty = table(rows), PENALTIES[kind]
    alphas, Y = np.array([0, 1e-3, 1e4]), np.stack([y] * 3, axis=1)
    fit = nq.conjugate_gradient(X, Y, alpha=alphas, penalty=penalty)
    assert fit.ok
    assert fit.n_iter < 200
    for coef, alpha in zip(fit.coef.T, alphas, strict=True):
        answer = exact.ridge(X, y, alpha, penalty=penalty).coef.astype(float)[:, 0]
        assert abs(coef - answer).max() < 1e-8 * abs(answer).max()
    fit = nq.gradient_descent(X, y, alpha=2.0, penalty=penalty, standardize=True)
    assert fit.ok
    assert exact.ridge(X, y, 2, penalty=penalty, standardize=True).error_of(fit) < 1e-8


def test_descent_finds_the_least_norm_of_splines_and_takes_the_textbook_step():
    (X, y), penalty = splines(20), roughness(P)
    fit = nq.conjugate_gradient(X, y, alpha=3.0, penalty=penalty)
    assert fit.ok
    assert exact.ridge(X, y, 3, penalty=penalty).error_of(fit) < 1e-9
    options = {"learning_rate": 0.1, "max_iter": 3, "tol": 0, "intercept": False}
    coef = np.zeros(P)
    for _ in range(3):
        coef -= 0.1 * 2 * (X.T @ (X @ coef - y) + 3 * penalty @ coef) / len(y)
    assert nq.gradient_descent(X, y, alpha=3.0, penalty=penalty, **options).coef == (
        pytest.approx(coef, rel=1e-12)
    )


def test_a_mapping_names_the_columns_of_a_frame():
    X, y = table(14)
    frame, penalty = pd.DataFrame(X, columns=list("abcdefg")), {"c": 0, "a": 4}
    answer = exact.ridge(X, y, 9, penalty=[4, 1, 0, 1, 1, 1, 1])
    assert_exact(nq.ridge(frame, y, 9, penalty=penalty), answer)
    assert_exact(nq.Moments.of(frame, y).ridge(9, penalty=penalty), answer)


@pytest.mark.quick_jax
@pytest.mark.float32
@pytest.mark.parametrize(("rows", "kind"), [(14, "matrix"), (5, "free")])
def test_every_library_gives_the_answer(library, rows, kind):
    (X, y), penalty = table(rows), PENALTIES[kind]
    alpha, within = (1e16, 1e-12) if library.has_float64 else (1e6, 1e-5)
    fit = library.run(nq.ridge, X, y, alpha=alpha, penalty=penalty)
    assert to_numpy(fit.ok)
    assert exact.ridge(X, y, alpha, penalty=penalty).error_of(fit) < within
    if library.jit:  # where nothing can be raised
        bad = penalty - 2 * np.eye(P)[::-1] if kind == "matrix" else penalty - 1
        fit = library.run(nq.ridge, X, y, alpha=alpha, penalty=bad)
        assert not fit.ok
        assert np.isnan(fit.coef).all()
