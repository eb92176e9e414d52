"""SciPy's sparse tables. A kernel sees their rows as dense blocks, and all else is NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf

from .numpy_backend import NumPyBackend
from .numpy_namespace import NAMESPACE
from .sparse_table import SparseTable
from .tree import Array, Result, Tree, map_arrays

#: 64 MB: no dense block is larger, however wide the table, unless it is a single row.
LARGEST_BLOCK = 2**23


class SparseBackend(NumPyBackend):
    name = "scipy.sparse"
    gains_from_float32 = False

    def block_rows(self, rows: Any, width: int, longest: int | None) -> int:
        return min(super().block_rows(rows, width, longest), max(LARGEST_BLOCK // width, 1))

    def fold_rows(
        self,
        kernel: Callable[[Tree], Result],
        merge: Callable[[Result, Result], Result],
        rows: Tree,
        width: int,
        longest: int | None = None,
    ) -> Result:
        return super().fold_rows(lambda run: kernel(_dense(run)), merge, rows, width, longest)

    def map_rows(self, kernel: Callable[[Tree], Result], rows: Tree, width: int) -> Result:
        return super().map_rows(lambda run: kernel(_dense(run)), rows, width)

    def present_rows(self, rows: Tree, marks: Array, most: int) -> Tree:
        places = np.flatnonzero(marks)
        return map_arrays(lambda a: a[:, places if places.size else [0], :], rows)

    def pivoted_cholesky(self, a: Array) -> tuple[Array, Array]:
        """`L` with `L Lᵀ = a` and as few columns as rounding allows; and its triangular rows."""
        lower, order, rank, _ = dpstrf(a[0].T, lower=True)
        return np.tril(lower[:, :rank])[None, np.argsort(order)], order[:rank] - 1


def _dense(rows: Tree) -> Tree:
    return map_arrays(lambda a: a.dense() if isinstance(a, SparseTable) else a, rows)


BACKEND = SparseBackend(NAMESPACE)
