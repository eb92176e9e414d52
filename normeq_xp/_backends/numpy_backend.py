"""NumPy and memory maps: cache-sized blocks, run on threads."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from operator import matmul
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs, qr

from .numpy_batches import cholesky_across, invert_upper_across
from .numpy_buffers import SMALLEST_BUFFER, buffer_like, buffer_of, shared_buffers
from .numpy_gram import gains_from_panels, gram_by_panels, has_unpacked_product
from .numpy_inverse import SMALLEST_IMPLICIT, ImplicitInverse
from .numpy_namespace import NAMESPACE
from .numpy_pointwise import pointwise
from .portable import Backend
from .portable.arrays import LARGEST_KEPT, MOST_KEPT
from .portable.rows import ENOUGH_ROWS
from .probes import probes
from .threads import blas_threads_borrowed, fold_on_threads, scipy_threads
from .tree import Array, Result, Tree, arrays_in, first_array, map_arrays, slice_rows

#: 2 MB: a block is read several times, so it should stay in cache; but threads queue for the GIL
#: between blocks.
BLOCK_ELEMENTS = 2**18

#: NumPy pays for each row of a broadcast, so this many short rows are treated as one long one.
ROWS_JOINED = 128

#: Fewer rows than this would make a kernel's products wait for memory.
FEWEST_MAPPED = 64

#: From this width on, BLAS threads one block well, and a summary per thread wastes memory.
WIDEST_POOLED = 1536

#: From this size on, NumPy's BLAS and SciPy's would both start threads, and fight over the cores.
SMALLEST_THREADED = 64

#: BLAS starts no threads on a narrow table of this size. On a larger one they gain little, and if
#: they must share a core they wait for each other at every step, and take a hundred times as long.
LARGEST_UNTHREADED = 2**14

#: In a batch of matrices under this size, a call for each costs more than their structure saves.
SMALLEST_TRIANGULAR = 32

#: With this many such matrices for each of their rows, a call for each row is cheaper still.
MATRICES_PER_ROW = 8

#: Rows this short cost more to visit than to copy, and BLAS's symmetric product is slow on them.
LONGEST_SHORT_ROW = 16

#: Up to this many short rows, BLAS has a general product that packs nothing.
LONGEST_SMALL_PRODUCT = 1024

#: So many products of a vector with a wide table cost less than packing it for a general product.
MOST_UNPACKED, NARROWEST_UNPACKED = 3, 1024

_FLOAT64 = np.dtype(np.float64)


class NumPyBackend(Backend):
    gains_from_float32 = reads_freely = True
    pointwise = staticmethod(pointwise)
    times = product = staticmethod(matmul)  # type: ignore[assignment]

    def device(self, array: Array) -> None:
        return None

    def widest_float(self, like: Array) -> Any:
        return _FLOAT64

    def full(self, shape: tuple[int, ...], value: float, like: Array) -> Array:
        if prod(shape) <= LARGEST_KEPT:
            return _kept(np.full, like.dtype, shape, value)
        return np.full(shape, value, like.dtype) if value else np.zeros(shape, like.dtype)

    def eye(self, size: int, like: Array) -> Array:
        if size * size <= LARGEST_KEPT:
            return _kept(np.eye, like.dtype, size)
        return np.eye(size, dtype=like.dtype)

    def stacked(self, a: Array, shape: tuple[int, ...]) -> Array:
        return a.reshape(shape)

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    @np.errstate(all="ignore")
    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        return function(*args)

    def solve_batch(self, solver: Callable[..., Result], *args: Any) -> Result:
        first = first_array(args)
        batch, rows, columns = first.shape
        is_unthreaded = first.size <= LARGEST_UNTHREADED and min(rows, columns) <= LONGEST_SHORT_ROW
        if is_unthreaded or not isinstance(first, np.ndarray):
            return self.call(solver, *args)
        # The targets count too.
        width = sum(a.shape[-1] for a in arrays_in(args[0]) if a.shape[1] == rows)
        is_broad = _is_squat(rows, width) or width > WIDEST_POOLED
        if batch == 1 and is_broad and rows * width > BLOCK_ELEMENTS:
            return self.call(solver, *args)
        length = max(BLOCK_ELEMENTS // max(rows * width, 1), 1)

        def solve_part(start: int) -> list[Result]:
            return [self.call(solver, *map_arrays(lambda a: a[start : start + length], args))]

        # BLAS threads spin after each call, and would take cores from the next pass over the
        # rows. So they are borrowed for the whole solve, not pass by pass.
        with blas_threads_borrowed():
            if batch <= length:
                return self.call(solver, *args)
            parts = fold_on_threads(solve_part, list.__iadd__, range(0, batch, length))
        return map_arrays(lambda *a: np.concat(a), *parts)

    def block_elements(self, array: Array) -> int:
        return BLOCK_ELEMENTS

    def block_rows(self, rows: Any, width: int, longest: int | None) -> int:
        batch, count, _ = first_array(rows).shape
        length = super().block_rows(rows, width, longest)
        if batch == 1 and _is_squat(count, width) and length < count <= (longest or count):
            return int(count)
        return length if length >= count else length - length % ROWS_JOINED or length

    def fold_rows(
        self,
        kernel: Callable[[Tree], Result],
        merge: Callable[[Result, Result], Result],
        rows: Tree,
        width: int,
        longest: int | None = None,
    ) -> Result:
        batch, count, _ = first_array(rows).shape
        # Just two blocks' worth repays neither a merge nor a thread.
        is_short = batch * count * width <= 2 * BLOCK_ELEMENTS
        if is_short and count <= (longest or count):
            return kernel(rows)
        if count <= (length := self.block_rows(rows, width, longest)):
            return kernel(rows)
        with shared_buffers():
            if is_short or width > WIDEST_POOLED:
                return super().fold_rows(kernel, merge, rows, width, longest)
            return fold_on_threads(
                lambda start: kernel(slice_rows(rows, start, start + length)),
                merge,
                range(0, count, length),
            )

    def map_rows(self, kernel: Callable[[Tree], Result], rows: Tree, width: int) -> Result:
        batch, count, _ = first_array(rows).shape
        length = max(BLOCK_ELEMENTS // (batch * width), FEWEST_MAPPED)
        if count <= length:
            return kernel(rows)
        length -= length % ROWS_JOINED if length > ROWS_JOINED else 0

        def store(start: int, part: Result | None = None) -> None:
            part = kernel(slice_rows(rows, start, start + length)) if part is None else part
            map_arrays(np.copyto, slice_rows(whole, start, start + length), part)

        with shared_buffers():
            first = kernel(slice_rows(rows, 0, length))
            whole = map_arrays(
                lambda a: np.empty_like(a, shape=(len(a), count, *a.shape[2:])), first
            )
            store(0, first)
            del first  # so that its buffers are free
            fold_on_threads(store, lambda *_: None, range(length, count, length))
        return whole

    def sum_by_group(self, a: Array, codes: Array, count: int) -> Array:
        from scipy.sparse import csc_array  # slow to import, and few calls need it

        rows = len(codes)
        members = csc_array((np.ones(rows, a.dtype), codes, np.arange(rows + 1)), (count, rows))
        return np.stack([members @ problem for problem in a])

    def joined(self, parts: Sequence[Array], dtype: Any = None) -> Array:
        dtype = parts[0].dtype if dtype is None else dtype
        out = buffer_like(parts[0], sum([a.shape[-1] for a in parts]), dtype)
        return np.concat(parts, axis=-1, out=out, dtype=dtype if out is None else None)

    def elementwise(self, function: Callable[..., Array], a: Array, b: Array) -> Array:
        return function(a, b, out=buffer_like(a, a.shape[-1], a.dtype))

    def chosen(self, a: Array, columns: Array) -> Array:
        out = buffer_like(a, len(columns), a.dtype)
        return np.take(a, columns, axis=-1, out=out, mode="wrap")  # "raise" would copy `out`

    def with_room(self, a: Array, columns: int) -> Array:
        shape = (*a.shape[:-2], columns, a.shape[-2])
        room = buffer_of(shape, a.dtype)
        room = (np.empty(shape, a.dtype) if room is None else room).mT
        room[..., : a.shape[-1]] = a
        return room

    def cross(self, a: Array, b: Array) -> Array:
        if 1 < a.shape[-1] <= MOST_UNPACKED and b.shape[-1] > max(a.shape[-2], NARROWEST_UNPACKED):
            return (a.mT[..., None, :] @ b[..., None, :, :])[..., 0, :]
        # `matmul` keeps the GIL when its result is small, however long the sums. `dot` never
        # does, but it copies operands that are not contiguous.
        if a.size > SMALLEST_BUFFER and len(a) == 1 and a.flags.forc and b.flags.forc:
            return np.dot(a[0].T, b[0])[None]
        return a.mT @ b

    def gram(self, a: Array) -> Array:
        _, rows, columns = a.shape
        if columns > LONGEST_SHORT_ROW or rows > LONGEST_SMALL_PRODUCT:
            return gram_by_panels(a) if gains_from_panels(a) else self.cross(a, a)
        return a.mT @ (a.copy("K") if has_unpacked_product() else a)  # a copy hides the symmetry

    def less_row(self, a: Array, row: Array) -> Array:
        batch, rows, columns = a.shape
        is_plain = a.flags.c_contiguous and row.shape == (batch, 1, columns)
        if is_plain and (long_rows := _long_rows(a)) is not None:
            long_row = row[0].repeat(ROWS_JOINED, axis=0).ravel()
            return self.elementwise(np.subtract, long_rows, long_row).reshape(a.shape)
        is_short = is_plain and 1 < columns <= LONGEST_SHORT_ROW and a.size <= BLOCK_ELEMENTS
        if is_short and a.dtype == row.dtype:
            repeated = row.repeat(rows, axis=1)
            return np.subtract(a, repeated, repeated)
        return self.elementwise(np.subtract, a, row)

    def column_ends(self, a: Array) -> tuple[Array, Array]:
        if (long_rows := _long_rows(a)) is not None:
            a = np.concat([long_rows.max(axis=0), long_rows.min(axis=0)]).reshape(1, -1, a.shape[2])
        return super().column_ends(a)

    def column_sums(self, a: Array) -> Array:
        return np.add.reduce(a, axis=-2, keepdims=True)

    def column_squares(self, a: Array) -> Array:
        if a.shape[-1] == 1 and a.size <= LONGEST_SMALL_PRODUCT:
            return a.mT @ a
        return np.einsum("bij,bij->bj", a, a)[:, None, :]  # makes no array of squares

    def column_products(self, a: Array, b: Array) -> Array:
        if a.ndim == 3 and a.shape[-1] == b.shape[-1] == 1:
            return a.mT @ b
        return np.vecdot(a.mT, b.mT)[:, None, :]  # a quarter of the overhead of `sum`

    def cholesky(self, a: Array) -> Array:
        if len(a) > 1 and a.shape[-1] < SMALLEST_TRIANGULAR:
            return cholesky_across(a) if _are_many(a) else super().cholesky(a)
        return _each_upper("potrf", a)

    def invert_upper(self, r: Array) -> Array:
        if len(r) > 1 and r.shape[-1] < SMALLEST_TRIANGULAR:
            return invert_upper_across(r) if _are_many(r) else super().invert_upper(r)
        return _each_upper("trtri", r)

    def inverse_operator(self, r: Array) -> Array:
        is_large = len(r) == 1 and r.shape[-1] >= SMALLEST_IMPLICIT and r.dtype == _FLOAT64
        return ImplicitInverse(r) if is_large else self.invert_upper(r)

    def least_rows(self, a: Array, count: int) -> Array:
        return a.argpartition(count - 1, axis=1)[:, :count, :]

    def row_squares(self, a: Array) -> Array:
        a = a @ probes(a.shape[-1]) if isinstance(a, ImplicitInverse) else a
        return np.vecdot(a, a)[..., None]

    def plus_diagonal(self, a: Array, column: Array) -> Array:
        if a.shape[-1] ** 2 <= LARGEST_KEPT or a.shape[:-1] != column.shape[:-1]:
            return super().plus_diagonal(a, column)
        a = a.copy()
        np.einsum("...ii->...i", a)[...] += column[..., 0]
        return a

    def qr_upper(self, a: Array) -> Array:
        batch, rows, columns = a.shape
        if batch == 1 and rows > columns and a.size > BLOCK_ELEMENTS // 2:
            # A full block may be one of a pool's, and NumPy's QR of one matrix keeps the GIL.
            with scipy_threads(a.size * columns):
                return qr(a[0], mode="raw", check_finite=False)[1][None]
        return np.linalg.qr(a, mode="r")


def _long_rows(a: Array) -> Array | None:
    """A view of one block with `ROWS_JOINED` short rows to a row, if there is such a view."""
    batch, rows, columns = a.shape
    if batch > 1 or columns > ROWS_JOINED or rows % ROWS_JOINED or not a.flags.c_contiguous:
        return None
    return a.reshape(rows // ROWS_JOINED, ROWS_JOINED * columns)


def _is_squat(rows: int, width: int) -> bool:
    """Whether the rows fill two blocks at most, each about as large as its Gram matrix."""
    return rows <= 2 * min(width, ENOUGH_ROWS)


def _are_many(matrices: Array) -> bool:
    return bool(len(matrices) >= MATRICES_PER_ROW * matrices.shape[-1])


@cache
def _lapack(name: str, dtype: Any) -> Any:
    return get_lapack_funcs(name, dtype=dtype)


def _each_upper(name: str, matrices: Array) -> Array:
    """A LAPACK routine on upper triangles, which in its Fortran order are lower ones."""
    if len(matrices) > 1:
        return np.concat([_each_upper(name, matrix[None]) for matrix in matrices])
    routine, size = _lapack(name, matrices.dtype), matrices.shape[-1]
    if size < SMALLEST_THREADED:
        lower, failed = routine(matrices[0].T, 1)
    else:
        with scipy_threads(size**3 / 6):
            lower, failed = routine(matrices[0].T, 1)
    return (lower * np.nan if failed else lower).T[None]


@lru_cache(MOST_KEPT)
def _kept(make: Callable[..., Array], dtype: Any, *arguments: Any) -> Array:
    constant = make(*arguments, dtype=dtype)
    constant.setflags(write=False)
    return constant


BACKEND = NumPyBackend(NAMESPACE)
