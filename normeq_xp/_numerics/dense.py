"""Small helpers on stacks of matrices, `(batch, rows, columns)`. Reductions keep their axes."""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.tree import Tree

#: After this many steps the power method is within the fifth root of the size, at worst.
POWER_STEPS = 2

#: Multiples of the golden angle never repeat, so no structured matrix annihilates their cosines.
GOLDEN_ANGLE = 2.399963229728653


def epsilon(a: Array) -> float:
    return float_limits(namespace(a), a.dtype)[0]


def smallest_normal(a: Array) -> float:
    return float_limits(namespace(a), a.dtype)[1]


@cache
def float_limits(xp: Any, dtype: Any) -> tuple[float, float]:
    """A float type's eps and smallest normal number, as Python floats, which promote nothing."""
    info = xp.finfo(dtype)
    return float(info.eps), float(info.smallest_normal)


def total(a: Array, axis: int | tuple[int, ...] = -2) -> Array:
    return namespace(a).sum(a, axis=axis, keepdims=True)


def largest(a: Array, axis: int | tuple[int, ...] = (-2, -1)) -> Array:
    return namespace(a).max(a, axis=axis, keepdims=True)


def smallest(a: Array, axis: int | tuple[int, ...] = (-2, -1)) -> Array:
    return namespace(a).min(a, axis=axis, keepdims=True)


def anywhere(condition: Array) -> Array:
    return namespace(condition).any(condition, axis=(-2, -1), keepdims=True)


def everywhere(condition: Array) -> Array:
    """Whether `condition` holds throughout each problem."""
    return namespace(condition).all(condition, axis=(-2, -1), keepdims=True)


def may_hold(condition: Array) -> bool:
    """False only if `condition` is known to hold nowhere. A compiled program cannot know."""
    ops = backend_of(condition)
    return ops.compiles or bool(ops.xp.any(condition))


def which_may_hold(*conditions: Array) -> list[bool]:
    """`may_hold` of each, for one wait on the device."""
    ops = backend_of(conditions[0])
    found = ops.xp.stack([ops.xp.any(condition) for condition in conditions])
    return [True] * len(conditions) if ops.compiles else ops.to_host(found).tolist()


def worst(error: Array) -> Array:
    """The largest of each problem's errors, of which there is often just one."""
    return error if error.shape[-1] == 1 else largest(error)


def count(condition: Array, like: Array) -> Array:
    """How often `condition` holds in each problem, in the float type of `like`."""
    return total(namespace(like).astype(condition, like.dtype), (-2, -1))


def norm(a: Array, axis: int | tuple[int, ...] = -2) -> Array:
    """Euclidean norms, by default of the columns."""
    return namespace(a).sqrt(total(a * a, axis))


def times(a: Array, b: Array) -> Array:
    """`a @ b`, in the form that the backend compiles fastest when either is one vector."""
    return backend_of(a).times(a, b)


def transposed_times(a: Array, b: Array) -> Array:
    """`a.mT @ b`, likewise."""
    return backend_of(a).times(b.mT, a).mT


def frobenius(a: Array) -> Array:
    return norm(a, (-2, -1))


def pick_rows(a: Array, rows: Array) -> Array:
    """Each problem's own `rows` of `a`; those are integers, `(batch, n, 1)`."""
    xp = namespace(a)
    if a.shape[0] == rows.shape[0] == rows.shape[2] == 1 and backend_of(a).reads_freely:
        return xp.take(a, rows[0, :, 0], axis=1)  # with no index for each entry
    return xp.take_along_axis(a, xp.broadcast_to(rows, (*rows.shape[:2], a.shape[-1])), axis=1)


def entry(row: Array, place: Array) -> Array:
    """Each problem's own entry of a row; `place` is a whole number held as a float."""
    ops = backend_of(row)
    return total(ops.xp.where(ops.arange(row.shape[-1], row) == place, row, 0.0), -1)


def floored(a: Array, floor: Array | float) -> Array:
    """`a`, raised to `floor`. NaN stays NaN."""
    return backend_of(a).pointwise(_floored, a, floor)


def capped(a: Array, ceiling: Array | float) -> Array:
    return backend_of(a).pointwise(_capped, a, ceiling)


def or_one(a: Array) -> Array:
    """`a` with 1 in place of 0: a divisor for numerators that vanish with it."""
    return backend_of(a).pointwise(_or_one, a)


