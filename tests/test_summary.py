"""`summary` beside statsmodels, brute force and exact arithmetic."""

import pickle
import tracemalloc
from dataclasses import FrozenInstanceError, fields
from fractions import Fraction
from html.parser import HTMLParser

import array_api_compat
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.stattools import durbin_watson

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .summaries import assert_figures, make_sample, peer, peer_figures

COVARIANCES = ["classical", "HC0", "HC1", "HC2", "HC3"]
PER_ROW = ["leverage", "residuals", "standardized_residuals", "studentized_residuals"]
OVERALL = ["params", "stderr", "pvalues", "r2", "adj_r2", "f", "aic", "bic", "n_obs", "df_resid"]
OVERALL += ["residual_sd", "vif", "importance", "breusch_pagan", "jarque_bera", "durbin_watson"]


@pytest.fixture
def sample():
    return make_sample()


def figures(summary, names, at=...):
    return {name: to_numpy(getattr(summary, name))[at] for name in names}


@pytest.mark.quick_jax
def test_equals_statsmodels_on_every_library(library, sample):
    X, y, weights = sample
    ours = library.run(nq.summary, X, y, weights=weights, cov="HC3")
    theirs = peer(X, y, weights, "HC3")
    assert_figures(ours, peer_figures(theirs))
    assert_allclose(to_numpy(ours.conf_int(level=0.9)), theirs.conf_int(0.1), rtol=1e-9)

    new, new_weights = X[:5] * 1.5, weights[5:10]
    predicted = theirs.get_prediction(sm.add_constant(new), weights=new_weights)
    mean = ours.confidence_interval(library.asarray(new))
    single = ours.prediction_interval(new, weights=new_weights)
    assert_allclose(to_numpy(mean), predicted.conf_int(), rtol=1e-9)
    assert_allclose(to_numpy(single), predicted.conf_int(obs=True), rtol=1e-9)

    like = library.asarray(X)
    for array in ours.stderr, ours.pvalues, ours.leverage, ours.vif, ours.cov_params, mean, single:
        assert type(array) is type(like)
        assert array_api_compat.device(array) == array_api_compat.device(like)
    assert repr(ours) == repr(nq.summary(X, y, weights=weights, cov="HC3"))


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("constant", ["intercept", "column", "none"])
def test_equals_statsmodels_for_every_option(sample, cov, weighted, constant):
    X, y, weights = sample
    X, intercept = sm.add_constant(X) if constant == "column" else X, constant == "intercept"
    ours = nq.summary(X, y, cov=cov, weights=weights if weighted else None, intercept=intercept)
    assert_figures(ours, peer_figures(peer(X, y, weights if weighted else 1.0, cov, intercept)))
    assert len(ours.terms) == len(ours.params)


@pytest.mark.float32
def test_float32_stays_float32(library, sample):
    X, y = (a.astype(np.float32) for a in sample[:2])
    ours = library.run(nq.summary, X, y)
    assert_figures(ours, peer_figures(peer(X.astype(float), y.astype(float))), rtol=2e-3)
    for array in ours.stderr, ours.pvalues, ours.conf_int(), ours.prediction_interval(X):
        assert to_numpy(array).dtype == np.float32


def test_boston(boston):
    rm, rad, tax = (boston.feature_names.index(name) for name in ("RM", "RAD", "TAX"))
    classical, robust = (nq.summary(boston.X, boston.y, cov=cov) for cov in ("classical", "HC3"))
    assert round(classical.stderr[1 + rm], 3) == 0.418
    assert round(robust.stderr[1 + rm], 3) == 0.890
    assert round(classical.vif.max(), 2) == 9.01
    assert round(classical.correlation[tax, rad], 3) == 0.910
    assert classical.dependent == ()


