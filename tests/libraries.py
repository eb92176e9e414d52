"""The array libraries that tests run on, behind one small interface."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial

import array_api_compat
import numpy as np
import pytest


@dataclass(frozen=True)
class Library:
    name: str
    convert: Callable
    has_float64: bool = True
    jit: bool = False
    settings: Callable[[], AbstractContextManager] = nullcontext
    #: An export holds every rung, as a program for a GPU does. Other programs leave some to NumPy.
    exports: bool = False

    def asarray(self, values):
        """NumPy values in this library. Without float64, that becomes float32."""
        values = np.array(values)
        if values.dtype == np.float64 and not self.has_float64:
            values = values.astype(np.float32)
        return self.convert(values)

    def run(self, function, *args, **kwargs):
        """Call `function` with its NumPy arguments converted, under jit if this library says so."""
        named = dict(enumerate(args)) | kwargs
        arrays = {key: self.asarray(a) for key, a in named.items() if isinstance(a, np.ndarray)}
        if self.jit:
            # Floats are traced too, so that tests which differ only in them share a compilation.
            arrays |= {key: a for key, a in named.items() if key in _TRACED and type(a) is float}
        constants = tuple((key, a) for key, a in named.items() if key not in arrays)
        call = _exported if self.exports else _jitted if self.jit else _bound
        return call(function, constants, tuple(arrays))(*arrays.values())


_TRACED = {"alpha"}


def _bound(function, constants, keys):
    def call(*arrays):
        named = dict(constants) | dict(zip(keys, arrays, strict=True))
        places = sorted(key for key in named if isinstance(key, int))
        args = [named.pop(place) for place in places]
        return function(*args, **named)

    return call


@cache
def _jitted(function, constants, keys):
    import jax

    return jax.jit(_bound(function, constants, keys))


@cache
def _exported(function, constants, keys):
    import jax

    export = jax.export.export(_jitted(function, constants, keys))
    return jax.jit(lambda *arrays: export(*arrays).call(*arrays))


def to_numpy(array):
    """An array of any library and device, on the host."""
    if array_api_compat.is_cupy_array(array):
        return array.get()
    if array_api_compat.is_torch_array(array):
        return array.detach().cpu().numpy()
    if type(array).__module__.startswith("array_api_strict"):
        import array_api_strict

        array = array.to_device(array_api_strict.Device("CPU_DEVICE"))
    return np.asarray(array)


def polars_frame(*args, **kwargs):
    """For the files whose other tests must run without Polars."""
    return pytest.importorskip("polars").DataFrame(*args, **kwargs)


def _strict(name, device):
    xp = pytest.importorskip("array_api_strict")
    convert = partial(xp.asarray, device=xp.Device(device))
    return Library(name, convert, has_float64=device != "no_float64")


def _torch(name, device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return Library(name, partial(torch.asarray, device=device))


def _jax(name, platform, *, jit, x64=True, exports=False):
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        pytest.skip("JAX sees no GPU")
    convert = partial(jax.device_put, device=device)
    return Library(name, convert, x64, jit, partial(jax.enable_x64, x64), exports)


def _cupy(name):
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("CuPy sees no GPU")
    # With several, a device that is not the current one shows any call that forgets to enter it.
    device = cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1)

    def convert(values):
        with device:
            return cupy.asarray(values)

    return Library(name, convert)


def _read_only(values):
    values.flags.writeable = False  # proves that the caller's data is never changed
    return values


LOADERS = {
    "numpy": partial(Library, convert=_read_only),
    "strict": partial(_strict, device="device1"),
    "strict-float32": partial(_strict, device="no_float64"),
    "torch": partial(_torch, device="cpu"),
    "jax": partial(_jax, platform="cpu", jit=False),
    "jax-jit": partial(_jax, platform="cpu", jit=True),
    "jax-float32": partial(_jax, platform="cpu", jit=True, x64=False),
    "jax-export": partial(_jax, platform="cpu", jit=True, exports=True),
    "jax-export-float32": partial(_jax, platform="cpu", jit=True, x64=False, exports=True),
    "cupy-cuda": _cupy,
    "torch-cuda": partial(_torch, device="cuda"),
    "jax-cuda": partial(_jax, platform="cuda", jit=True),
}


def load(name):
    """The library called `name`. Skips the test if it, or its device, is missing."""
    return LOADERS[name](name)
