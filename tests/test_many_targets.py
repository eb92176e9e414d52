"""Many targets share a factor: with an alpha for each, or with probes in place of a correction."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import normeq_xp as nq
from normeq_xp._direct import corrections, methods

from . import exact, problems
from .test_honesty import as_if_large, true_error

pytestmark = pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")

ALPHAS = np.geomspace(1e-8, 1e10, 10)


def target(fit, j):
    return SimpleNamespace(coef=fit.coef[:, j], intercept=fit.intercept[j])


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.parametrize("rows", [24, 7], ids=["tall", "wide"])
@pytest.mark.parametrize("table", problems.TABLES)
def test_an_alpha_for_each_is_honest(table, rows):
    case = problems.everyday(table, rows, 0, False)
    Y = np.column_stack([np.roll(case.y, j) for j in range(len(ALPHAS))])
    truths = [exact.ridge(case.X, y, a, **case.options) for y, a in zip(Y.T, ALPHAS, strict=True)]
    for paths in nullcontext, as_if_large:
        with paths():
            fit = nq.ridge(case.X, Y, ALPHAS, **case.options)
        assert max(true_error(target(fit, j), t) for j, t in enumerate(truths)) <= 10 * fit.error


@pytest.mark.parametrize("seed", range(3))
def test_the_rounding_of_the_shared_axes_is_counted(seed):
    """The penalty is stiff on some axes and slack on others, and `eigh` rounds all alike."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(20, 5)) * [1e7, 1e-3, 1e6, 1, 1e8], rng.normal(size=(20, 10))
    alphas = np.geomspace(1e-6, 1e16, 10)
    fit = nq.ridge(X, Y, alphas)
    errors = [true_error(target(fit, j), exact.ridge(X, Y[:, j], a)) for j, a in enumerate(alphas)]
    assert max(errors) <= min(1e-12, 10 * fit.error)


def test_only_the_targets_in_doubt_are_fitted_apart(monkeypatch):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(40, 4)) + 3, rng.normal(size=(40, 12))
    alphas, fits = np.r_[0, np.geomspace(1e-3, 1e6, 11)], calls_of(monkeypatch, methods, "solve")
    fit = nq.ridge(X, Y, alphas)
    assert len(fits) == 1
    assert (fit.rank, fit.method) == (4, "cholesky")
    for j, alpha in enumerate(alphas):
        assert true_error(target(fit, j), exact.ridge(X, Y[:, j], alpha)) <= 1e-13
    np.testing.assert_allclose(fit.predict(X), X @ fit.coef + fit.intercept, atol=1e-13)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cond", [5, 1e2, 1e4])
def test_probes_spare_a_correction_only_if_none_is_needed(monkeypatch, cond, weighted):
    rng = np.random.default_rng(0)
    X, _ = problems.conditioned(rng, 600, 6, cond)
    X, Y = X + 0.01, np.tile(X @ rng.normal(size=(6, 1)), corrections.FEWEST_TARGETS)
    weights = rng.integers(1, 4, 600) if weighted else None
    passes, probes = (
        calls_of(monkeypatch, corrections, f) for f in ("plain_products", "probed_step")
    )
    with as_if_large():
        fit = nq.ridge(X, Y, 1e-9, weights=weights)
    assert probes
    assert cond > 5 or not passes
    truth = exact.ridge(X, Y[:, 0], 1e-9, weights=weights)
    assert true_error(target(fit, 0), truth) <= min(1e-12, 10 * fit.error)
