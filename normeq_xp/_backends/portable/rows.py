"""Passes over the rows, a block at a time, and rows that are not in memory."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ..tree import Array, Result, Tree, first_array, map_arrays, slice_rows
from .arrays import Arrays

#: 256 MB of rows keeps a GPU busy, yet is no second copy of a large table.
DEVICE_BLOCK_ELEMENTS = 2**25

#: On a GPU, launching short blocks would cost more than their products. So whatever a kernel asks
#: for, blocks are as long as they would be for this many columns.
TYPICAL_WIDTH = 256

#: Kernels sum in runs that divide this, so long blocks are a multiple of it, with no ragged end.
WHOLE_RUNS = 4096

#: Merging costs `width²` a block. Blocks of `4 * width` rows, up to this, make that negligible.
ENOUGH_ROWS = 2048


class Rows(Arrays):
    #: Whether arrays are recipes for values, which may be too many to hold at once.
    is_lazy = False

    #: Whether a value can be read with no wait for a device, and no branch to compile.
    reads_freely = False

    def block_elements(self, array: Array) -> int:
        """The number of elements that a block of `array` should have."""
        return DEVICE_BLOCK_ELEMENTS

    def block_rows(self, rows: Any, width: int, longest: int | None) -> int:
        """Rows per block, for blocks that grow to `width` columns."""
        first = first_array(rows)
        elements = self.block_elements(first)
        length = max(elements // (first.shape[0] * width), min(4 * width, ENOUGH_ROWS))
        length = min(length, max(longest or length, elements // TYPICAL_WIDTH))
        return int(length - length % WHOLE_RUNS if length > 4 * WHOLE_RUNS else length)

    def fold_rows(
        self,
        kernel: Callable[[Tree], Result],
        merge: Callable[[Result, Result], Result],
        rows: Tree,
        width: int,
        longest: int | None = None,
    ) -> Result:
        """Merge the summaries that `kernel` makes of blocks, best of `longest` rows at most.

        `rows` is a named tuple with a field `weights`. A backend may pad blocks with rows of
        weight zero, and start from a summary of all zeros, which `merge` must ignore.
        """
        length = self.block_rows(rows, width, longest)
        starts = range(0, first_array(rows).shape[1], length)
        return reduce(merge, (kernel(slice_rows(rows, i, i + length)) for i in starts))

    def map_rows(self, kernel: Callable[[Tree], Result], rows: Tree, width: int) -> Result:
        """Join the results of a kernel that gives one row for each row, block by block."""
        length = self.block_rows(rows, width, None)
        starts = range(0, max(first_array(rows).shape[1], 1), length)
        parts = [kernel(slice_rows(rows, i, i + length)) for i in starts]
        return map_arrays(lambda *a: self.xp.concat(a, axis=1), *parts)

    def sum_by_group(self, a: Array, codes: Array, count: int) -> Array:
        """`(batch, count, columns)`: the sums of the rows of `a` that share a code.

        `codes` is `(rows,)`, of integers below `count`. No sum sees a row of another group.
        """
        xp = self.xp
        order = xp.argsort(codes)
        a, codes = xp.take(a, order, axis=1), xp.take(codes, order)
        step = 1
        while step < a.shape[1] and xp.any(alike := codes[step:] == codes[:-step]):
            earlier = xp.where(alike[:, None], a[:, :-step, :], 0.0)
            a = xp.concat([a[:, :step, :], a[:, step:, :] + earlier], axis=1)
            step *= 2
        wanted = xp.arange(count, dtype=codes.dtype, device=self.device(codes))
        last = xp.clip(xp.searchsorted(codes, wanted, side="right") - 1, 0, None)
        return xp.where((xp.take(codes, last) == wanted)[:, None], xp.take(a, last, axis=1), 0.0)

    # A kernel makes its block-sized arrays by these, so that a backend can reuse the memory.
    # The results are ordinary new arrays, which the kernel may write to, and keep.

    def joined(self, parts: Sequence[Array], dtype: Any = None) -> Array:
        """The columns of `parts` side by side, in the float type `dtype` or that of the first."""
        dtype = parts[0].dtype if dtype is None else dtype
        if len(parts) == 1:
            return self.xp.astype(parts[0], dtype)
        return self.xp.concat([self.xp.astype(a, dtype, copy=False) for a in parts], axis=-1)

    def elementwise(self, function: Callable[..., Array], a: Array, b: Array) -> Array:
        """`function(a, b)`, such as `xp.add`, where the result has the shape and type of `a`."""
        return function(a, b)

    def cut(self, a: Array, unit: Array, *lifts: float) -> Sequence[Array]:
        """For each lift, `a` on the grid of the floats near `unit * lift`, then what is left of it.

        Each cut is of what the last has left.
        """
        parts = []
        for shifter in (unit * lift for lift in lifts):
            piece = self.elementwise(self.xp.add, a, shifter)
            piece -= shifter
            parts += [piece, a := self.elementwise(self.xp.subtract, a, piece)]
        return parts

    def chosen(self, a: Array, columns: Array) -> Array:
        """The columns of `a` that have these numbers."""
        return self.xp.take(a, columns, axis=-1)

    def with_room(self, a: Array, columns: int) -> Array | None:
        """`a` with unwritten columns after it, up to this many. None where writing them is dear."""
        return None

    def present_rows(self, rows: Tree, marks: Array, most: int) -> Tree:
        """`rows`, where cheap without those whose `marks` are zero. At most `most` are not."""
        xp = self.xp
        (places,) = xp.nonzero(xp.any(xp.astype(marks[..., 0], xp.bool), axis=0))
        first, last = (int(places[0]), int(places[-1])) if places.shape[0] else (0, 0)
        if last - first <= places.shape[0]:
            return slice_rows(rows, first, last + 1)
        return map_arrays(lambda a: xp.take(a, places, axis=1), rows)

    # Rows that are not in memory

    def paired(self, arrays: Tree, *, counted: bool = False) -> Tree:
        """The caller's arrays, ready to be read side by side; if `counted`, with known shapes."""
        return arrays

    def beside(self, values: Array, rows: Array) -> Array:
        """`values`, which are in memory and have a row for each of `rows`, held as those are."""
        return values

    def computed(self, arrays: Tree) -> Tree:
        """The arrays in memory, if the library is lazy."""
        return arrays

    def stacked(self, a: Array, shape: tuple[int, ...]) -> Array:
        """The caller's array as `(batch, rows, columns)`."""
        return self.xp.reshape(a, shape)
