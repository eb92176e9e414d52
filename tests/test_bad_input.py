"""Bad input gets an error that names the argument and the cause."""

from functools import partial
from types import ModuleType

import numpy as np
import pytest
import scipy.sparse

import normeq_xp as nq

X, y = np.arange(12.0).reshape(4, 3) ** 2, np.arange(4.0)


def with_value(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": y[:3]}, ValueError, r"X has shape \(4, 3\) and y has shape \(3,\)"),
        ({"X": np.stack([X, X])}, ValueError, r"y needs the shape \(2, 4\)"),
        ({"y": np.ones((4, 1, 1))}, ValueError, "y has shape"),
        ({"X": X[:0], "y": y[:0]}, ValueError, "X has no rows"),
        ({"X": X[:, :0]}, ValueError, "X has no columns"),
        ({"y": np.ones((4, 0))}, ValueError, "y has no targets"),
        ({"X": 3.0}, ValueError, "X is a single number"),
        ({"y": None}, TypeError, "y is None"),
        ({"X": [[1, 2], [3], [4], [5]]}, ValueError, "X is not a rectangular array"),
        ({"X": np.ma.masked_equal(X, 4)}, ValueError, "X has masked values"),
        ({"X": X.astype(str)}, TypeError, "X holds text"),
        ({"X": with_value(X.astype(object), (0, 1), "7")}, TypeError, "X column 1 holds text"),
        ({"X": with_value(X.astype(object), (0, 1), None)}, ValueError, "NaN or inf in column 1"),
        ({"y": np.arange(4).astype("datetime64[D]")}, TypeError, "y holds date"),
        ({"X": X + 1j}, TypeError, "X is complex.*lstsq"),
        ({"y": scipy.sparse.csr_array(X)}, TypeError, "y is sparse"),
        ({"weights": np.ones(3)}, ValueError, r"weights has shape \(3,\)"),
        ({"alpha": -1}, ValueError, "alpha is negative"),
        ({"alpha": np.nan}, ValueError, "alpha is negative, NaN or inf"),
        ({"alpha": [1, 2]}, ValueError, r"alpha has shape \(2,\)"),
        ({"method": "newton"}, ValueError, "method must be one of 'auto', .*, not 'newton'"),
        ({"degree": 0}, ValueError, "degree must be at least 1"),
        ({"degree": 2.5}, TypeError, "degree must be an integer"),
        ({"X": X * 1e200, "degree": 2}, ValueError, "overflow"),
        ({"X": X * 1e-200, "y": y * 1e200, "alpha": 0}, ValueError, "overflow"),
    ],
)
def test_message(arguments, error, message):
    with pytest.raises(error, match=message):
        nq.ridge(**{"X": X, "y": y, "alpha": 1.0} | arguments)


@pytest.mark.eager
@pytest.mark.parametrize("rows", [4, 2], ids=["tall", "wide"])
@pytest.mark.parametrize("method", ["auto", "qr", "svd"])
def test_bad_values_are_found(library, rows, method):
    def assert_refused(message, **arguments):
        arguments = {"X": X, "y": y, "weights": np.ones(4)} | arguments
        with pytest.raises(ValueError, match=message):
            library.run(nq.ols, **{name: a[:rows] for name, a in arguments.items()}, method=method)

    for value in np.nan, np.inf, -np.inf:
        assert_refused("X has NaN or inf in column 2", X=with_value(X, (1, 2), value))
        assert_refused("y has NaN or inf", y=with_value(y, 0, value))
        assert_refused("weights has NaN or inf", weights=with_value(y, 0, value))
    assert_refused("weights has negative", weights=np.array([5.0, -1, 1, 1]))
    assert_refused("weights are all zero", weights=np.zeros(4))


def test_an_expansion_that_cannot_fit_is_refused_at_once(boston):
    for expand in nq.polynomial_features, lambda X, degree: nq.ols(X, boston.y, degree=degree):
        with pytest.raises(ValueError, match=r"36,576,848,167 columns, and the limit is 1,000,000"):
            expand(boston.X, 30)
    with pytest.raises(ValueError, match=r"27,131 columns.*the limit is 1,000,000,000"):
        nq.ols(np.zeros((100_000, 13)), np.zeros(100_000), degree=6)


def test_none_is_named_wherever_it_is_given():
    fit = nq.ols(X, y)
    for call in fit.predict, *(partial(f, X) for f in (fit.score, nq.mse, nq.lstsq)):
        with pytest.raises(TypeError, match="is None"):
            call(None)


def test_two_devices():
    xp = pytest.importorskip("array_api_strict")
    with pytest.raises(ValueError, match=r"X is on device .*device1.* and y on device .*CPU"):
        nq.ols(xp.asarray(X, device=xp.Device("device1")), xp.asarray(y))


def test_two_jax_devices():
    jax = pytest.importorskip("jax")
    with pytest.raises(ValueError, match=r"X is on device .* and y on device"):
        nq.ols(*map(jax.device_put, (X, y), jax.devices("cpu")))


def test_two_libraries():
    xp, jnp = pytest.importorskip("array_api_strict"), pytest.importorskip("jax.numpy")
    with pytest.raises(TypeError, match="X is an array of jax and y of array_api_strict"):
        nq.ols(jnp.asarray(X), xp.asarray(y))


def test_sparse_tensor():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="X is sparse"):
        nq.ols(torch.eye(4).to_sparse(), y)


def test_an_old_array_api_is_refused():
    class OldArray:
        shape = (3,)

        def __array_namespace__(self, api_version=None):
            old = ModuleType("oldlib")
            old.__array_api_version__ = "2023.12"
            return old

    with pytest.raises(TypeError, match=r"oldlib follows version 2023\.12 .* needs 2024\.12"):
        nq.ols(OldArray(), OldArray())


def test_a_call_like_a_good_one_is_still_checked():
    X, y = np.eye(3)[:, :2], np.arange(3.0)
    assert nq.ridge(X, y, 1.0).ok
    with pytest.raises(ValueError, match="alpha is negative"):
        nq.ridge(X, y, -1.0)
    with pytest.raises(TypeError, match="intercept must be True or False"):
        nq.ridge(X, y, 1.0, intercept=1)
    with pytest.raises(ValueError, match="masked"):
        nq.ridge(np.ma.masked_equal(X, 1), y, 1.0)
    assert nq.ridge(np.float32(X), np.float32(y), 1.0).coef.dtype == np.float32