@pytest.mark.parametrize("weighted", [False, True])
def test_correlation_vif_and_importance_follow_their_definitions(sample, weighted):
    X, y, weights = sample
    weights = weights if weighted else None
    ours = nq.summary(X, y, weights=weights)
    covariance = np.cov(np.column_stack([X, y]).T, aweights=weights)
    sd = np.sqrt(np.diag(covariance))
    correlation = (covariance / sd / sd[:, None])[:3, :3]
    assert_allclose(ours.correlation, correlation, rtol=1e-12)
    assert_allclose(ours.vif, np.diag(np.linalg.inv(correlation)), rtol=1e-12)
    standardised = peer(X / sd[:3], y / sd[3], weights if weighted else 1.0)
    assert_allclose(ours.importance, standardised.params[1:], rtol=1e-10)
    assert_allclose(nq.summary(X, y, weights=weights, intercept=False).correlation, correlation)


@pytest.mark.quick_jax
def test_rows_of_weight_zero_are_not_observations(library, sample):
    X, y, weights = sample
    kept = np.arange(30) % 3 == 1
    X[0], y[2] = 1e300, -1e300  # an absent row may hold anything finite
    ours = library.run(nq.summary, X, y, weights=weights * kept, cov="HC3")
    expected = peer_figures(peer(X[kept], y[kept], weights[kept], "HC3"))
    for name in [*PER_ROW, "fitted", "cooks_distance"]:
        assert_allclose(to_numpy(getattr(ours, name))[kept], expected.pop(name), rtol=1e-9)
    assert_figures(ours, expected)
    assert not to_numpy(ours.leverage)[~kept].any()
    assert not to_numpy(ours.cooks_distance)[~kept].any()
    assert np.isnan(to_numpy(ours.studentized_residuals)[~kept]).all()
    assert_allclose(to_numpy(ours.fitted)[3:], to_numpy(ours.fit.predict(X[3:])), rtol=1e-12)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_twenty_rows_of_weight_zero_leave_the_errors_of_the_other_ten(sample, cov):
    X, y, _ = sample
    ours = nq.summary(X, y, weights=np.arange(30) < 10, cov=cov)
    assert_allclose(ours.stderr, peer(X[:10], y[:10], cov=cov).bse, rtol=1e-10)
    assert (ours.n_obs, ours.df_resid) == (10, 6)


def test_influence_equals_refitting_without_each_row(sample):
    X, y, _ = sample
    ours, whole = nq.summary(X, y), peer(X, y)
    for row in range(0, 30, 7):
        without = peer(np.delete(X, row, axis=0), np.delete(y, row))
        moved = whole.fittedvalues - without.predict(whole.model.exog)
        alone = without.get_prediction(whole.model.exog[[row]])
        assert_allclose(ours.cooks_distance[row], moved @ moved / (4 * whole.scale))
        assert_allclose(ours.studentized_residuals[row], (y[row] - alone.predicted) / alone.se_obs)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("scales", [(1e150, 1e-120, 1), (1e-9, 1e9, 1e100)])
def test_units_change_no_test(sample, cov, scales):
    X, y, weights = sample
    x, target, weight = scales
    plain = nq.summary(X, y, weights=weights, cov=cov)
    scaled = nq.summary(X * [x, 1, 1], y * target, weights=weights * weight, cov=cov)
    free = ["tvalues", "r2", "f", "vif", "importance", "leverage", "cooks_distance"]
    assert_figures(scaled, figures(plain, [*free, "breusch_pagan", "jarque_bera"]))
    assert_allclose(scaled.residual_sd, plain.residual_sd * target * weight**0.5)
    assert_allclose(scaled.log_likelihood, plain.log_likelihood - 30 * np.log(target))


def test_timestamps_keep_their_standard_errors():
    i = np.arange(60)
    x, y = 1.7e12 + 1000 * i, 20 + i / 2 + i % 3
    truth = exact.ridge(x, y)
    misses = exact.rational(y) - exact.rational(x) * truth.coef[0, 0] - truth.intercept[0]
    variance = (misses @ misses) / 58
    of_slope = variance / truth.squares[0, 0]
    of_intercept = variance * Fraction(1, 60) + of_slope * truth.mean[0] ** 2
    ours = nq.summary(x, y)
    assert_allclose(ours.stderr, np.sqrt([float(of_intercept), float(of_slope)]), rtol=1e-12)
    assert_allclose(ours.residuals, misses.astype(float), rtol=0, atol=1e-12)


