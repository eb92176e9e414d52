"""The backend for any array API library, and the interface that the others specialise.

Every array that a solver hands to a backend is three-dimensional, with one entry per problem on
its first axis.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from .tree import Array, Tree, arrays_in, map_arrays, slice_rows

Result = TypeVar("Result")

#: 256 MB of rows keeps a GPU busy, yet is no second copy of a large table.
DEVICE_BLOCK_ELEMENTS = 2**25

#: Merging costs `width²` a block. Blocks of `4 * width` rows, up to this, make that negligible.
ENOUGH_ROWS = 2048

#: Each Newton step with a fixed Jacobian makes one more order of derivative right.
HIGHEST_DERIVATIVE = 3


class Backend:
    """An array namespace, with what the standard leaves out: control flow, rows, derivatives."""

    #: Whether to try a float32 Gram matrix first. Only for eager libraries without derivatives.
    gains_from_float32 = False

    #: Whether arrays are recipes for values, which may be too many to hold at once.
    is_lazy = False

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    @property
    def name(self) -> str:
        return str(self.xp.__name__).removeprefix("array_api_compat.").partition(".")[0]

    # Making arrays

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
        return self.xp.full(shape, value, dtype=like.dtype, device=self.device(like))

    def eye(self, size: int, like: Array) -> Array:
        return self.xp.eye(size, dtype=like.dtype, device=self.device(like))

    def arange(self, size: int, like: Array) -> Array:
        """0 to `size - 1` in the float type of `like`."""
        return self.xp.arange(size, dtype=like.dtype, device=self.device(like))

    # Visiting the host

    def to_host(self, array: Array) -> Array:
        """The values of `array` in NumPy, for printing and plotting. They may be shared."""
        return np.from_dlpack(self.stop_gradient(array), device="cpu")

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """A NumPy `function` of small arrays. Its result has the shape and type of the last."""
        values = np.asarray(function(*map(self.to_host, arrays)))
        return self.asarray(values, arrays[-1], arrays[-1].dtype)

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

    # Control flow

    def is_traced(self, array: Array) -> bool:
        """Whether the values of `array` are unknown until a compiled program runs."""
        return False

    def scope(self, like: Array) -> AbstractContextManager[Any]:
        """The settings under which our arithmetic on `like` runs."""
        # The solvers look for overflow and NaN themselves, and many libraries compute by NumPy.
        return np.errstate(all="ignore")

    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        """`function(*args)` in `scope`, compiled where the library compiles.

        Arguments are trees of arrays and hashable constants.
        """
        with self.scope(arrays_in(args)[0]):
            return function(*args)

    def solve_batch(self, solver: Callable[..., Result], *args: Any) -> Result:
        """`call` for a solver of independent problems. No derivative passes through it."""
        return self.call(solver, *map_arrays(self.stop_gradient, args))

    def loop(
        self, unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """Apply `step` while any entry of `unfinished(state)` is true."""
        while self.xp.any(unfinished(state)):
            state = step(state)
        return state

    def map(self, function: Callable[[Tree], Result], stacked: Tree) -> Result:
        """Apply `function` along the first axis, one entry at a time, and stack the results."""
        count = arrays_in(stacked)[0].shape[0]
        results = [function(map_arrays(lambda a, i=i: a[i, ...], stacked)) for i in range(count)]
        return map_arrays(lambda *parts: self.xp.stack(parts), *results)

    def patch(self, needed: Array, current: Tree, redo: Callable[..., Tree], *args: Any) -> Tree:
        """Replace `current` by `redo(*args)` for the problems marked in `needed`, `(batch, 1, 1)`.

        Only those problems pay for it, so `redo` must take all its arrays through `args`.
        """
        xp = self.xp
        counts = xp.cumulative_sum(xp.astype(needed[:, 0, 0], xp.int32))
        count = int(counts[-1])
        if count == 0:
            return current
        if count == needed.shape[0]:
            return redo(*args)
        chosen = xp.nonzero(needed[:, 0, 0])[0]
        redone = redo(*map_arrays(lambda a: xp.take(a, chosen, axis=0), args))
        place = xp.clip(counts - 1, 0, None)
        return map_arrays(
            lambda old, new: xp.where(needed, xp.take(new, place, axis=0), old), current, redone
        )

    def patch_cases(
        self, cases: Sequence[tuple[Array, Callable[..., Tree]]], current: Tree, *args: Any
    ) -> Tree:
        """`patch` for each `(needed, redo)`, of which a problem needs one at most.

        If all the problems need the same, the host waits only once to learn which.
        """
        xp = self.xp
        numbers = sum(i * xp.astype(needed, xp.int32) for i, (needed, _) in enumerate(cases, 1))
        if not self.is_traced(numbers):
            agreed = int(xp.where(xp.min(numbers) == xp.max(numbers), xp.max(numbers), -1))
            if agreed >= 0:
                return cases[agreed - 1][1](*args) if agreed else current
        for needed, redo in cases:
            current = self.patch(needed, current, redo, *args)
        return current

    def known_maximum(self, counts: Array, limit: int) -> int:
        """A Python integer that covers all `counts`: their maximum if known, else `limit`."""
        return min(int(self.xp.max(counts)), limit)

    # Passes over the rows

    def block_elements(self, array: Array) -> int:
        """The number of elements that a block of `array` should have."""
        return DEVICE_BLOCK_ELEMENTS

    def block_rows(self, rows: Any, width: int, longest: int | None) -> int:
        """Rows per block, for blocks that grow to `width` columns."""
        first = arrays_in(rows)[0]
        length = self.block_elements(first) // (first.shape[0] * width)
        length = max(length, min(4 * width, ENOUGH_ROWS))
        return int(min(length, longest or length))

    def fold_rows(
        self,
        kernel: Callable[[Tree], Result],
        merge: Callable[[Result, Result], Result],
        rows: Tree,
        width: int,
        longest: int | None = None,
    ) -> Result:
        """Merge the summaries that `kernel` makes of blocks of at most `longest` rows.

        `rows` is a named tuple with a field `weights`. A backend may pad blocks with rows of
        weight zero, round `longest` up to a multiple of 128, and start from a summary of all
        zeros, which `merge` must ignore.
        """
        length = self.block_rows(rows, width, longest)
        starts = range(0, arrays_in(rows)[0].shape[1], length)
        return reduce(merge, (kernel(slice_rows(rows, i, i + length)) for i in starts))

    def map_rows(self, kernel: Callable[[Tree], Result], rows: Tree, width: int) -> Result:
        """Join the results of a kernel that gives one row for each row, block by block."""
        length = self.block_rows(rows, width, None)
        starts = range(0, max(arrays_in(rows)[0].shape[1], 1), length)
        parts = [kernel(slice_rows(rows, i, i + length)) for i in starts]
        return map_arrays(lambda *a: self.xp.concat(a, axis=1), *parts)

    def present_rows(self, rows: Tree, marks: Array, most: int) -> Tree:
        """`rows`, where cheap without those whose `marks` are zero. At most `most` are not."""
        xp = self.xp
        (places,) = xp.nonzero(xp.any(xp.astype(marks[..., 0], xp.bool), axis=0))
        first, last = (int(places[0]), int(places[-1])) if places.shape[0] else (0, 0)
        if last - first <= places.shape[0]:
            return slice_rows(rows, first, last + 1)
        return map_arrays(lambda a: xp.take(a, places, axis=1), rows)

    # Dense algebra that reports failure by NaN, problem by problem

    def leading_bit(self, a: Array, eps: float) -> Array:
        """The power of two in `(a / 2, a]`, for `a` well above underflow. NaN if not finite."""
        return (self.xp.nextafter(a, a + a) - a) * (1 / eps)

    def times(self, a: Array, b: Array) -> Array:
        """`a @ b`, for small matrices and vectors."""
        return a @ b

    def cross(self, a: Array, b: Array) -> Array:
        """`aᵀ b`, for blocks of many rows."""
        return a.mT @ b

    def gram(self, a: Array) -> Array:
        return self.cross(a, a)

    def less_row(self, a: Array, row: Array) -> Array:
        """A new array, with `row` taken from each row of `a`."""
        return a - row

    def column_squares(self, a: Array) -> Array:
        """The sum of squares of each column, as a row."""
        return self.xp.sum(a * a, axis=-2, keepdims=True)

    def column_products(self, a: Array, b: Array) -> Array:
        """The inner product of each column of `a` with that of `b`, as a row."""
        return self.xp.sum(a * b, axis=-2, keepdims=True)

    def cholesky(self, a: Array) -> Array:
        """The upper factor, or NaN where `a` is not positive definite."""
        return self._or_nan(lambda part: self.xp.linalg.cholesky(part).mT, a)

    def solve(self, a: Array, b: Array) -> Array:
        """By LU with pivoting. Not finite where `a` is singular."""
        return self._or_nan(self.xp.linalg.solve, a, b)

    def solve_upper(self, r: Array, b: Array) -> Array:
        # LU of an upper triangular matrix never pivots, so this is back substitution.
        return self.solve(r, b)

    def invert_upper(self, r: Array) -> Array:
        return self._or_nan(self.xp.linalg.inv, r)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        return self.xp.linalg.eigh(a)  # type: ignore[no-any-return]

    def qr_upper(self, a: Array) -> Array:
        """The triangular factor of a QR decomposition."""
        return self.xp.linalg.qr(a)[1]

    def _or_nan(self, routine: Callable[..., Array], *operands: Array) -> Array:
        """`routine(*operands)`, shaped like the last of them, with NaN for what it refuses."""
        try:
            return routine(*operands)
        except (ValueError, RuntimeError):  # the standard names no error; these are their bases
            half = operands[0].shape[0] // 2
            if half == 0:
                return self.xp.full_like(operands[-1], self.xp.nan)
            halves = [a[:half, ...] for a in operands], [a[half:, ...] for a in operands]
            return self.xp.concat([self._or_nan(routine, *part) for part in halves])

    # Derivatives

    def stop_gradient(self, array: Array) -> Array:
        return array

    def with_derivatives(
        self, value: Result, model: Callable[[Tree, Any], Result], inputs: Tree, constants: Any
    ) -> Result:
        """`value`, with the derivatives in `inputs` of `model(inputs, constants)`."""
        return value

    def stored(self, array: Array) -> Array:
        """`array`, which a compiler must compute once, and not again for each of its users."""
        return array

    def implicit_root(
        self, equations: Callable[[Array], Array], zero: Array, rough: Array
    ) -> Array:
        """`zero`, differentiable as the root of `equations`, whose Jacobian there is I.

        Where `rough` it is only nearly I. Elsewhere a backend may skip the steps that correct that.
        """
        root = zero
        for _ in range(HIGHEST_DERIVATIVE):  # the later steps also correct the earlier ones
            misfit = equations(root)
            root = root - (misfit - self.stop_gradient(misfit))  # Newton, for the derivative only
        return root
