"""The pickles of every format version open and work, and new ones name only what is public."""

import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import normeq_xp as nq
from normeq_xp import _stored
from normeq_xp import sklearn as estimators

from . import exact
from .stored.write import GROUPS, MAKERS, ROW, SEEN, SINCE_VERSION_2, WEIGHTS, X, Y, y
from .summaries import assert_figures, peer, peer_figures

FOLDER = Path(__file__).parent / "stored"
VERSIONS = range(_stored.VERSION + 1)
EVERY_MAKER = MAKERS | SINCE_VERSION_2

#: Those that scikit-learn has added or removed since 1.6.
CHANGING_PARAMETERS = "tol", "n_alphas", "store_cv_values"

SWAPPED = X[["b", "a"]]


@pytest.fixture(params=[(v, again) for v in VERSIONS for again in (False, True)], ids=str)
def load(request):
    """Opens a fixture; and if `again`, stores and opens it once more with this release."""
    version, again = request.param

    def load(name):
        if version < 2 and name in SINCE_VERSION_2:
            pytest.skip("newer than this version")
        opened = pickle.loads((FOLDER / str(version) / f"{name}.pickle").read_bytes())
        return pickle.loads(pickle.dumps(opened)) if again else opened

    return load


def assert_exact(fit, rows, targets, alpha=0.0, degree=1):
    truth = exact.ridge(rows, targets, alpha, degree=degree)
    expected = exact.expand(exact.rational(X), degree) @ truth.coef + truth.intercept
    expected = expected.astype(float).reshape(len(X), *targets.shape[1:])
    assert_allclose(fit.predict(SWAPPED), expected, atol=1e-9, strict=True)
    return expected


@pytest.mark.parametrize("name", MAKERS)
def test_opens_as_its_public_class_and_prints(load, name):
    opened = load(name)
    assert type(opened) is type(MAKERS[name]())
    assert repr(opened)


def test_fit(load):
    fit = load("fit")
    expected = assert_exact(fit, X, y, 0.5, degree=2)
    assert_allclose(fit.score(X, y), metrics.r2_score(y, expected))
    assert_allclose(fit.predict(X.iloc[3]), expected[3], strict=True)
    assert fit.terms == ("a", "b", "a^2", "a*b", "b^2")
    assert not fit.coef.flags.writeable


def test_iterative_fit(load):
    fit, theirs = load("iterative_fit"), linear_model.Lasso(0.1, tol=1e-14).fit(X, Y)
    assert_allclose(fit.predict(SWAPPED), theirs.predict(X))
    assert_allclose(fit.score(X, Y), theirs.score(X, Y))


def test_batch(load):
    expected = [linear_model.LinearRegression().fit(a, y).predict(a) for a in (X, X * X)]
    assert_allclose(load("batch").predict(np.stack([X, X * X])), expected)


def test_selection(load):
    selection = load("selection")
    models = [linear_model.Ridge(alpha) for alpha in (0.1, 10.0)]
    mse = [-cross_val_score(m, X, y, cv=3, scoring="neg_mean_squared_error").mean() for m in models]
    assert_allclose(selection.mse, mse)
    assert_exact(selection.fit, X, y, models[np.argmin(mse)].alpha)


def assert_intervals(mean, single, theirs, terms, weights=1.0):
    predicted = theirs.get_prediction(np.c_[np.ones(len(X)), terms], weights=weights)
    assert_allclose(mean, predicted.conf_int(), rtol=1e-7)
    assert_allclose(single, predicted.conf_int(obs=True), rtol=1e-7)


def test_summary(load):
    table, terms = load("summary"), PolynomialFeatures(2, include_bias=False).fit_transform(X)
    theirs = peer(terms, y.to_numpy())
    assert_figures(table, peer_figures(theirs), rtol=1e-7)
    assert_allclose(table.conf_int(), theirs.conf_int(), rtol=1e-7)
    limits = table.confidence_interval(SWAPPED), table.prediction_interval(SWAPPED)
    assert_intervals(*limits, theirs, terms)
    assert table.dependent == ()


def test_robust_summary(load):
    table = load("robust_summary")
    limits = table.confidence_interval(X), table.prediction_interval(X, weights=WEIGHTS)
    for i, target in enumerate(Y):
        theirs = peer(X.to_numpy(), Y[target].to_numpy(), WEIGHTS, "HC3")
        assert_allclose(table.cov_params[..., i], theirs.cov_params())
        assert_intervals(*(a[:, i] for a in limits), theirs, X, WEIGHTS)
    assert_allclose(table.cond, exact.ridge(X, Y, weights=WEIGHTS).cond, rtol=0.2)  # an estimate
    assert table.fit.score(X, Y[["v", "u"]]) == table.fit.score(X, Y)


