"""CuPy: large blocks, cuBLAS's symmetric product, and no waiting for the device in a factor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from math import nan, prod
from typing import Any

import cupy
import cupyx
import numpy as np
from array_api_compat import cupy as xp

from .portable import Backend
from .portable.arrays import LARGEST_KEPT, MOST_KEPT
from .tree import Array, map_arrays

#: A true Cholesky factor rebuilds the diagonal to within `size` eps; a failed one misses by far.
REBUILT_DIAGONAL_TOLERANCE = 1e-3

#: Under this many multiplications, launching the kernels that fill in a symmetric product costs
#: more than the half of it that they save.
LEAST_SYMMETRIC_WORK = 10**8

#: The batched QR is built for small matrices.
WIDEST_BATCHED_QR = 64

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

    def pointwise(self, formula: Callable[..., Any], *operands: Array | float) -> Any:
        return _fused(formula)(*operands)

    def times(self, a: Array, b: Array) -> Array:
        # A batched product first copies any operand that is transposed.
        return (a[0] @ b[0])[None] if a.shape[:-2] == b.shape[:-2] == (1,) else a @ b

    def cross(self, a: Array, b: Array) -> Array:
        return self.times(a.mT, b)

    def column_products(self, a: Array, b: Array) -> Array:
        return _sum_of_products(a, b, axis=-2, keepdims=True)

    def gram(self, a: Array) -> Array:
        if a.shape[0] > 1 or a.size * a.shape[-1] < LEAST_SYMMETRIC_WORK:
            return self.cross(a, a)
        from cupy.cublas import syrk  # needs the CUDA libraries, which `import cupy` does not

        # syrk is right, and copies nothing, only for an operand in Fortran order.
        block = a[0]
        if block.flags.f_contiguous:
            upper = syrk("T", block)
        else:
            upper = syrk("N", cupy.ascontiguousarray(block).T)
        return (upper + cupy.triu(upper, 1).T)[None]

    def cholesky(self, a: Array) -> Array:
        # A failed factor is silent and undefined, so see whether it rebuilds the diagonal.
        upper = _unbatched_if_single(cupy.linalg.cholesky, a).mT
        pivots, wanted = (b.diagonal(axis1=1, axis2=2)[:, None, :] for b in (upper, a))
        return _nan_if_failed(upper, pivots, self.column_squares(upper), wanted, nan)

    def invert_upper(self, r: Array) -> Array:
        from cupyx.scipy.linalg import solve_triangular

        identity = cupy.broadcast_to(self.eye(r.shape[-1], r), r.shape)  # CuPy will not broadcast
        return _unbatched_if_single(solve_triangular, r, identity)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        return tuple(_unbatched_if_single(cupy.linalg.eigh, a))

    def qr_upper(self, a: Array) -> Array:
        if len(a) == 1 or a.shape[-1] > WIDEST_BATCHED_QR:
            return self.map(lambda block: cupy.linalg.qr(block, mode="r"), a)
        return cupy.linalg.qr(a, mode="r")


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
