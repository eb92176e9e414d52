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
SMALLEST_IMPLICIT = 192

#: So many rows of a triangle keep a general product at its full speed.
PANEL = 128


class ImplicitInverse(NDArrayOperatorsMixin):
    """Stands for `inv(root)`, or for its transpose. `root` is upper, float64 and `(1, n, n)`."""

    def __init__(self, root: Array, upper: "ImplicitInverse | None" = None) -> None:
        """Given the `upper` one, this is its transpose, and they share what is formed."""
        self.root, self._upper, self.transposed = root, upper, upper is not None
        self.shape, self.ndim, self.dtype = root.shape, root.ndim, root.dtype

    @property
    def mT(self) -> "ImplicitInverse":
        return self._upper or ImplicitInverse(self.root, self)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc is np.matmul and not options:
            a, b = operands
            if a is self and _is_one_matrix(b):
                return self._times(b)
            if b is self and _is_one_matrix(a):
                return self.mT._times(a.mT).mT
        formed = (a._formed if isinstance(a, ImplicitInverse) else a for a in operands)
        return getattr(ufunc, method)(*formed, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._formed, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Array:
        return self._formed[index]

    def _times(self, b: Array) -> Array:
        if b.shape[-1] > b.shape[-2]:
            return self._by_panels(b)
        lower, rows = self.root[0].T, b.reshape(b.shape[-2:]).T  # in LAPACK's order
        if len(rows) == 1:
            return blas.dtrsv(lower, rows[0], lower=1, trans=not self.transposed)[None, :, None]
        with scipy_threads(lower.size * len(rows) / 2):
            return blas.dtrsm(1.0, lower, rows, side=1, lower=1, trans_a=self.transposed).T[None]

    def _by_panels(self, b: Array) -> Array:
        """Many vectors repay the inverse, whose products NumPy threads. Its zeros are skipped."""
        product = np.empty((1, *b.shape[-2:]))
        for start in range(0, self.shape[-1], PANEL):
            rows = slice(start, start + PANEL)
            used = slice(rows.stop) if self.transposed else slice(start, None)
            np.matmul(self._formed[:, rows, used], b[..., used, :], out=product[:, rows])
        return product

    @cached_property
    def _formed(self) -> Array:
        if self._upper:
            return self._upper._formed.mT
        with scipy_threads(self.shape[-1] ** 3 / 6):
            lower, failed = lapack.dtrtri(self.root[0].T, lower=1)
        return (lower * np.nan if failed else lower).T[None]


def _is_one_matrix(a: Any) -> bool:
    return type(a) is np.ndarray and a.ndim > 1 and a.shape[:-2] in ((), (1,))