def test_many_blocks_of_rows():
    rng = np.random.default_rng(1)
    X, weights = rng.normal(size=(70_001, 4)) + 3, rng.uniform(size=70_001)
    y = X[:, 0] / 100 + rng.normal(size=70_001)
    ours, theirs = nq.summary(X, y, weights=weights, cov="HC1"), peer(X, y, weights, "HC1")
    assert_allclose(ours.stderr, theirs.bse, rtol=1e-9)
    assert_allclose(ours.residuals, theirs.resid, atol=1e-10)
    assert_allclose(ours.durbin_watson, durbin_watson(theirs.wresid))
    assert_allclose(ours.leverage.sum(), 5)


@pytest.mark.parametrize("cov", ["classical", "HC2"])
def test_each_problem_and_target_is_summarised_alone(sample, cov):
    X, y, weights = sample
    Xs = np.stack([X, np.column_stack([X[:, :2], 2 * X[:, 1]])])
    ys = np.stack([np.column_stack([y, np.cos(y)]), np.column_stack([y[::-1], y**2])])
    together = nq.summary(Xs, ys, weights=weights, cov=cov)
    for problem, target in np.ndindex(2, 2):
        alone = nq.summary(Xs[problem], ys[problem, :, target], weights=weights, cov=cov)
        for name in [*OVERALL, *PER_ROW, "cov_params", "f_pvalue"]:
            found, expected = getattr(together, name)[problem], getattr(alone, name)
            found = found[..., target] if found.ndim > expected.ndim else found
            assert_allclose(found, expected, rtol=1e-9, err_msg=name)
        assert_allclose(together.conf_int()[problem, :, target], alone.conf_int())
        assert_allclose(
            together.prediction_interval(Xs[:, :4], weights=weights[:4])[problem, :, target],
            alone.prediction_interval(Xs[problem, :4], weights=weights[:4]),
        )
    assert repr(together).startswith("Summary(")
    with pytest.raises(ValueError, match="batch"):
        _ = together.dependent


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_a_failed_problem_leaves_the_others_alone(sample, cov):
    X, y, _ = sample
    Xs = np.stack([X, X])
    Xs[1, 3, 0] = np.inf
    with pytest.warns(nq.AccuracyWarning):
        both = nq.summary(Xs, np.stack([y, y]), cov=cov)
    assert_allclose(both.stderr[0], peer(X, y, cov=cov).bse)
    for name in "stderr", "pvalues", "r2", "f", "leverage", "vif":
        assert np.isnan(getattr(both, name)[1]).all(), name


# Printing


def test_text_holds_the_table(boston):
    X = pd.DataFrame(boston.X, columns=boston.feature_names)
    text = str(nq.summary(X, pd.Series(boston.y, name="MEDV")))
    (line,) = (line for line in text.splitlines() if line.startswith("RM"))
    theirs, rm = peer(boston.X, boston.y), 6
    expected = [a[rm] for a in (theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues)]
    printed = [float(cell) for cell in line.split()[1:7]]
    assert_allclose(printed, [*expected, *theirs.conf_int()[rm]], rtol=0.02)
    for part in "MEDV", "506 rows", "0.7406", "0.7338", "F(13, 492)", "108.1", "4.745 on 492 df":
        assert part in text
    for label in "AIC", "BIC", "Condition", "Breusch-Pagan", "Jarque-Bera", "Durbin-Watson":
        assert label in text


@pytest.mark.parametrize(("dtype", "least"), [(np.float64, "1e-307"), (np.float32, "1e-37")])
def test_a_pvalue_that_underflows_prints_as_a_bound(dtype, least):
    x = np.arange(500, dtype=dtype)
    text = repr(nq.summary(x, x + x % 2))
    assert f" <{least} " in text
    assert f"(p < {least})" in text
    assert "(scaled columns)" in text


