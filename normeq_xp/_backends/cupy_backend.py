"""CuPy: large blocks, few launches, and no waiting for the device in a factor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from math import nan, prod
from typing import Any

import cupy
import cupyx
import numpy as np

from .cupy_namespace import LEAST_STAGED, xp
from .portable import Backend
from .portable.arrays import LARGEST_KEPT, MOST_KEPT
from .tree import Array, map_arrays

#: A true Cholesky factor rebuilds the diagonal to within `size` eps; a failed one misses by far.
REBUILT_DIAGONAL_TOLERANCE = 1e-3

_sum_of_products = cupy.ReductionKernel("T x, T y", "T s", "x * y", "a + b", "s = a", "0", "dot")
_nan_if_failed = cupy.ElementwiseKernel(
    "T entry, T pivot, T rebuilt, T wanted, T failed",
    "T checked",
    f"checked = pivot > 0 && abs(rebuilt - wanted) <= {REBUILT_DIAGONAL_TOLERANCE} * wanted"
    " ? entry : failed",
    "nan_if_failed",
)


class CuPyBackend(Backend):
    @contextmanager
    def scope(self, like: Array) -> Iterator[None]:
        # New arrays go to the current device whatever `device=` says, and each of cuSOLVER's
        # own checks would wait for the device.
        with like.device, cupyx.errstate(linalg="ignore"):
            yield

    def full(self, shape: tuple[int, ...], value: float, like: Array) -> Array:
        if prod(shape) > LARGEST_KEPT:
            return super().full(shape, value, like)
        return _kept(like.device.id, np.full, shape, value, dtype=like.dtype)

    def eye(self, size: int, like: Array) -> Array:
        if size * size > LARGEST_KEPT:
            return super().eye(size, like)
        return _kept(like.device.id, np.eye, size, dtype=like.dtype)

    def to_host(self, array: Array) -> Array:
        return array.get()

    def has_batched_qr(self, like: Array) -> bool:
        return False

    def cut(self, a: Array, unit: Array, *lifts: float) -> Sequence[Array]:
        return tuple(self.pointwise(_cut, a, unit, *lifts))

    def pointwise(self, formula: Callable[..., Any], *operands: Array | float) -> Any:
        # In a fused kernel, arithmetic between two Python floats would be in half precision.
        dtypes = (a.dtype for a in operands if isinstance(a, cupy.ndarray) and a.dtype.kind == "f")
        number = next(dtypes, np.dtype(float)).type
        return _fused(formula)(*(number(a) if isinstance(a, float) else a for a in operands))

    def product(self, a: Array, b: Array) -> Array:
        if a.shape[:-2] == b.shape[:-2] == (1,):
            return (a[0] @ b[0])[None]
        # A batched product copies any operand that is transposed, so let that be the smaller.
        return a @ b if max(a, b, key=cupy.size).flags.c_contiguous else (b.mT @ a.mT).mT

    # cuBLAS's symmetric product is no gain for `gram`: on an H100 it takes three times as long.
    times = product

    def column_products(self, a: Array, b: Array) -> Array:
        if max(a.size, b.size) >= LEAST_STAGED:
            return super().column_products(a, b)
        return _sum_of_products(a, b, axis=-2, keepdims=True)

    def sum_by_group(self, a: Array, codes: Array, count: int) -> Array:
        sums = cupy.zeros((len(a), count, a.shape[2]), a.dtype)
        cupy.add.at(sums, (slice(None), codes), a)
        return sums

    def cholesky(self, a: Array) -> Array:
        # A failed factor is silent and undefined, so see whether it rebuilds the diagonal.
        upper = _unbatched_if_single(cupy.linalg.cholesky, a).mT
        pivots, wanted = (b.diagonal(axis1=1, axis2=2)[:, None, :] for b in (upper, a))
        return _nan_if_failed(upper, pivots, self.column_squares(upper), wanted, nan)

    def solve_upper(self, r: Array, b: Array) -> Array:
        # This needs the CUDA libraries, which `import cupy` does not.
        from cupyx.scipy.linalg import solve_triangular

        b = cupy.broadcast_to(b, (*r.shape[:-1], b.shape[-1]))
        return _unbatched_if_single(solve_triangular, r, b)

    def invert_upper(self, r: Array) -> Array:
        return self.solve_upper(r, self.eye(r.shape[-1], r))

    def eigh(self, a: Array) -> tuple[Array, Array]:
        return tuple(_unbatched_if_single(cupy.linalg.eigh, a))

    def qr_upper(self, a: Array) -> Array:
        return _unbatched_if_single(partial(cupy.linalg.qr, mode="r"), a)


def _cut(_: Any, a: Array, unit: Array, *lifts: float) -> tuple[Array, ...]:
    parts = []
    for lift in lifts:
        parts += [piece := (a + unit * lift) - unit * lift, a := a - piece]
    return tuple(parts)


@cache
def _fused(formula: Callable[..., Any]) -> Callable[..., Any]:
    return cupy.fuse(kernel_name=formula.__name__)(partial(formula, cupy))  # type: ignore[no-any-return]


@lru_cache(MOST_KEPT)
def _kept(device: int, make: Callable[..., Array], *arguments: Any, dtype: Any) -> Array:
    with cupy.cuda.Device(device):  # blocking, so that any stream may read it
        return cupy.asarray(make(*arguments, dtype=dtype), blocking=True)


def _unbatched_if_single(routine: Callable[..., Array], *arrays: Array) -> Array:
    """The batched CUDA routines are built for many small matrices, and slow on one large one."""
    if arrays[0].shape[0] == 1:
        return map_arrays(lambda a: a[None], routine(*(a[0] for a in arrays)))
    return routine(*arrays)


BACKEND = CuPyBackend(xp)
