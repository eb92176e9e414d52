"""Clustered and Newey-West errors, absorbed effects and Wald's tests, beside their peers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import normeq_xp as nq

from . import exact
from .libraries import polars_frame
from .summaries import assert_figures, make_sample, peer, peer_figures
from .test_summary_remote import exact_figures

ROWS = np.arange(30)
FIRMS, YEARS = ROWS // 3, ROWS % 5


@pytest.fixture
def sample():
    return make_sample()


def robustly(A, y, weights=1.0, groups=None, lags=None):
    """statsmodels' fit of the columns of `A` as they are."""
    if groups is not None:
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    else:
        options = {"cov_type": "HAC", "cov_kwds": {"maxlags": lags, "use_correction": True}}
    return sm.WLS(y, A, weights).fit(use_t=True, **options)


def with_dummies(X, groups):
    return np.column_stack([X, groups[:, None] == np.unique(groups)])


def assert_wald(ours, theirs, rtol=1e-9):
    expected = {"f": theirs.fvalue, "pvalue": theirs.pvalue}
    assert_figures(ours, expected | {"df_num": theirs.df_num, "df_denom": theirs.df_denom}, rtol)


@pytest.mark.quick_jax
def test_a_panel_on_every_library(library, sample):
    X, y, weights = sample
    labels = {"absorb": tuple(FIRMS), "groups": tuple(YEARS)}
    ours = library.run(nq.summary, X, y, weights=weights, cov="cluster", **labels)
    theirs = robustly(with_dummies(X, FIRMS), y, weights, YEARS)
    expected = {"params": theirs.params[:3], "effects": theirs.params[3:], "r2": theirs.rsquared}
    assert_figures(ours, expected | {"stderr": theirs.bse[:3], "pvalues": theirs.pvalues[:3]})
    assert_wald(ours.wald(["x0", "x2"], [1, 4]), theirs.f_test((np.eye(13)[[0, 2]], [1, 4])))
    assert_allclose(ours.to_dict()["upper"], theirs.conf_int()[:3, 1])


@pytest.mark.float32
def test_newey_west_on_every_library(library, sample):
    X, y, _ = sample
    ours, theirs = library.run(nq.summary, X, y, cov="HAC"), robustly(sm.add_constant(X), y, lags=3)
    expected = {"stderr": theirs.bse, "f": theirs.fvalue, "lags": 3, "rss": theirs.ssr}
    assert_figures(ours, expected, rtol=1e-9 if library.has_float64 else 1e-3)
    assert "HAC standard errors with 3 lags" in repr(ours)