def test_a_column_of_ones_is_pointed_out(sample):
    X, y = sm.add_constant(pd.DataFrame(sample[0])), sample[1]
    for fit in nq.summary, nq.ols, lambda *data, **options: nq.ridge(*data, 1.0, **options):
        assert "'const'" in repr(fit(X, y)).partition("intercept=False")[0].splitlines()[-1]
        assert "intercept=False" in repr(fit(X, y))
        assert "intercept=False" not in repr(fit(X, y, intercept=False))


def test_an_uncentred_r2_is_labelled(sample):
    X, y, _ = sample
    through_zero = nq.summary(X, y, intercept=False)
    assert not through_zero.r2_is_centred
    for text in repr(through_zero), through_zero._repr_html_():
        assert text.count("R² (uncentred)") == 2
    for table in nq.summary(X, y), nq.summary(sm.add_constant(X), y, intercept=False):
        assert "uncentred" not in repr(table)


@pytest.mark.parametrize("intercept", [True, False])
def test_every_field_lines_up_with_its_terms(sample, intercept):
    X, y, _ = sample
    ours = nq.summary(X, y, intercept=intercept)
    for name in "params", "pvalues", "vif", "importance":
        assert tuple(ours.by_term(name)) == ours.terms
        assert ours.by_term(name)["x0"] == getattr(ours, name)[-3]
    assert np.isnan(ours.by_term("vif").get("intercept", np.nan))
    batch = nq.summary(np.stack([X, X]), np.stack([X * y[:, None]] * 2), intercept=intercept)
    assert_array_equal(batch.by_term("importance")["x1"], batch.importance[:, 1])
    with pytest.raises(ValueError, match="name must be one of"):
        ours.by_term("leverage")


def test_names_stay_text_in_html(sample):
    X, y, _ = sample
    names = ["<script>alert(1)</script>", "a & b", "{0}", "<img src=x>"]
    X = pd.DataFrame(np.column_stack([X, X[:, 0]]), columns=names)
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(nq.summary(X, pd.Series(y, name="<b>y</b>"))._repr_html_())
    assert tags == {"table", "caption", "thead", "tbody", "tr", "th", "td", "p"}
    assert set(names) <= set(texts)


def test_each_target_prints_its_own_table(sample):
    X, y, _ = sample
    targets = pd.DataFrame({f"y{power}": abs(y) ** (1 / power) for power in range(1, 8)})
    text = repr(nq.summary(X, targets))
    assert repr(nq.summary(X, targets["y2"])) in text
    assert "2 more of the targets" in text


# The result as an object


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("targets", [(), (2,)])
def test_intervals_of_one_row_have_the_axes_of_its_prediction(sample, batch, targets):
    X, y, _ = sample
    ys = np.broadcast_to(np.multiply.outer(y, np.ones(targets)), (*batch, 30, *targets))
    ours = nq.summary(np.broadcast_to(X, (*batch, 30, 3)), ys)
    theirs = peer(X, y).get_prediction([1, *X[0]], weights=4)
    mean = ours.confidence_interval(X[0])
    single = ours.prediction_interval(X[0], weights=np.full(batch, 4))
    assert mean.shape == single.shape == (*ours.fit.predict(X[0]).shape, 2) == (*batch, *targets, 2)
    assert_allclose(mean, np.broadcast_to(theirs.conf_int()[0], mean.shape))
    assert_allclose(single, np.broadcast_to(theirs.conf_int(obs=True)[0], mean.shape))


def test_intervals_take_a_few_times_the_memory_of_their_result():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 60))
    ours = nq.summary(X[:200], rng.normal(size=(200, 200)), cov="HC3")
    tracemalloc.start()
    limits = ours.confidence_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * limits.nbytes


def test_intervals_never_hold_the_whole_expansion():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 5))
    ours = nq.summary(X[:500], rng.normal(size=500), degree=4)
    tracemalloc.start()
    ours.confidence_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 8 * len(X) * len(ours.terms)