@pytest.mark.parametrize(
    ("name", "targets", "degree"), [("moments", Y, 1), ("expanded_moments", y, 2)]
)
def test_moments_go_on_merging(load, name, targets, degree):
    first, rest = load(name), nq.Moments.of(X[SEEN:], targets[SEEN:], degree=degree)
    assert_exact(first.ols(), X[:SEEN], targets[:SEEN], degree=degree)
    for merged in first + rest, rest + first:
        assert (merged.weight, merged.merges) == (len(X), 1)
        assert_exact(merged.ridge(0.5), X, targets, 0.5, degree)
        expected = assert_exact(merged.ols(), X, targets, degree=degree)
        assert_allclose(merged.score(merged.ols()), metrics.r2_score(targets, expected))


@pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")
@pytest.mark.parametrize("centre", [2e3, 1e5, 1e7, 1.7e9])
def test_old_products_far_from_zero_own_up_to_their_error(centre):
    near, noise = np.random.default_rng(0).uniform(-1, 1, (2, 40))
    x, target = centre + 10 * near, near + near**2 + noise / 100
    # Version 0 summarised the raw products, and held them by position.
    (mean, factor), merges, *_ = nq.Moments.of(np.c_[x, x * x][:30], target[:30])._stream
    old = nq.Moments.__new__(nq.Moments)
    columns = nq.Moments.empty(1, degree=2)._columns
    old.__setstate__({"_stream": ((mean, factor), merges, merges + 2.0**-52), "_columns": columns})
    for rows, moments in (30, old), (40, nq.Moments.of(x[30:], target[30:], degree=2) + old):
        fit = moments.ols()
        assert exact.ridge(x[:rows], target[:rows], degree=2).error_of(fit) <= fit.error
        assert fit.ok == (centre < 1e6)


def test_grouped(load):
    fits = load("grouped")
    assert list(fits.labels) == [*"pqr"]
    for label in fits.labels:
        rows = label == GROUPS
        expected = linear_model.LinearRegression().fit(X[rows], y[rows]).predict(X)
        assert_allclose(fits.predict(SWAPPED, [label] * len(X)), expected)


