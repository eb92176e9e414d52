"""`polynomial_features`, `Scaler` and the metrics beside scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics, preprocessing

import normeq_xp as nq

from .libraries import to_numpy

pytestmark = pytest.mark.quick_jax


@pytest.mark.parametrize(("degree", "interaction_only"), [(1, False), (3, False), (6, True)])
def test_polynomial_features(library, boston, degree, interaction_only):
    X = boston.X[:7, 4:8]
    peer = preprocessing.PolynomialFeatures(
        degree, interaction_only=interaction_only, include_bias=False
    )
    found = library.run(
        nq.polynomial_features, np.stack([X, -X]), degree, interaction_only=interaction_only
    )
    assert_allclose(to_numpy(found), [peer.fit_transform(X), peer.transform(-X)], rtol=1e-14)


def test_terms_name_the_expanded_columns(boston):
    peer = preprocessing.PolynomialFeatures(3, include_bias=False).fit(boston.X[:, :3])
    names = tuple(name.replace(" ", "*") for name in peer.get_feature_names_out())
    assert nq.ols(boston.X[:, :3], boston.y, degree=3).terms == names


@pytest.mark.parametrize("robust", [False, True])
def test_scaler(library, boston, robust):
    train, test = boston.X[:402], boston.X[402:]
    peer = (preprocessing.RobustScaler if robust else preprocessing.StandardScaler)().fit(train)
    scaler = library.run(nq.Scaler.of, train, robust=robust)
    scaled = scaler.transform(library.asarray(test))
    assert_allclose(to_numpy(scaled), peer.transform(test), atol=1e-12)
    assert_allclose(to_numpy(scaler.inverse_transform(scaled)), test, atol=1e-12)


def test_scaler_keeps_flat_input_flat_and_survives_extreme_units():
    for unit in 1e-300, 1, 1e300:
        column = np.array([1, 3]) * unit
        assert_allclose(nq.Scaler.of(column).transform(column), [-1.0, 1.0], strict=True)


@pytest.mark.parametrize("package", ["pandas", "polars"])
def test_frames_can_keep_their_names(package):
    columns = {"a": [1.0, 3.0], "b": [4.0, 0.0]}
    make = pytest.importorskip(package).DataFrame
    frame = make(columns, index=[7, 5]) if package == "pandas" else make(columns)
    scaler = nq.Scaler.of(frame)
    scaled = scaler.transform(frame[["b", "a"]], as_frame=True)
    assert scaled["b"].to_list() == [1, -1]
    assert scaler.inverse_transform(scaled, as_frame=True).equals(frame)
    for only, names in (False, "a b a^2 a*b b^2"), (True, "a b a*b"):
        terms = nq.polynomial_features(frame, 2, interaction_only=only, as_frame=True)
        assert (list(terms.columns), terms["a*b"].to_list()) == (names.split(), [4, 0])
    with pytest.raises(TypeError, match="needs X to be a data frame"):
        scaler.transform([[1, 2]], as_frame=True)


def test_scaler_of_many_blocks():
    i = np.arange(200_000)
    scaler = nq.Scaler.of(np.column_stack([1.7e9 + i % 2, np.full(len(i), 0.1), 1e300 * (i % 2)]))
    assert scaler.center.tolist() == [1.7e9 + 0.5, 0.1, pytest.approx(5e299, 1e-14)]
    assert_allclose(scaler.scale, [0.5, 1, 5e299], 1e-13)


@pytest.mark.parametrize("order", ["C", "F"])
def test_scaler_transforms_many_blocks(order):
    X = np.asarray(np.random.default_rng(0).normal(5, 2, (100_003, 3)), order=order)
    scaler, expected = nq.Scaler.of(X), preprocessing.StandardScaler().fit_transform(X)
    assert_allclose(scaler.transform(X), expected, atol=1e-12)
    assert_allclose(scaler.inverse_transform(expected), X, atol=1e-12)


def test_scaler_names_a_bad_column():
    with pytest.raises(ValueError, match="X has NaN or inf in column 1"):
        nq.Scaler.of([[0, 1], [1, np.nan]])


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (nq.mse, metrics.mean_squared_error),
        (nq.rmse, metrics.root_mean_squared_error),
        (nq.mae, metrics.mean_absolute_error),
        (nq.r2, metrics.r2_score),
    ],
)
def test_metrics(library, ours, peer):
    rng = np.random.default_rng(0)
    y, predicted, weights = rng.normal(size=(2, 9, 3)), rng.normal(size=(2, 9, 3)), np.arange(9.0)
    y[0, :, 1:], predicted[0, :, 1] = 0.5, 0.5  # constant targets, one met and one missed
    expected = [peer(*pair, sample_weight=weights) for pair in zip(y, predicted, strict=True)]
    assert_allclose(to_numpy(library.run(ours, y, predicted, weights=weights)), expected)
    assert_allclose(ours(y[1, :, 0], predicted[1, :, :1]), peer(y[1, :, 0], predicted[1, :, 0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_pred": [1, 2]}, r"y_true has shape \(3,\) and y_pred has shape \(2,\)"),
        ({"weights": [1, -1, 1]}, "weights is negative"),
        ({"weights": [0, 0, 0]}, "weights are all zero"),
    ],
)
def test_metrics_refuse_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        nq.mse(**{"y_true": [1, 2, 3], "y_pred": [1, 2, 4]} | arguments)
