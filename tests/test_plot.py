"""What each picture draws, read back from its axes."""

import sys
from importlib import reload
from io import BytesIO
from itertools import product

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge

import normeq_xp as nq
from normeq_xp import plot

matplotlib.use("agg")

ALPHAS = [10.0, 0.1, 1.0]
OF_A_TARGET = [plot.residuals, plot.qq, plot.leverage, plot.coefficients]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3)) * [1, 10, 0.1]
    return X, X @ [1, -0.5, 2] + rng.normal(size=30)


@pytest.fixture(scope="module")
def peer(sample):
    return sm.OLS(sample[1], sm.add_constant(sample[0])).fit()


def points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def labelled(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return line.get_xydata().T


@pytest.mark.eager
def test_residuals_and_predictions_from_any_device(library, sample, peer, ax):
    X, y = map(library.asarray, sample)
    summary = nq.summary(X, y)
    assert plot.residuals(summary, ax=ax) is ax
    assert_allclose(points(ax), [peer.fittedvalues, peer.resid])
    ax.clear()
    assert plot.predicted(y, summary.fitted, ax=ax) is ax
    assert_allclose(points(ax), [sample[1], peer.fittedvalues])


def test_weighted_residuals_are_standardised_and_leave_out_absent_rows(sample, peer, ax):
    X, y = (np.concatenate([a, a[:5]]) for a in sample)
    summary = nq.summary(X, y, weights=4 * (np.arange(35) < 30))
    expected = peer.get_influence().resid_studentized
    plot.qq(summary, ax=ax)
    assert_allclose(points(ax), [stats.norm.ppf(np.linspace(1, 59, 30) / 60), np.sort(expected)])
    ax.clear()
    plot.residuals(summary, ax=ax)
    assert_allclose(points(ax)[1], [*expected, *[np.nan] * 5])


def test_leverage_numbers_the_most_influential_rows(sample, peer, ax):
    influence = peer.get_influence()
    plot.leverage(nq.summary(*sample), ax=ax)
    assert_allclose(points(ax), [influence.hat_matrix_diag, influence.resid_studentized_external])
    worst = np.argsort(-influence.cooks_distance[0])[:3]
    assert [text.get_text() for text in ax.texts] == [str(row) for row in worst]


@pytest.mark.parametrize(
    "index", [range(100, 70, -1), [f"tract {i}" for i in range(30)], [[*"ab"] * 15, [*range(30)]]]
)
def test_leverage_names_rows_by_the_index(sample, peer, ax, index):
    X = pd.DataFrame(sample[0], index=index)
    plot.leverage(nq.summary(X, sample[1]), ax=ax)
    worst = np.argsort(-peer.get_influence().cooks_distance[0])[:3]
    assert [text.get_text() for text in ax.texts] == [str(row) for row in X.index[worst]]
    assert nq.summary(X.reset_index(drop=True), sample[1]).row_names is None


def test_a_leverage_that_only_rounds_to_one_gets_no_cross(ax):
    plot.leverage(nq.summary([0, 1, 2, 3, 1e12], [1, 3, 4, 8, 0]), ax=ax)
    assert ax.get_legend() is None


@pytest.mark.parametrize("select", [nq.ridge_cv, nq.lasso_cv])
def test_coefficient_path_ranks_terms_whatever_their_units(boston, ax, select):
    selection = select(boston.X, boston.y, [0.0])
    plot.coefficient_path(selection, ax=ax)
    sd = boston.X.std(axis=0)
    order = np.argsort(-abs(Ridge(0).fit(boston.X / sd, boston.y).coef_))[:10]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [f"x{i}" for i in order]
    assert_allclose(selection.term_sd, sd)


def test_a_row_of_leverage_one_is_shown(sample, ax):
    X, y = sample
    plot.leverage(nq.summary(np.column_stack([X, np.eye(30, 2)]), y), ax=ax)
    assert ax.get_xlim()[1] > 1
    assert ax.get_legend().get_texts()[0].get_text() == "leverage 1: 2 of the rows"


@pytest.mark.parametrize("summarised", [False, True])
def test_correlation(sample, ax, summarised):
    X = pd.DataFrame(sample[0], columns=[*"abc"])
    plot.correlation(nq.summary(X, sample[1]) if summarised else X, ax=ax)
    assert_allclose(ax.images[0].get_array(), X.corr())
    assert_allclose([float(t.get_text()) for t in ax.texts], np.ravel(X.corr()), atol=0.005)
    assert [label.get_text() for label in ax.get_yticklabels()] == [*"abc"]


@pytest.mark.parametrize("standardize", [False, True])
def test_coefficients_rise_in_importance(sample, peer, ax, standardize):
    X, y = sample
    plot.coefficients(nq.summary(X, y), level=0.9, standardize=standardize, ax=ax)
    order = np.argsort(abs(peer.params[1:] * X.std(axis=0)))
    limits = peer.conf_int(0.1)[1:] * (X.std(axis=0)[:, None] / y.std() if standardize else 1)
    assert_allclose([bar[:, 0] for bar in ax.collections[0].get_segments()], limits[order])
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"x{i}" for i in order]


def test_coefficients_say_how_many_are_shown(boston, ax):
    plot.coefficients(nq.summary(boston.X[:, 4:], boston.y, degree=2), ax=ax)
    assert ax.get_ylabel() == "The 30 most important of 54 terms"


