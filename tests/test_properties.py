"""Identities that any right answer obeys, on small integer tables that are often degenerate."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
alphas = st.sampled_from([0.0, 1e-3, 2.0])
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@st.composite
def tables(draw, batch=()):
    rows, columns = draw(st.integers(1, 9)), draw(st.integers(1, 6))
    numbers = st.integers(-4, 4).map(float)
    shapes = (*batch, rows, columns), (*batch, rows)
    return tuple(draw(arrays(float, shape, elements=numbers)) for shape in shapes)


def assert_same(fit, other):
    assert fit.rank == other.rank
    assert_allclose(fit.coef, other.coef, rtol=1e-11, atol=1e-11)
    assert_allclose(fit.intercept, other.intercept, rtol=1e-11, atol=1e-11)


@quick
@given(tables(), alphas, st.booleans(), st.booleans())
def test_equals_exact_arithmetic(table, alpha, intercept, standardize):
    options = {"intercept": intercept, "standardize": standardize}
    fit, truth = nq.ridge(*table, alpha, **options), exact.ridge(*table, alpha, **options)
    assert (fit.rank, fit.ok) == (truth.rank, True)
    assert_allclose(fit.coef, truth.coef[:, 0].astype(float), rtol=1e-11, atol=1e-13)


@quick
@given(tables(), seeds)
def test_units_change_neither_rank_nor_fitted_values(table, rng):
    X, y = table
    scaled = X * 10.0 ** rng.uniform(-30, 30, X.shape[1])
    fit, other = nq.ols(X, y), nq.ols(scaled, y)
    assert fit.rank == other.rank
    assert_allclose(fit.predict(X), other.predict(scaled), atol=1e-10)


@quick
@given(tables(), alphas, seeds)
def test_row_order_does_not_matter(table, alpha, rng):
    X, y = table
    order = rng.permutation(len(y))
    assert_same(nq.ridge(X, y, alpha), nq.ridge(X[order], y[order], alpha))


@quick
@given(tables(), alphas, seeds, st.booleans())
def test_weights_are_repeated_rows(table, alpha, rng, standardize):
    counts = np.r_[1, rng.integers(0, 4, len(table[1]) - 1)]
    repeated = (np.repeat(a, counts, axis=0) for a in table)
    weighted = nq.ridge(*table, alpha, weights=counts, standardize=standardize)
    assert_same(weighted, nq.ridge(*repeated, alpha, standardize=standardize))


@quick
@given(tables(batch=(3,)), st.lists(alphas, min_size=3, max_size=3))
def test_batch_equals_loop(table, alpha):
    batch = nq.ridge(*table, alpha)
    for i, (X, y) in enumerate(zip(*table, strict=True)):
        alone = nq.ridge(X, y, alpha[i])
        assert batch.rank[i] == alone.rank
        assert_allclose(batch.coef[i], alone.coef, rtol=1e-11, atol=1e-11)
