"""`summary` where columns depend on each other, or the rows are too few."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normeq_xp as nq

from .libraries import to_numpy
from .summaries import assert_figures, make_sample, peer, peer_figures


@pytest.fixture
def sample():
    return make_sample()


# Dependent columns


@pytest.mark.quick_jax
def test_only_identified_parameters_have_errors(library, sample):
    X, y, weights = sample
    X[:, 2] = X[:, 1] * 1e-9
    ours = library.run(nq.summary, X, y, weights=weights, cov="HC3")
    theirs = peer(X[:, :2], y, weights, "HC3")
    assert ours.dependent == (("x1", "x2"),)
    assert_allclose(to_numpy(ours.stderr), [*theirs.bse[:2], np.nan, np.nan], rtol=1e-9)
    assert_array_equal(np.isinf(to_numpy(ours.vif)), [False, True, True])
    assert_array_equal(np.isnan(to_numpy(ours.pvalues)), [False, False, True, True])
    expected = peer_figures(theirs)
    shared = ["r2", "adj_r2", "f", "aic", "df_resid", "breusch_pagan_pvalue", "cooks_distance"]
    assert_figures(ours, {name: expected[name] for name in shared})

    limits = to_numpy(ours.confidence_interval(np.stack([X[0], X[0] * [1, 1, 2]])))
    assert_allclose(limits[0], theirs.get_prediction([1, *X[0, :2]]).conf_int()[0])
    assert np.isnan(limits[1]).all()


def test_each_group_of_dependent_columns_is_named():
    rng = np.random.default_rng(2)
    levels = pd.DataFrame({"a": rng.choice(["u", "v"], 2000), "b": rng.choice([*"xyz"], 2000)})
    X = pd.get_dummies(levels).assign(free=rng.normal(size=2000), zero=0, tenth=0.1)
    X["m2"] = rng.uniform(50, 200, 2000)
    X["ft2"] = X["m2"] * 10.7639
    ours = nq.summary(X, rng.normal(size=2000))
    assert ours.dependent == (
        ("intercept", "a_u", "a_v"),
        ("intercept", "b_x", "b_y", "b_z"),
        ("zero",),
        ("intercept", "tenth"),
        ("m2", "ft2"),
    )
    assert [t for t, se in zip(ours.terms, ours.stderr, strict=True) if se > 0] == ["free"]
    assert np.isfinite(ours.confidence_interval(X)).all()
    assert "'m2', 'ft2' depend on each other" in repr(ours)


def test_a_small_share_in_a_dependence_is_still_a_share(sample):
    X, y, _ = sample
    ours = nq.summary(np.column_stack([X, X[:, 0] + 1e-9 * X[:, 1]]), y)
    assert ours.dependent == (("x0", "x1", "x3"),)


def test_ill_conditioned_columns_are_not_taken_for_dependent(sample):
    X, y, _ = sample
    powers = np.linspace(3, 9, 30)[:, None] ** np.arange(1, 10)
    ours = nq.summary(np.column_stack([powers, X[:, 0], X[:, 0]]), y)
    without = nq.summary(np.column_stack([powers, X[:, 0]]), y)
    assert ours.dependent == (("x9", "x10"),)
    assert_allclose(ours.stderr[:10], without.stderr[:10], rtol=1e-5)


def test_boston_at_degree_two(boston):
    ours = nq.summary(pd.DataFrame(boston.X, columns=boston.feature_names), boston.y, degree=2)
    assert ours.dependent == (("CHAS", "CHAS^2"),)
    kept = np.array(ours.terms) != "CHAS^2"
    design = nq.polynomial_features(boston.X, 2)[:, kept[1:]]
    scales = design.std(axis=0)
    expected = peer(design / scales, boston.y).bse / [1, *scales]
    expected[ours.terms.index("CHAS")] = np.nan
    assert_allclose(ours.stderr[kept], expected, rtol=1e-7)
    assert np.isfinite(ours.prediction_interval(boston.X)).all()


# Too little data


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_row_of_leverage_one_spoils_no_other_error(sample, cov):
    X, y, _ = sample
    ours = nq.summary(np.column_stack([X, np.arange(30) == 0]), y, cov=cov)
    assert_allclose(ours.stderr[:4], peer(X[1:], y[1:], cov=cov).bse, rtol=1e-9)
    assert ours.stderr[4] > ours.residual_sd
    assert ours.leverage[0] == 1
    assert np.isnan([ours.studentized_residuals[0], ours.cooks_distance[0]]).all()


def test_a_singular_robust_covariance_gives_no_f(sample):
    X, y, _ = sample
    assert np.isnan(nq.summary(np.column_stack([X, np.eye(30, 2)]), y, cov="HC0").f)


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3"])
@pytest.mark.parametrize("rows", [1, 2, 4])
def test_a_fit_through_every_row_has_no_errors(sample, rows, cov):
    X, y, _ = sample
    ours = nq.summary(X[:rows], y[:rows], cov=cov)
    assert ours.df_resid == 0
    assert np.isnan([*ours.stderr, *ours.pvalues, ours.f, ours.aic, ours.jarque_bera]).all()
    assert_array_equal(ours.leverage, 1)
    assert "passes through every row" in repr(ours)


def test_rounding_is_never_significant(sample):
    X = np.round(sample[0] * 100)
    ours = nq.summary(X, X[:, 0] + X[:, 1])
    assert ours.is_exact
    assert np.isnan([*ours.pvalues, ours.breusch_pagan, *ours.cooks_distance]).all()
    assert_allclose([ours.r2, *ours.stderr], [1, 0, 0, 0, 0], atol=1e-12)
    assert not nq.summary(X, X[:, 0] + 1e-10 * sample[1]).is_exact


@pytest.mark.parametrize("level", [0.0, 0.1])
def test_a_constant_target_has_no_r2(sample, level):
    ours = nq.summary(sample[0], np.full(30, level))
    assert np.isnan([ours.r2, ours.f, *ours.importance]).all()
    assert_allclose(ours.stderr, 0, atol=1e-16)
    assert "R²" in repr(ours)