def finite(a: Array) -> Array:
    """`a` with 0 in place of NaN and infinity, on which LAPACK's iterations can hang."""
    return backend_of(a).pointwise(_finite, a)


def _floored(xp: Any, a: Array, floor: Array | float) -> Array:
    return xp.where(a < floor, floor, a)


def _capped(xp: Any, a: Array, ceiling: Array | float) -> Array:
    return xp.where(a > ceiling, ceiling, a)


def _or_one(xp: Any, a: Array) -> Array:
    return xp.where(a == 0, 1.0, a)


def _finite(xp: Any, a: Array) -> Array:
    return xp.where(xp.isfinite(a), a, 0.0)


def power_of_two(a: Array) -> Array:
    """The power of two in `(a / 2, a]`, or a tiny one for 0. Scaling by it rounds nothing."""
    eps = epsilon(a)
    return backend_of(a).leading_bit(floored(a, smallest_normal(a) / eps), eps)


def unit_for(size: Array) -> Array:
    """The power of two that brings `size` into `[1, 2)`, or 1 for a size of 0."""
    return 1 / power_of_two(or_one(size))


def explained_share(error: Array, variance: Array) -> Array:
    """R². With no variance to explain, it is 1 if there is no error either, and otherwise 0."""
    xp = namespace(error)
    return 1 - xp.where(variance == 0, xp.sign(error), error / or_one(variance))


def map_columns(function: Callable[[Any], Tree], arrays: Any) -> Tree:
    """`function` of each column of `arrays` in turn, stacked along a new first axis."""

    def columns_first(a: Array) -> Array:
        return namespace(a).moveaxis(a, -1, 0)[..., None]

    return backend_of(arrays[0]).map(function, map_arrays(columns_first, arrays))


def with_one_batch_axis(tree: Tree, batch: tuple[int, ...], axes: int = -2) -> Tree:
    """From the caller's leading axes, those before `axes`, which must broadcast to `batch`."""

    def stacked(a: Array) -> Array:
        ops, rest = backend_of(a), a.shape[axes:]
        a = ops.xp.broadcast_to(a, (*batch, *rest)) if batch else a
        return ops.stacked(a, (prod(batch), *rest))

    return map_arrays(stacked, tree)


def where_each(condition: Array, new: Tree, old: Tree) -> Tree:
    """`where` for each array of two trees."""
    return map_arrays(partial(namespace(condition).where, condition), new, old)


def as_columns(stacked: Array) -> Array:
    """A result of `map_columns` that is a column each time, as one array of those columns."""
    return namespace(stacked).moveaxis(stacked[..., 0], 0, -1)


def arbitrary_column(length: int, like: Array) -> Array:
    """A fixed vector that serves where a random one would."""
    ops = backend_of(like)
    return ops.xp.cos(GOLDEN_ANGLE * ops.arange(length, like))[:, None]


def diagonal(a: Array) -> Array:
    """The diagonal, as a column."""
    return namespace(a).linalg.diagonal(a)[..., None]


def diagonal_matrix(column: Array) -> Array:
    return backend_of(column).eye(column.shape[-2], column) * column


def spectral_norm(a: Array, column_scales: Array | None = None) -> Array:
    """An estimate, from below, of the largest singular value of `a * column_scales.mT`."""
    right = arbitrary_column(a.shape[-1], a)
    left = times(a, right if column_scales is None else right * column_scales)
    for _ in range(POWER_STEPS):
        right = transposed_times(a, left / or_one(norm(left)))
        left = times(a, right if column_scales is None else right * column_scales * column_scales)
    return namespace(a).sqrt(norm(left))


def svd(a: Array) -> tuple[Array, Array, Array]:
    """Thin `U`, the singular values as a row, and `V` (not transposed)."""
    u, values, vt = namespace(a).linalg.svd(finite(a), full_matrices=False)
    return u, values[:, None, :], vt.mT


def singular_values(a: Array) -> Array:
    """The singular values, largest first, as a row."""
    return namespace(a).linalg.svdvals(finite(a))[:, None, :]


def eigh(a: Array) -> tuple[Array, Array]:
    """The eigenvalues of a symmetric matrix, rising, as a column, and its eigenvectors."""
    values, vectors = backend_of(a).eigh(finite(a))
    return values[..., None], vectors