@pytest.mark.parametrize("options", [{"groups": FIRMS}, {"lags": 0}, {"lags": 29}], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
def test_equals_statsmodels(sample, options, intercept):
    X, y, weights = sample
    cov, A = "HAC" if "lags" in options else "cluster", sm.add_constant(X) if intercept else X
    ours = nq.summary(X, y, weights=weights, intercept=intercept, cov=cov, **options)
    theirs = robustly(A, y, weights, **options)
    # statsmodels' own `f_pvalue` counts the clusters only if `fvalue` has been read first.
    overall = theirs.f_test(np.eye(A.shape[1])[-3:])
    assert_figures(ours, peer_figures(theirs) | {"rss": theirs.ssr, "f_pvalue": overall.pvalue})
    assert_allclose(ours.conf_int(), theirs.conf_int())
    quantile = (theirs.conf_int()[0, 1] - theirs.params[0]) / theirs.bse[0]
    widths = np.diff(ours.confidence_interval(X))[:, 0]
    assert_allclose(widths, 2 * quantile * theirs.get_prediction(A).se_mean)


def test_each_problem_and_target_is_summarised_alone(sample):
    X, y, weights = sample
    Xs, ws = np.stack([X, np.cos(X)]), np.stack([weights, weights * (ROWS < 21)])
    ys = np.stack([np.column_stack([y, np.cos(y)]), np.column_stack([y[::-1], y**2])])
    for options in {"cov": "cluster", "groups": ROWS // 6}, {"cov": "HAC"}:
        together = nq.summary(Xs, ys, weights=ws, absorb=FIRMS, **options)
        for i, j in np.ndindex(2, 2):
            alone = nq.summary(Xs[i], ys[i, :, j], weights=ws[i], absorb=FIRMS, **options)
            for name in "pvalues", "effects", "within_r2", "f_pvalue", "rss", "fitted":
                assert_allclose(getattr(together, name)[i, ..., j], getattr(alone, name), 1e-9)
            assert_allclose(together.wald("x1").pvalue[i, j], alone.pvalues[1])


# Clusters


def test_labels_may_be_of_any_kind(sample):
    X, y, _ = sample
    expected, names = robustly(sm.add_constant(X), y, groups=FIRMS).bse, [f"f{i}" for i in FIRMS]
    for labels in names, pd.Series(names, dtype="category"), FIRMS / 7:
        ours = nq.summary(X, y, cov="cluster", groups=labels)
        assert_allclose(ours.stderr, expected)
    assert "from 10 clusters" in repr(ours)
    assert "F(3, 9)" in repr(ours)


def test_clusters_without_weight_are_not_there(sample):
    X, y, _ = sample
    groups = ROWS // 5
    kept = groups % 2 == 0
    ours = nq.summary(X[:, :1], y, cov="cluster", groups=groups, weights=kept)
    theirs = robustly(sm.add_constant(X[kept, :1]), y[kept], groups=groups[kept])
    assert_figures(ours, {"stderr": theirs.bse, "pvalues": theirs.pvalues, "n_clusters": 3})


def test_clusters_of_one_row_give_hc1(sample):
    X, y, weights = sample
    ours = nq.summary(X, y, cov="cluster", groups=ROWS, weights=weights)
    assert_allclose(ours.cov_params, peer(X, y, weights, "HC1").cov_params())


def test_too_few_clusters_test_nothing(sample):
    X, y, _ = sample
    two = nq.summary(ROWS % 2, y, cov="cluster", groups=ROWS % 2)
    assert np.isnan(
        [*two.stderr, *two.pvalues, *two.cov_params.flat, two.f, two.wald("x0").f]
    ).all()
    three = nq.summary(X, y, cov="cluster", groups=ROWS % 3)
    theirs = robustly(sm.add_constant(X), y, groups=ROWS % 3)
    assert np.isnan([three.f, three.f_pvalue, three.wald(["x0", "x1", "x2"]).f]).all()
    assert_wald(three.wald(["x0", "x1"]), theirs.f_test(np.eye(4)[1:3]))


# Newey-West


def test_rows_without_weight_leave_gaps_in_time(sample):
    X, y, weights = sample
    weights[::4] = 0
    A = sm.add_constant(X) * np.sqrt(weights)[:, None]
    moves = np.linalg.pinv(A) * (y * np.sqrt(weights) - A @ np.linalg.pinv(A) @ (y * weights**0.5))
    bartlett = np.maximum(1 - abs(ROWS - ROWS[:, None]) / 3, 0)
    ours = nq.summary(X, y, weights=weights, cov="HAC")
    assert ours.lags == 2  # for 22 observations
    assert_allclose(ours.cov_params, moves @ bartlett @ moves.T * 22 / 18)


# Absorbed effects


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("weighted", [False, True])
def test_absorbing_equals_dummies(sample, cov, weighted):
    X, y, weights = sample
    labels = np.array([*"jihgfedcba"])[ROWS**2 % 10]
    ours = nq.summary(X, y, absorb=labels, cov=cov, weights=weights if weighted else None)
    weights = weights if weighted else 1.0
    theirs = peer(with_dummies(X, labels), y, weights, cov, intercept=False)
    expected = peer_figures(peer(with_dummies(X, labels)[:, :-1], y, weights, cov))
    same = ["r2", "adj_r2", "df_resid", "aic", "bic", "fitted", "leverage", "cooks_distance"]
    assert_figures(ours, {name: expected[name] for name in [*same, "studentized_residuals"]})
    assert_figures(ours, {name: expected[name][1:4] for name in ("params", "stderr", "pvalues")})
    means = peer(with_dummies(X, labels)[:, 3:], y, weights, intercept=False)
    assert_figures(ours, {"effects": theirs.params[3:], "within_r2": 1 - theirs.ssr / means.ssr})
    assert_allclose(ours.f, theirs.f_test(np.eye(3, len(theirs.params))).fvalue)
    assert_array_equal(ours.effect_labels, np.unique(labels))
    assert "Within R²" in repr(ours)
    assert repr(pickle.loads(pickle.dumps(ours))) == repr(ours)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_what_the_effects_explain_is_not_identified(sample, dtype):
    X, y, weights = sample
    born = 1950.1 + FIRMS * np.pi
    year = 2000.3 + X[:, 1] / 7
    columns = [X[:, 0] * 1e-6, born, year, year - born, (born + X[:, 2]) - X[:, 2]]
    table = np.column_stack(columns).astype(dtype)
    ours = nq.summary(table, y, absorb=FIRMS, weights=weights)
    theirs = peer(with_dummies(table[:, [0, 2]] * [1e6, 1], FIRMS), y, weights, intercept=False)
    assert ours.dependent == (("x1",), ("x2", "x3"), ("x4",))
    assert ours.df_resid == theirs.df_resid
    rtol = 1e-9 if dtype is np.float64 else 1e-3
    assert_allclose(ours.stderr, [theirs.bse[0] * 1e6, *[np.nan] * 4], rtol=rtol)
    identified = ours.params[0] / 1e6, ours.params[2] + ours.params[3]
    assert_allclose(identified, theirs.params[:2], rtol=rtol)
    assert "'x1' is constant within each group" in repr(ours)


def test_far_groups_keep_their_digits(sample):
    steps, y = ROWS**2 % 17, np.round(sample[1] * 64)
    theirs = peer(with_dummies(steps, FIRMS), y, intercept=False)
    for times in 1.7e9 + 1e6 * FIRMS + steps, 1_700_000_000_000_000_000 + steps:
        ours = nq.summary(times, y + 1e12 * FIRMS, absorb=FIRMS)
        assert_figures(ours, {"params": theirs.params[:1], "stderr": theirs.bse[:1]}, rtol=1e-12)
        assert_allclose(ours.fitted, theirs.fittedvalues + 1e12 * FIRMS, rtol=1e-12)
        assert_allclose(
            ours.effects,
            theirs.params[1:] - ours.params * (times - steps)[::3] + 1e12 * ROWS[:10],
            rtol=1e-9,
        )


def test_a_far_row_in_a_group_is_told_from_rows_fitted_by_force(sample):
    X, y, _ = sample
    X[4, 0] = 999_999_999
    groups = np.minimum(ROWS // 9, 3) + (ROWS > 28)  # the last row is alone
    ours = nq.summary(np.column_stack([X, ROWS == 27]), y, absorb=groups, cov="HC3")
    rest = exact_figures(with_dummies(X[:27], groups[:27]), y[:27], "HC3", intercept=False)
    assert_allclose(ours.stderr[:3], rest["stderr"][:3], rtol=1e-6)
    assert np.flatnonzero(np.isnan(ours.cooks_distance)).tolist() == [27, 28, 29]


def test_nested_effects_count_as_one_parameter(sample):
    X, y, _ = sample
    theirs = robustly(with_dummies(X, FIRMS), y, groups=FIRMS)
    expected = {"stderr": theirs.bse[:3] * np.sqrt((30 - 13) / (30 - 4)), "df_inference": 9}
    assert_figures(nq.summary(X, y, absorb=FIRMS, cov="cluster", groups=FIRMS), expected)
    lone, labels = np.random.default_rng(1).normal(size=(40, 4)), np.r_[FIRMS, 10:50]
    X, y = np.r_[X, lone[:, :3]], np.r_[y, lone[:, 3]]
    assert_figures(nq.summary(X, y, absorb=labels, cov="cluster", groups=labels), expected)


@pytest.mark.filterwarnings("ignore")
def test_nested_effects_equal_pyfixest(sample):
    pyfixest = pytest.importorskip("pyfixest")
    X, y, weights = sample
    firms = np.where(ROWS < 27, FIRMS, ROWS)
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(y=y, w=weights, firm=firms, town=firms // 2)
    theirs = pyfixest.feols("y ~ a + b + c | firm", frame, {"CRV1": "town"}, weights="w")
    ours = nq.summary(X, y, weights=weights, absorb=frame.firm, cov="cluster", groups=frame.town)
    expected = {"params": theirs.coef(), "stderr": theirs.se(), "pvalues": theirs.pvalue()}
    assert_figures(ours, expected | {"within_r2": theirs._r2_within}, rtol=1e-7)


def test_a_group_without_weight_has_no_effect(sample):
    X, y, weights = sample
    X[0] = 1e300
    ours = nq.summary(X, y, absorb=FIRMS, weights=weights * (ROWS > 2))
    theirs = peer(with_dummies(X[3:], FIRMS[3:]), y[3:], weights[3:], intercept=False)
    assert_figures(ours, {"stderr": theirs.bse[:3], "effects": [np.nan, *theirs.params[3:]]})


# Wald's tests


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3"])
def test_wald_equals_statsmodels(sample, cov):
    X, y, weights = sample
    ours, theirs = nq.summary(X, y, weights=weights, cov=cov), peer(X, y, weights, cov)
    matrix, value = np.array([[1, 50, 0, 0], [0, 1, -1, 0.5]]), np.array([40, 2])
    expected = theirs.f_test((matrix, value))
    assert_wald(ours.wald(matrix, value), expected)
    assert_wald(ours.wald([*matrix, matrix.sum(axis=0) / 3], [*value, 14]), expected)
    assert_wald(ours.wald(pd.DataFrame(matrix, columns=ours.terms).iloc[:, ::-1], value), expected)
    assert_wald(ours.wald(matrix[1], 2), theirs.f_test((matrix[1:], [2])))
    assert_wald(ours.wald(pd.Index(["intercept", "x2"])), theirs.f_test(np.eye(4)[[0, 3]]))


def test_wald_tests_only_what_is_identified(sample):
    X, y, _ = sample
    ours = nq.summary(np.column_stack([X, X[:, 2]]), y)
    assert np.isnan(ours.wald(["x0", "x2"]).pvalue)
    assert_wald(ours.wald([0, 0, 0, 1, 1], 5), peer(X, y).f_test(([0, 0, 0, 1], [5])))


def test_wald_beside_a_far_row_and_far_columns(sample):
    X, y, _ = sample
    X[3, 0] = 1e9
    ours = nq.summary(X, y, cov="HC3")
    assert_allclose(ours.wald(["x0", "x1", "x2"]).f, exact_figures(X, y, "HC3")["f"], rtol=1e-7)
    cubic = nq.summary(2000 + ROWS, y, degree=3).wald(["x0^2", "x0^3"])
    assert_wald(cubic, peer(np.vander(ROWS - 15, 4)[:, :3], y).f_test(np.eye(4)[1:3]))


# The table


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_an_intercept_alone(sample, cov):
    _, y, weights = sample
    ours = nq.summary(pd.DataFrame(index=ROWS), y, weights=weights, cov=cov)
    theirs = peer(np.ones((30, 1)), y, weights, cov, intercept=False)
    expected = {"params": theirs.params, "stderr": theirs.bse, "cov_params": theirs.cov_params()}
    assert_figures(ours, expected | {"aic": theirs.aic, "df_model": 0, "f": np.nan, "vif": []})
    assert (ours.terms, ours.dependent) == (("intercept",), ())
    assert abs(ours.r2) < 1e-15
    assert_allclose(ours.confidence_interval(np.empty((128, 0))), [theirs.conf_int()[0]] * 128)
    assert_wald(ours.wald("intercept", 1), theirs.f_test(([1], [1])))
    assert repr(pickle.loads(pickle.dumps(ours))) == repr(ours)
    means = nq.summary(np.empty((30, 0)), y, absorb=FIRMS, cov=cov)
    assert_allclose(means.effects, y.reshape(10, 3).mean(axis=1))
    assert "Absorbed groups" in repr(means)


@pytest.mark.parametrize("module", ["pandas", "polars"])
def test_the_table_goes_into_a_frame(sample, module):
    X, y, _ = sample
    make, theirs = pytest.importorskip(module).DataFrame, peer(X, y)
    one = make(nq.summary(X, y).to_dict(level=0.9))
    assert list(one["term"]) == ["intercept", "x0", "x1", "x2"]
    columns = [theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, *theirs.conf_int(0.1).T]
    assert_allclose([one[name] for name in one.columns[1:7]], columns)
    two = make(nq.summary(X, pd.DataFrame({"up": y, "down": -y})).to_dict())
    assert list(two["target"]) == ["up"] * 4 + ["down"] * 4
    assert_allclose(two["coef"], np.r_[theirs.params, -theirs.params])
    assert_array_equal(two["vif"], np.tile(one["vif"], 2))


def test_bad_arguments_are_named(sample):
    X, y, _ = sample
    table, frame = nq.summary(X, y), pd.DataFrame(X)
    for options, message in [
        ({"cov": "cluster"}, "go together"),
        ({"groups": FIRMS}, "go together"),
        ({"cov": "cluster", "groups": ROWS * 0}, "only one cluster"),
        ({"cov": "cluster", "groups": FIRMS, "weights": ROWS < 3}, "only one cluster"),
        ({"cov": "cluster", "groups": np.where(ROWS, FIRMS, np.nan)}, "groups has missing labels"),
        ({"cov": "cluster", "groups": pd.Series(FIRMS)[::-1]}, "different indexes"),
        ({"lags": 2}, 'lags is for cov="HAC"'),
        ({"cov": "HAC", "lags": 30}, "under the number of rows"),
        ({"cov": "HAC", "lags": -1}, "at least 0"),
        ({"absorb": FIRMS[1:]}, "absorb has shape"),
        ({"absorb": FIRMS, "degree": 2}, "absorb takes no degree"),
        ({"absorb": FIRMS, "weights": ROWS - 1}, "weights is negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            nq.summary(frame, y, **options)
    for call, message in [
        (lambda: nq.summary(X * [1, np.inf, 1], y, absorb=FIRMS), "in column 1"),
        (lambda: nq.summary(X, y, absorb=FIRMS).confidence_interval(X), "absorb has no intervals"),
        (lambda: nq.summary(X[:, :0], y, intercept=False), "X has no columns"),
        (lambda: nq.summary(X[None], y[None]).to_dict(), "batch"),
        (
            lambda: nq.summary(np.ones((400_000, 2)), np.ones(400_000), cov="HAC", degree=70),
            "limit",
        ),
        (lambda: table.wald("x3"), "'x3', but each name"),
        (lambda: table.wald([1, 0, 0]), "each of the 4 terms"),
        (lambda: table.wald(pd.DataFrame({"x0": [1]})), "restrictions has the columns 'x0'"),
        (lambda: table.wald([]), "needs a row or more"),
        (lambda: table.wald([0, 0, 0, 0]), "not all zero"),
        (lambda: table.wald("x0", [1, 2]), "value has shape"),
        (lambda: table.wald(["x0", "x0"], [1, 2]), "contradict"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("far", [False, True])
@pytest.mark.parametrize("weight", [3, 2.0**40, 2.0**60])
@pytest.mark.parametrize("size", [2, 3])
def test_rows_that_outweigh_their_groups(size, weight, far):
    i = ROWS[:12]
    X, y, groups = np.column_stack([i * i % 7, i**3 % 11]) * 1.0, i % 5 + i / 4, i // size
    X[0, 0], weights = 999_999_999 if far else 9, np.where(i % size, 1.0, weight)
    ours = nq.summary(X, y, weights=weights, absorb=groups, cov="HC3")
    A, y, w = map(exact.rational, (with_dummies(X, groups), y, weights))
    moves, _ = exact.solve(A.T @ (w[:, None] * A), A.T * w)
    left_out = moves[:2] * (y - A @ (moves @ y)) / (1 - (A * moves.T).sum(axis=1))
    assert_allclose(ours.stderr, np.linalg.norm(left_out.astype(float), axis=1), rtol=1e-8)


def test_wald_refuses_a_mapping_and_names_what_a_series_lacks(sample):
    ours = nq.summary(*sample[:2])
    with pytest.raises(TypeError, match="restrictions is a mapping"):
        ours.wald({"x0": 1, "x1": -1})
    with pytest.raises(ValueError, match=r"restrictions has the labels .* 'intercept', 'x2'"):
        ours.wald(pd.Series({"x0": 1, "x1": -1}))


def test_a_polars_frame_with_no_columns_fits_the_intercept(sample):
    frame = polars_frame({"y": sample[1]})
    assert_allclose(nq.summary(frame.select([]), frame["y"]).params, [sample[1].mean()])
