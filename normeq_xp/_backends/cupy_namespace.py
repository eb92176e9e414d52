"""CuPy's namespace, with reductions that keep the whole GPU busy, and joins of one launch.

CuPy gives each result of a reduction one block of threads, so a few long columns leave most of the
card idle: on an H100 their sums take 18 times as long as in two stages, and one maximum 100 times.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from types import ModuleType
from typing import Any

import cupy
from array_api_compat import cupy as standard

from .tree import Array

#: Under this many numbers, a second launch costs more than it saves.
LEAST_STAGED = 2**18

#: The first stage shortens the longest axis by this factor.
RUN = 128

#: This many results are work enough for any card.
ENOUGH_RESULTS = 2**14

#: CuPy's own `concat` launches a copy for each part, up to this many.
MOST_COPIED = 8


def _staged(reduce: Callable[..., Array]) -> Callable[..., Array]:
    def in_two_stages(a: Array, /, *, axis: Any = None, **options: Any) -> Array:
        if axis is not None and a.size >= LEAST_STAGED and "dtype" not in options:
            axes = [i % a.ndim for i in (axis if isinstance(axis, tuple) else (axis,))]
            results = a.size // prod(a.shape[i] for i in axes)
            longest = max(axes, key=a.shape.__getitem__)
            if results == 1:  # which CuPy does well, if it is given no axis
                dimensions = a.ndim if options.get("keepdims") else a.ndim - len(axes)
                return reduce(a).reshape((1,) * dimensions)
            if results < ENOUGH_RESULTS and a.shape[longest] > RUN:
                a = _shortened(reduce, a, longest)
        return reduce(a, axis=axis, **options)

    return in_two_stages


def _shortened(reduce: Callable[..., Array], a: Array, axis: int) -> Array:
    whole, rest = standard.split(a, [a.shape[axis] // RUN * RUN], axis)
    runs = reduce(whole.reshape(*a.shape[:axis], -1, RUN, *a.shape[axis + 1 :]), axis=axis + 1)
    return concat([runs, rest], axis=axis) if rest.size else runs


def concat(parts: Sequence[Array], /, *, axis: int = 0) -> Array:
    first, axis = parts[0], axis % parts[0].ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    shape = (*before, sum(a.shape[axis] for a in parts), *after)
    kinds = {(a.dtype, a.shape[:axis], a.shape[axis + 1 :]) for a in parts}
    if not (len(kinds) == 1 < len(parts) <= MOST_COPIED and 0 < prod(shape) < LEAST_STAGED):
        return standard.concat(parts, axis=axis)
    lengths = [prod(a.shape[axis:]) for a in parts]
    joined = cupy.empty(shape, first.dtype)
    return _joiner(len(parts))(*parts, *lengths, sum(lengths), joined)


@cache
def _joiner(count: int) -> Callable[..., Array]:
    """A kernel that reads each part as rows of `n` numbers, and writes those side by side."""
    parts = [*(f"raw T a{j}" for j in range(count)), *(f"int32 n{j}" for j in range(count))]
    copy = "if (0 <= at && at < n{0}) joined = a{0}[row * n{0} + at]; at -= n{0};"
    code = "int row = i / width, at = i % width;" + "".join(map(copy.format, range(count)))
    return cupy.ElementwiseKernel(", ".join([*parts, "int32 width"]), "T joined", code, "joined")  # type: ignore[no-any-return]


xp: Any = ModuleType("cupy")
vars(xp).update(vars(standard), concat=concat)
for _name in "sum", "max", "min", "any", "all":
    setattr(xp, _name, _staged(getattr(standard, _name)))
