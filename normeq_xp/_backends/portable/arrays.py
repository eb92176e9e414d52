"""Making arrays, and moving their values to the host."""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from ..tree import Array

#: Constants of up to this many elements may be kept for the next call, and this many of them.
LARGEST_KEPT = 2**12
MOST_KEPT = 64


class Arrays:
    def __init__(self, xp: Any) -> None:
        self.xp = xp

    @property
    def name(self) -> str:
        return str(self.xp.__name__).removeprefix("array_api_compat.").partition(".")[0]

    def device(self, array: Array) -> Any:
        """Where arrays that will meet `array` are made. None leaves that to the library."""
        return array_api_compat.device(array)

    def location(self, array: Array) -> Any:
        """What must be equal for two arrays to meet. None for an array that can meet any."""
        return self.device(array)

    def widest_float(self, like: Array) -> Any:
        info = self.xp.__array_namespace_info__()
        floats = info.dtypes(device=self.device(like), kind="real floating")
        return floats.get("float64", floats["float32"])

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Host values on the device of `like`."""
        return self.xp.asarray(values, dtype=dtype, device=self.device(like))

    def full(self, shape: tuple[int, ...], value: float, like: Array) -> Array:
        """A constant, which may be shared, and so is never written to. So is `eye`."""
        return self.xp.full(shape, value, dtype=like.dtype, device=self.device(like))

    def eye(self, size: int, like: Array) -> Array:
        return self.xp.eye(size, dtype=like.dtype, device=self.device(like))

    def arange(self, size: int, like: Array) -> Array:
        """0 to `size - 1` in the float type of `like`."""
        return self.xp.arange(size, dtype=like.dtype, device=self.device(like))

    def is_traced(self, array: Array) -> bool:
        """Whether the values of `array` are unknown until a compiled program runs."""
        return False

    def stop_gradient(self, array: Array) -> Array:
        """The values of `array`, as constants."""
        return array

    def to_host(self, array: Array) -> Array:
        """The values of `array` in NumPy, for printing and plotting. They may be shared."""
        return np.from_dlpack(self.stop_gradient(array), device="cpu")

    def run_on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """`on_host`, for arrays without derivatives."""
        values = np.asarray(function(*map(self.to_host, arrays)))
        return self.asarray(values, arrays[-1], arrays[-1].dtype)