@pytest.mark.parametrize("cv", [None, 3])
def test_validation_curve_is_in_order_of_alpha(sample, ax, cv):
    selection = nq.ridge_cv(*sample, ALPHAS, cv=cv)
    plot.validation_curve(selection, ax=ax)
    assert_allclose(labelled(ax, "all rows"), [sorted(ALPHAS), selection.mse[[1, 2, 0]]])
    assert_allclose(labelled(ax, f"alpha = {selection.alpha:.3g}")[0], selection.alpha)
    assert len(ax.lines) == 2 + (cv or 0)


@pytest.mark.parametrize(("largest", "scale"), [(1.0, "linear"), (1e6, "log")])
def test_a_wide_range_of_errors_gets_a_log_axis(sample, ax, largest, scale):
    plot.validation_curve(nq.ridge_cv(*sample, [0.1, largest]), ax=ax)
    assert ax.get_yscale() == scale


def test_coefficient_path_shows_alpha_zero(sample, ax):
    plot.coefficient_path(nq.ridge_cv(*sample, [*ALPHAS, 0.0]), ax=ax)
    expected = np.array([Ridge(alpha).fit(*sample).coef_ for alpha in (0, 0.1, 1, 10)])
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    drawn = dict(zip(names, (line.get_ydata() for line in ax.lines[1:]), strict=True))
    assert_allclose([drawn[f"x{i}"] for i in range(3)], expected.T)
    assert ax.get_xscale() == "symlog"


@pytest.mark.parametrize(
    ("fit", "options"), [(nq.ridge, {"alpha": 2.0}), (nq.ridge_cv, {"alphas": [2.0]})]
)
def test_learning_curve_equals_refits_on_subsets(sample, ax, fit, options):
    X, y = sample
    plot.learning_curve(X, y, fit, sizes=[20, 6], cv=3, seed=4, ax=ax, **options)
    folds = np.random.default_rng(4).permutation(30).reshape(3, 10)
    errors = np.empty((2, 2, 3))
    for (place, size), fold in product(enumerate([6, 20]), range(3)):
        train = np.roll(folds, -fold - 1, axis=0).ravel()[:size]
        misses = y - Ridge(2.0).fit(X[train], y[train]).predict(X)
        errors[:, place, fold] = [
            np.sqrt(np.mean(misses[rows] ** 2)) for rows in (train, folds[fold])
        ]
    for label, expected in zip(("training", "validation"), np.median(errors, axis=-1), strict=True):
        assert_allclose(labelled(ax, label), [[6, 20], expected])
    with pytest.raises(ValueError, match="each size must be from 1 to 20"):
        plot.learning_curve(X, y, sizes=[21], cv=3, ax=ax)


@pytest.mark.parametrize("draw", OF_A_TARGET)
def test_one_of_several_targets(sample, draw):
    X, y = sample
    both = nq.summary(X, np.column_stack([y**2, y]))
    chosen, alone = Figure().subplots(1, 2)
    draw(both, target=1, ax=chosen)
    draw(nq.summary(X, y), ax=alone)
    assert_allclose(chosen.dataLim.extents, alone.dataLim.extents)
    with pytest.raises(ValueError, match="There are 2 targets"):
        draw(both, ax=chosen)
    with pytest.raises(ValueError, match="from 0 to 1"):
        draw(both, target=2, ax=chosen)
    with pytest.raises(ValueError, match="batch"):
        draw(nq.summary(X[None], y[None]), ax=chosen)


def test_a_result_of_the_wrong_kind_is_named(sample, ax):
    for draw in OF_A_TARGET:
        with pytest.raises(TypeError, match="the Summary that summary returns, not a Fit"):
            draw(nq.ols(*sample), ax=ax)
    for draw in plot.validation_curve, plot.coefficient_path:
        with pytest.raises(TypeError, match="ridge_cv or lasso_cv returns, not a Summary"):
            draw(nq.summary(*sample), ax=ax)


def test_selections_of_several_targets(sample, ax):
    X, y = sample
    selection = nq.ridge_cv(X, np.column_stack([y**2, y]), sorted(ALPHAS), cv=3, per_target=True)
    plot.validation_curve(selection, ax=ax)
    assert_allclose(labelled(ax, "all rows")[1], selection.mse.mean(axis=1))
    ax.clear()
    plot.validation_curve(selection, target=1, ax=ax)
    assert_allclose(labelled(ax, "all rows")[1], selection.mse[:, 1])
    assert_allclose(ax.lines[0].get_xdata(), selection.alpha[1])


def test_awkward_names_and_dependent_columns_render(sample):
    X, y = sample
    names = [r"$\frac{ in $", "_hidden", "<b>", "copy", "constant"]
    X = pd.DataFrame(np.column_stack([X, X[:, 0], np.ones(30)]), columns=names)
    summary, figure = nq.summary(X, y), Figure()
    *others, last = figure.subplots(2, 3).flat
    for draw, ax in zip([*OF_A_TARGET, plot.correlation], others, strict=True):
        draw(summary, ax=ax)
    plot.coefficient_path(nq.ridge_cv(X, y, ALPHAS), ax=last)
    figure.savefig(BytesIO(), format="png", dpi=30)
    assert "copy (not identified)" in [text.get_text() for text in others[3].get_yticklabels()]
    assert "_hidden" in [text.get_text() for text in last.get_legend().get_texts()]


def test_without_axes_a_new_figure_is_made():
    first, second = (plot.predicted([1, 2], [2, 1]) for _ in range(2))
    assert first.figure is not second.figure
    assert pyplot.fignum_exists(first.figure.number)
    pyplot.close("all")


def test_predictions_must_pair_with_values(ax):
    with pytest.raises(ValueError, match="same length"):
        plot.predicted([1, 2, 3], [1, 2], ax=ax)


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"normeq_xp\.plot needs .* pip install matplotlib$"):
        reload(plot)
