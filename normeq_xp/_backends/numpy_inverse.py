"""The inverse of a large triangle, which is formed only if more than its products is asked for.

Forming it costs as much as the Cholesky factor did, and its products cost twice a substitution.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.linalg import blas, lapack

from .threads import scipy_threads
from .tree import Array

#: Under this size, forming the inverse costs less than estimating its norms.
SMALLEST_IMPLICIT = 256


class ImplicitInverse(NDArrayOperatorsMixin):
    """Stands for `inv(root)`, or for its transpose. `root` is upper, float64 and `(1, n, n)`."""

    def __init__(self, root: Array, transposed: bool = False) -> None:
        self.root, self.transposed = root, transposed
        self.shape, self.ndim, self.dtype = root.shape, root.ndim, root.dtype

    @property
    def mT(self) -> "ImplicitInverse":
        return ImplicitInverse(self.root, not self.transposed)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc is np.matmul and not options:
            a, b = operands
            if a is self and _is_thin(b):
                return self._times(b)
            if b is self and np.ndim(a) > 1 and _is_thin(a.mT):
                return self.mT._times(a.mT).mT
        formed = (a._formed if isinstance(a, ImplicitInverse) else a for a in operands)
        return getattr(ufunc, method)(*formed, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._formed, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Array:
        return self._formed[index]

    def _times(self, b: Array) -> Array:
        lower, rows = self.root[0].T, b.reshape(b.shape[-2:]).T  # in LAPACK's order
        if len(rows) == 1:
            return blas.dtrsv(lower, rows[0], lower=1, trans=not self.transposed)[None, :, None]
        with scipy_threads(lower.size * len(rows) / 2):
            return blas.dtrsm(1.0, lower, rows, side=1, lower=1, trans_a=self.transposed).T[None]

    @cached_property
    def _formed(self) -> Array:
        with scipy_threads(self.shape[-1] ** 3 / 6):
            lower, failed = lapack.dtrtri(self.root[0].T, lower=1)
        lower = lower * np.nan if failed else lower
        return (lower if self.transposed else lower.T)[None]


def _is_thin(a: Any) -> bool:
    """For more vectors than rows, the inverse and a general product beat substitution."""
    is_one_matrix = type(a) is np.ndarray and a.ndim > 1 and a.shape[:-2] in ((), (1,))
    return bool(is_one_matrix and a.shape[-1] <= a.shape[-2])