def test_panel_summary_and_wald_test(load):
    table, dummies = load("panel_summary"), GROUPS[:, None] == [*"pqr"]
    expected = sm.OLS(y.to_numpy(), np.c_[X, dummies])
    expected = expected.fit(cov_type="cluster", cov_kwds={"groups": (ROW // 2).astype(int)})
    assert_allclose(table.stderr, expected.bse[:2])
    assert_allclose(table.effects, expected.params[2:])
    assert_allclose(table.wald("a").f, expected.tvalues[0] ** 2)
    assert_allclose(load("wald_test").pvalue, sm.OLS(y, sm.add_constant(X)).fit().pvalues["a"])


@pytest.mark.parametrize("name", ["elastic_net", "lasso_cv", "elastic_net_cv"])
def test_elastic_nets(load, name):
    model = load(name)
    alpha = getattr(model, "alpha_", 0.1)
    expected = linear_model.ElasticNet(alpha, l1_ratio=1 if name == "lasso_cv" else 0.5, tol=1e-14)
    assert_allclose(model.predict(X), expected.fit(X, y).predict(X))


def test_scaler(load):
    scaler, expected = load("scaler"), StandardScaler().fit_transform(X)
    assert_allclose(scaler.transform(SWAPPED), expected, atol=1e-12)
    assert_allclose(scaler.inverse_transform(expected), X, atol=1e-12)


def test_dataset(load):
    data = load("dataset")
    assert np.array_equal(data.X, X)
    assert data.feature_names == ("a", "b")


@pytest.mark.parametrize(
    ("name", "theirs", "targets"),
    [
        ("linear_regression", linear_model.LinearRegression(), y),
        ("ridge", linear_model.Ridge(0.5), Y),
        ("ridge_cv", linear_model.RidgeCV(), y),
        ("lasso", linear_model.Lasso(0.1, tol=1e-14), y),
    ],
)
def test_estimators(load, name, theirs, targets):
    ours, theirs = load(name), clone(theirs).fit(X, targets)
    for model in ours, clone(ours).fit(X, targets):
        assert_allclose(model.predict(SWAPPED), theirs.predict(X))
        assert_allclose(model.score(X, targets), theirs.score(X, targets))


def test_partial_fit_goes_on(load):
    model = load("partial_fit")
    assert_exact(model, X[:SEEN], y[:SEEN], 0.5)
    assert_exact(model.partial_fit(SWAPPED[SEEN:], y[SEEN:]), X, y, 0.5)


#: One for each module that a pickle of version 0 can name first.
FIRST = ["fit", "selection", "summary", "moments", "scaler", "dataset", "partial_fit"]


@pytest.mark.parametrize(
    "file", [*(f"0/{name}" for name in FIRST), *(f"{v}/partial_fit" for v in VERSIONS[1:])]
)
def test_opens_in_a_process_that_has_imported_nothing(file):
    program = (
        "import pickle, sys; repr(pickle.load(sys.stdin.buffer));"
        "print(*{'sklearn', 'jax', 'matplotlib'} & set(sys.modules), end='')"
    )
    stored = (FOLDER / f"{file}.pickle").read_bytes()
    command = [sys.executable, "-c", program]
    imported = subprocess.check_output(command, input=stored, cwd=FOLDER.parent.parent)
    assert imported == (b"sklearn" if "partial_fit" in file else b"")


class Outline(pickle.Unpickler):
    """Opens a pickle with a stand-in for each of our classes, to see only what was stored."""

    def find_class(self, module, name):
        if not module.startswith("normeq_xp"):
            return super().find_class(module, name)
        assert name in {"normeq_xp": nq, "normeq_xp.sklearn": estimators}[module].__all__
        return type(name, (), {"is_ours": True})

    @classmethod
    def of(cls, stored):
        def keys(value):
            value = vars(value) if hasattr(value, "is_ours") else value
            if isinstance(value, dict):
                return {k: v if k == _stored.VERSION_KEY else keys(v) for k, v in value.items()}
            return None

        return keys(cls(io.BytesIO(stored)).load())


@pytest.mark.parametrize("name", EVERY_MAKER)
def test_new_pickles_are_public_and_in_the_current_format(name):
    """A field that is added, dropped or renamed needs a new version."""
    outline = Outline.of(pickle.dumps(EVERY_MAKER[name]()))
    assert outline[_stored.VERSION_KEY] == _stored.VERSION
    stored = Outline.of((FOLDER / str(_stored.VERSION) / f"{name}.pickle").read_bytes())
    for parameter in CHANGING_PARAMETERS if hasattr(EVERY_MAKER[name](), "get_params") else ():
        outline[parameter] = stored[parameter] = None
    assert outline == stored


@pytest.mark.parametrize("name", MAKERS)
def test_opened_pickles_are_stored_publicly(load, name):
    assert Outline.of(pickle.dumps(load(name)))[_stored.VERSION_KEY] == _stored.VERSION


@pytest.mark.parametrize("kind", [nq.SingularError, nq.AccuracyWarning, nq.ConvergenceWarning])
def test_errors_go_by_their_public_names(kind):
    assert b"normeq_xp._" not in pickle.dumps(kind("why"))
    assert pickle.loads(f"cnormeq_xp._errors\n{kind.__name__}\n.".encode()) is kind


@pytest.mark.parametrize("name", MAKERS)
def test_a_newer_version_is_refused(monkeypatch, name):
    with monkeypatch.context() as later:
        later.setattr(_stored, "VERSION", 99)
        stored = pickle.dumps(MAKERS[name]())
    with pytest.raises(pickle.UnpicklingError, match=r"format version 99.*Upgrade normeq_xp"):
        pickle.loads(stored)


def test_copies_keep_the_centre(tmp_path):
    times = 1.7e18 + 1024 * np.arange(12)[:, None]
    target = np.arange(12.0) % 5
    truth = exact.ridge(times, target)
    expected = (exact.rational(times) @ truth.coef + truth.intercept)[:, 0].astype(float)
    times = times.astype(np.int64)
    for made in nq.ols(times, target), estimators.LinearRegression().fit(times, target):
        joblib.dump(made, tmp_path / "made")
        copies = [pickle.loads(pickle.dumps(made, protocol)) for protocol in (0, 2, 5)]
        for again in *copies, copy.copy(made), copy.deepcopy(made), joblib.load(tmp_path / "made"):
            assert_allclose(again.predict(times), expected)
            assert vars(again).keys() == vars(made).keys()
