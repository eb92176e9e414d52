"""CuPy: large blocks, cuBLAS's symmetric product, and no waiting for the device in a factor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cupy
import cupyx
from array_api_compat import cupy as xp

from .portable import Backend
from .tree import Array, map_arrays

#: A true Cholesky factor rebuilds the diagonal to within `size` eps; a failed one misses by far.
REBUILT_DIAGONAL_TOLERANCE = 1e-3

#: The batched QR is built for small matrices.
WIDEST_BATCHED_QR = 64


class CuPyBackend(Backend):
    @contextmanager
    def scope(self, like: Array) -> Iterator[None]:
        # New arrays go to the current device whatever `device=` says, and each of cuSOLVER's
        # own checks would wait for the device.
        with like.device, cupyx.errstate(linalg="ignore"):
            yield

    def gram(self, a: Array) -> Array:
        if a.shape[0] > 1:
            return a.mT @ a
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
        lower = _unbatched_if_single(cupy.linalg.cholesky, a)
        wanted = cupy.diagonal(a, axis1=1, axis2=2)
        rebuilt = abs((lower * lower).sum(axis=2) - wanted) <= REBUILT_DIAGONAL_TOLERANCE * wanted
        positive = cupy.diagonal(lower, axis1=1, axis2=2) > 0
        return cupy.where((rebuilt & positive).all(axis=1)[:, None, None], lower.mT, cupy.nan)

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


def _unbatched_if_single(routine: Callable[..., Array], *arrays: Array) -> Array:
    """The batched CUDA routines are built for many small matrices, and slow on one large one."""
    if arrays[0].shape[0] == 1:
        return map_arrays(lambda a: a[None], routine(*(a[0] for a in arrays)))
    return routine(*arrays)


BACKEND = CuPyBackend(xp)
