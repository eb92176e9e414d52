"""A SciPy sparse matrix, with the shapes of the solvers' arrays and the sums that they need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from math import prod
from operator import add
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from .numpy_backend import BLOCK_ELEMENTS
from .portable.rows import ENOUGH_ROWS
from .threads import blas_threads_borrowed, fold_on_threads
from .tree import Array

#: A table of up to this many numbers is a single block, and so is read as a dense one.
LARGEST_DENSE = BLOCK_ELEMENTS

#: SciPy adds terms one by one, so rounding errors drift. Summing runs first keeps them near an eps.
RUN = 128

#: BLAS multiplies a row that stores this share of its entries faster as a dense one.
CROWDED = 0.1

#: A thread repays its start if it has this many entries to multiply.
LEAST_PART = 600_000

#: Each part of a product has a result as long as the whole, so there are no more than this many.
MOST_PARTS = 8

#: The products of this many pairs of entries stay in cache.
PAIRS_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class SparseTable:
    """Stands where an array `(m, p)` or `(1, m, p)` would. It may share the caller's memory.

    Rows are `(1, 1, p)` and columns `(1, m, 1)`, as they would be beside a dense table.
    """

    matrix: Any  #: CSR of float64, with sorted indices and no entry repeated
    shape: tuple[int, ...]
    dtype: Any  #: float32 if the caller's entries were, and otherwise float64

    @staticmethod
    def of(given: Any) -> tuple[Array, "SparseTable | None"]:
        """From any format, which is left as it is; and what floats lack of its long integers."""
        if given.ndim > 2:
            raise ValueError(f"X is sparse and has shape {given.shape}, but a batch must be dense.")
        if given.dtype.kind == "c":
            raise TypeError(
                "X is sparse and complex. Only lstsq solves complex problems, if dense."
            )
        if given.format in ("csr", "csc"):  # SciPy's loops trust the indices
            getattr(sparse, f"{given.format}_array")(given).check_format(full_check=True)
        if given.ndim == 1 or prod(given.shape) <= LARGEST_DENSE:
            return given.toarray(), None
        matrix = sparse.csr_array(given)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        entries, dtype = matrix.data, np.float32 if matrix.dtype == np.float32 else np.float64
        table = SparseTable(matrix, matrix.shape, np.dtype(dtype))
        floats = entries.astype(np.float64, copy=False)
        if entries.dtype.kind not in "iu" or not (long := abs(floats) >= 2**53).any():
            return table.with_entries(floats), None
        low = np.where(long, entries % 2**11, 0)
        return table.with_entries((entries - low) * 1.0), table.with_entries(low * 1.0)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def entries(self) -> Array:
        return self.matrix.data

    def with_entries(self, entries: Array) -> "SparseTable":
        return replace(self, matrix=_like(self.matrix, entries))

    def reshape(self, shape: tuple[int, ...]) -> "SparseTable":
        return replace(self, shape=shape)

    def __getitem__(self, key: tuple[Any, ...]) -> "SparseTable":
        """Some rows or some columns, as `table[:, rows, :]` or `table[..., columns]`."""
        part = self.matrix[:, key[1]] if key[0] is ... else self.matrix[key[1]]
        return SparseTable(part, (1, *part.shape), self.dtype)

    def __array_namespace__(self) -> Any:
        return np

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"X is sparse, and this call would make all {self.size:,} of its numbers dense. "
            "Pass X.toarray() if that fits in memory."
        )

    def dense(self) -> Array:
        return self.matrix.toarray().reshape(self.shape)

    def __add__(self, other: "SparseTable") -> "SparseTable":
        return replace(self, matrix=self.matrix + other.matrix)

    def __sub__(self, row: Array) -> "SparseTable":
        """This fills in the columns in which `row` is not zero."""
        (columns,), rows = np.nonzero(row.ravel()), self.matrix.shape[0]
        if not columns.size:
            return self
        index = np.int32 if max(rows * columns.size, row.size) < 2**31 else np.int64  # the faster
        parts = np.tile(row.ravel()[columns], rows), np.tile(columns.astype(index), rows)
        starts = np.arange(rows + 1, dtype=index) * columns.size
        filled = sparse.csr_array((*parts, starts), self.matrix.shape)
        return replace(self, matrix=self.matrix - filled)

    def __matmul__(self, vectors: Array) -> Array:
        return _product(self.matrix, vectors)

    @cached_property
    def mT(self) -> "SparseTable":
        """A view, for products alone."""
        return SparseTable(self.matrix.T, (1, *self.matrix.shape[::-1]), self.dtype)

    @cached_property
    def transposed(self) -> "SparseTable":
        return replace(self.mT, matrix=self.matrix.T.tocsr())

    @cached_property
    def counts(self) -> Array:
        """Of the entries that each column stores, as a row."""
        marks = self if self._are_ones else self.with_entries(np.ones_like(self.entries))
        return (marks.matrix.T @ np.ones(self.shape[-2]))[None, None]

    @cached_property
    def largest_whole(self) -> float:
        """The largest size of an entry; infinite unless all are whole numbers."""
        if self._are_ones:
            return 1.0
        if (np.rint(self.entries) != self.entries).any():
            return np.inf
        return float(max(self.entries.max(initial=1), -self.entries.min(initial=0)))

    def scaled(self, column: Array | None, row: Array | None = None) -> "SparseTable":
        """Times a column and a row."""
        entries = self.entries
        if column is not None:
            entries = entries * np.repeat(column.ravel(), np.diff(self.matrix.indptr))
        if row is not None:
            entries = row.ravel()[self.matrix.indices] * entries
        return self if entries is self.entries else self.with_entries(entries)

    def column_ends(self) -> tuple[Array, Array]:
        """The largest and the least entry of each column, as rows."""
        if self._are_ones:
            return np.sign(self.counts), 1.0 * (self.counts == self.shape[-2])
        top = np.where(self.counts < self.shape[-2], 0.0, -np.inf)
        bottom = -top
        np.maximum.at(top[0, 0], self.matrix.indices, self.entries)
        np.minimum.at(bottom[0, 0], self.matrix.indices, self.entries)
        return top, bottom

    def column_squares(self) -> Array:
        if self._are_ones:
            return self.counts
        ones = np.ones(self.shape[-2])
        if self._sums_exactly:
            return (self.with_entries(self.entries**2).matrix.T @ ones)[None, None]
        runs, sums = self._runs
        return (sums @ (_like(runs, runs.data**2) @ ones))[None, None]

    def cross(self, vectors: Array) -> Array:
        """`self.mT @ vectors`, without drift."""
        if not self._sums_exactly:
            runs, sums = self._runs
            return _product(sums, _product(runs, vectors))
        bound = 2 * self.largest_whole * abs(vectors).sum(axis=-2, keepdims=True)
        coarse = (vectors + bound) - bound  # on a grid that holds any of the sums
        fine = vectors - coarse
        return self.mT @ coarse + self.mT @ fine if fine.any() else self.mT @ coarse

    def gram_times(self, vectors: Array, between: Callable[[Array], Array]) -> Array:
        """`self.mT @ between(self @ vectors)`, on as many threads as BLAS may have."""
        rows, parts, transposes = zip(*self._parts, strict=True)
        numbers = range(len(parts))
        images = fold_on_threads(lambda i: [parts[i] @ vectors[0]], add, numbers)
        image = between((np.concatenate(images) if images[1:] else images[0])[None])[0]
        return fold_on_threads(lambda i: transposes[i] @ image[rows[i]], add, numbers)[None]

    def disjoint_runs(self) -> Array:
        """The edges that cut the columns into the fewest ranges in which no two share a row."""
        (indices, starts), columns = (self.matrix.indices, self.matrix.indptr), self.shape[-1]
        following = np.roll(indices, -1)
        following[starts[1:][starts[1:] > 0] - 1] = columns
        nearest = np.full(columns, columns, indices.dtype)
        np.minimum.at(nearest, indices, following)
        ends, edges = np.minimum.accumulate(nearest[::-1])[::-1], [0]
        while edges[-1] < columns:
            edges.append(ends[edges[-1]])
        return np.array(edges)

    def gram(self) -> Array:
        """`self.mT @ self`, which is dense."""
        columns, lengths = self.shape[-1], np.diff(self.matrix.indptr)
        is_crowded = lengths > CROWDED * columns
        if self._sums_exactly:
            upper = _pair_sums(self, np.where(is_crowded, 0, lengths), None)
        else:
            unit = np.ldexp(1.0, -np.frexp(np.sqrt(self.column_squares()[0]))[1])
            upper = _pair_sums(self.scaled(None, unit), np.where(is_crowded, 0, lengths), 2)
            upper /= unit
            upper /= unit.T
        gram = upper + upper.T
        np.fill_diagonal(gram, upper.diagonal())
        crowded, length = np.flatnonzero(is_crowded), max(BLOCK_ELEMENTS // columns, ENOUGH_ROWS)
        for start in range(0, len(crowded), length):
            block = self.matrix[crowded[start : start + length]].toarray()
            gram += block.T @ block
        return gram[None]

    @cached_property
    def _are_ones(self) -> bool:
        """As in a one-hot table, whose sums are counts."""
        return bool((self.entries == 1).all())

    @cached_property
    def _parts(self) -> list[tuple[slice, Any, Any]]:
        """Ranges of rows for threads to share, each with its matrix and the transpose of that."""
        with blas_threads_borrowed() as threads:
            count = min(self.entries.size // LEAST_PART, threads, MOST_PARTS)
        if count < 2:
            return [(slice(None), self.matrix, self.matrix.T)]
        ranges = starmap(slice, pairwise(self.shape[-2] * i // count for i in range(count + 1)))
        return [(rows, part := self.matrix[rows], part.T) for rows in ranges]

    @property
    def _sums_exactly(self) -> bool:
        """Whether floats hold any sum of products of the entries, with bits to spare."""
        return self.shape[-2] * self.largest_whole * self.largest_whole <= 2**40

    @cached_property
    def _runs(self) -> tuple[Any, Any]:
        """The transpose with each row cut into runs, and the matrix that adds those up again."""
        by_columns, columns = self.transposed.matrix, self.shape[-1]
        starts = by_columns.indptr
        edges = np.union1d(starts, np.arange(0, starts[-1], RUN, dtype=starts.dtype))
        count, owners = len(edges) - 1, np.searchsorted(starts, edges[:-1], side="right") - 1
        return (
            sparse.csr_array((by_columns.data, by_columns.indices, edges), (count, self.shape[-2])),
            sparse.csc_array((np.ones(count), owners, np.arange(count + 1)), (columns, count)),
        )


def _like(matrix: Any, entries: Array) -> Any:
    return type(matrix)((entries, matrix.indices, matrix.indptr), matrix.shape)


def _product(matrix: Any, vectors: Array) -> Array:
    return (matrix @ vectors.reshape(vectors.shape[-2:]))[(None,) * (vectors.ndim - 2)]


def _pair_sums(table: SparseTable, lengths: Array, bound: float | None) -> Array:
    """The upper triangle of the Gram matrix of the rows that have `lengths`.

    Rows of one length are taken together, which is several times faster than SciPy's product.
    Given a `bound` on the sums, each is kept as an exact part and a small one, and does not drift.
    """
    matrix, columns, order = table.matrix, table.shape[-1], np.argsort(lengths, kind="stable")
    sums = np.zeros((1 if bound is None else 2, columns * columns))
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        length = lengths[rows[0]]
        left, right = np.triu_indices(length)
        count = max(PAIRS_AT_ONCE // max(len(left), 1), 1)
        for start in range(0, len(rows) if length else 0, count):
            places = matrix.indptr[rows[start : start + count]] + np.arange(length)[:, None]
            indices = matrix.indices.take(places).astype(np.intp)
            cells = (indices * columns)[left]
            cells += indices[right]
            if table._are_ones:
                np.add.at(sums[0], cells.ravel(), 1.0)
                continue
            entries = matrix.data.take(places)
            products = entries[left]
            products *= entries[right]
            if bound is not None:
                coarse = (products + bound) - bound
                np.add.at(sums[1], cells.ravel(), coarse.ravel())
                products -= coarse
            np.add.at(sums[0], cells.ravel(), products.ravel())
    return (sums[0] if bound is None else sums[0] + sums[1]).reshape(columns, columns)