def test_diagnostics_wait_until_read_and_outlive_the_data(sample):
    X, y, weights = sample
    expected = peer_figures(peer(X.copy(), y.copy(), weights.copy(), "HC1"))
    ours = nq.summary(X, y, weights=weights, cov="HC1")
    assert not {"r2", "f", "aic", "vif", "cooks_distance", "jarque_bera"} & set(vars(ours))
    X[:], y[:], weights[:] = 0, 0, 0
    assert_figures(ours, expected)
    assert ours.cooks_distance is ours.cooks_distance
    assert not ours.cooks_distance.flags.writeable


@pytest.mark.parametrize("gap", [1e-1, 2e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("noise", [1.0, 1e-2, 1e-9])
def test_errors_keep_their_digits_on_both_sides_of_the_certificate(sample, gap, noise):
    X, y, _ = sample
    X[:, 2] = X[:, 0] + gap * 10 * X[:, 2]
    y = X.sum(axis=1) + noise * y
    A, target = exact.rational(sm.add_constant(X)), exact.rational(y)
    moves, _ = exact.solve(A.T @ A, A.T)
    misses = target - A @ (moves @ target)
    variances = (moves * moves).sum(axis=1) * (misses @ misses) / 26
    limit = max(1e-12, 1e-15 / gap)
    assert_allclose(nq.summary(X, y).stderr, np.sqrt(variances.astype(float)), rtol=limit)


def test_pickles_and_is_immutable(sample):
    X, y, _ = sample
    ours = nq.summary(X, y, cov="HC1")
    again = pickle.loads(pickle.dumps(ours))
    assert repr(again) == repr(ours)
    assert_array_equal(again.prediction_interval(X), ours.prediction_interval(X))
    with pytest.raises(FrozenInstanceError):
        setattr(ours, fields(ours)[0].name, None)


@pytest.mark.slow
def test_pvalues_and_intervals_under_jit_and_vmap(sample):
    jax = pytest.importorskip("jax")
    X, y, _ = sample

    def inference(y):
        table = nq.summary(X, y)
        return table, (table.pvalues, table.f_pvalue, table.prediction_interval(X[:2]))

    tables, found = jax.jit(jax.vmap(inference))(np.stack([y, y[::-1]]))
    for ours, expected in zip(found, inference(y[::-1])[1], strict=True):
        assert_allclose(ours[1], expected, rtol=1e-9)
    assert_allclose(jax.jit(lambda: tables.r2)()[0], peer(X, y).rsquared)
    assert_allclose(tables.r2[1], peer(X, y[::-1]).rsquared)  # and no tracer was kept


def test_a_derivative_is_refused_and_not_zero(sample):
    jax = pytest.importorskip("jax")
    X, y, weights = sample
    with pytest.raises(TypeError, match="summary has no derivative"):
        jax.eval_shape(jax.grad(lambda y: nq.summary(X, y, weights=weights, cov="HC3").r2), y)


def test_tensors_that_need_gradients_are_summarised(sample):
    torch = pytest.importorskip("torch")
    X, y, _ = sample
    ours = nq.summary(torch.tensor(X, requires_grad=True), y)
    assert_allclose(to_numpy(ours.stderr), peer(X, y).bse)
    assert repr(ours) == repr(nq.summary(X, y))


def test_bad_arguments_are_named(sample):
    X, y, weights = sample
    weighted = nq.summary(X, y, weights=weights)
    for call, message in [
        (lambda: nq.summary(X, y, cov="HC4"), "cov must be one of"),
        (lambda: nq.summary(X, np.where(y > y[0], np.nan, y)), "y has NaN"),
        (lambda: nq.summary(np.ones((3, 50_000)), y[:3]), "50,000 columns but has only 3 rows"),
        (lambda: weighted.conf_int(level=95), "level must be between 0 and 1"),
        (lambda: weighted.confidence_interval(X[:, :2]), "3 columns were fitted"),
        (lambda: weighted.prediction_interval(X), "weights of the new rows"),
        (lambda: weighted.prediction_interval(X, weights=weights[:3]), "weights has shape"),
        (lambda: weighted.prediction_interval(X, weights=-1), "weights is negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
