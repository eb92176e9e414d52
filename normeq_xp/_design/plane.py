"""From a solver's answer to the caller's: coefficients in raw terms, and a form to predict by.

Far from zero the raw terms cancel, and no float type holds what is left of them. So a fit also
remembers its polynomial about a point among the data.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import anywhere, diagonal, may_hold, times, total
from .._numerics.pair import Pair
from .design import Design
from .polynomial import expand, recentred

#: An answer, or a form to predict by, needs no second thought if it keeps this share of the digits.
ENOUGH_DIGITS = 0.7


class Locations(NamedTuple):
    """Where the terms lie, `(batch, 1, p)`. Their mean is `centre + offset`."""

    centre: Array
    offset: Array
    deviations: Array  #: standard ones, 0 for a constant; None if nothing needs them


class Plane(NamedTuple):
    """The function `level + (terms - centre) @ coef` of a design's terms."""

    centre: Array  #: (batch, 1, p)
    coef: Array  #: (batch, p, k)
    level: Array  #: (batch, 1, k)


class Local(NamedTuple):
    """The function `level + expand(X - origin - origin_low) @ coef` of the caller's rows."""

    origin: Array  #: (batch, 1, features)
    origin_low: Array | None
    coef: Array
    level: Array


class Parameters(NamedTuple):
    """A fitted function, in the solvers' shapes."""

    coef: Array
    intercept: Array
    local: Local

    @property
    def by_target(self) -> tuple[Array, ...]:
        """The arrays that have a column for each target."""
        return self.coef, self.intercept, self.local.coef, self.local.level

    @staticmethod
    def of_targets(arrays: tuple[Array, ...], near: Local) -> "Parameters":
        return Parameters(arrays[0], arrays[1], near._replace(coef=arrays[2], level=arrays[3]))

    def about(self, near: Local, degree: int) -> "Parameters":
        """The same function, to be predicted about the origin of `near`."""
        origin, origin_low, coef, level = self.local
        shift = near.origin - origin
        shift = shift if origin_low is None else shift + (near.origin_low - origin_low)
        params = recentred(namespace(shift).concat([coef, level], axis=1), shift, degree)
        return self._replace(local=near._replace(coef=params[:, :-1, :], level=params[:, -1:, :]))


def left_out(design: Design, has_share: Array, is_huge: Array) -> Array:
    """The terms to predict without: huge dependent ones, if new rows share their dependences.

    Such a term adds nothing on the data, and would cost their digits. But a table with few rows has
    dependences by chance, and needs all its terms. Those take most of the independent terms, where
    a flag's square takes few, and do not follow from a linear one among the features.

    `has_share` is 1 where a column's term is made of a row's, with the constant last.
    """
    xp, features, is_own = namespace(has_share), design.X.shape[-1], diagonal(has_share)
    is_linear = total(has_share[:, features:-1, :features]) == 0
    is_linear &= (is_own.mT[..., :features] == 0) & anywhere(is_own[:, features:-1, :] > 0)
    is_apart = expand(xp.astype(~is_linear, is_own.dtype), design.model.degree)
    shares = xp.concat([is_apart, is_own[:, -1:, :]], axis=-1) * total(has_share)
    is_by_chance = (2 * shares.mT > total(is_own)) & (is_own == 0)
    return is_huge & ~xp.any(is_huge & is_by_chance, axis=-2, keepdims=True)


def parameters_of(
    design: Design, plane: Plane, columns: Locations, low: Array | None = None
) -> Parameters:
    """Differentiable in `coef` and `level`. `low` is what rounding took from the two, stacked."""
    (centre, coef, level), base = plane, design.base
    intercept = level - times(centre, coef)
    if design.model.degree == 1:
        origin, near = centre, coef
        if base:
            intercept = intercept - times(base.low, coef) - times(base.high, coef)
    elif (moved := _far_means(design, columns)) is None:
        origin = backend_of(coef).full((coef.shape[0], 1, design.X.shape[-1]), 0.0, coef)
        near, level = coef, intercept
    else:
        params = namespace(coef).concat([coef, intercept], axis=1)
        origin, both = _raw_and_near(design, params, low, moved)
        (coef, intercept), (near, level) = ((a[:, :-1, :], a[:, -1:, :]) for a in both)
    origin, origin_low = base.plus(origin) if base else (origin, None)
    return Parameters(coef, intercept, Local(origin, origin_low, near, level))


def _far_means(design: Design, columns: Locations) -> Array | None:
    """Those of the features, with 0 for near ones. None if it is plain that raw terms will do."""
    ops, (centre, offset, deviations) = backend_of(columns.centre), columns
    mean, features = centre + offset, (..., slice(design.X.shape[-1]))
    is_far = (abs(mean) > deviations)[features]
    has_moved = is_far | (design.origin.high != 0) if design.origin else is_far
    if ops.reads_freely and not (design.base or may_hold(has_moved)):
        return None
    return ops.xp.where(is_far, mean[features], 0.0)


def _raw_and_near(
    design: Design, params: Array, low: Array | None, moved: Array
) -> tuple[Array, tuple[Array, Array]]:
    """A point among the rows of X, and the polynomials `params` about zero and about that."""
    ops, degree, base = backend_of(params), design.model.degree, design.base
    xp, zero = ops.xp, Pair(*[ops.full(moved.shape, 0.0, moved)] * 2)
    used = design.origin or zero
    raw_zero = zero.minus(base) if base else zero
    origin = used.plus(moved).high
    shifts = raw_zero.minus(used), Pair.of(origin).minus(used)
    exact = Pair(params, xp.zeros_like(params) if low is None else low)
    values = ops.solve_batch(_recentred_exactly, exact, shifts, degree)
    constants = shifts[0].high, shifts[1].high
    return origin, ops.with_derivatives(values, _recentred_plainly, (params, degree), constants)


def _recentred_exactly(params: Pair, shifts: tuple[Pair, ...], degree: int) -> tuple[Array, ...]:
    def moved(params: Pair, shift: Pair) -> Array:
        return recentred(params, shift, degree).high

    patch = backend_of(params.high).patch
    return tuple(patch(anywhere(s.high != 0), params.high, moved, params, s) for s in shifts)


def _recentred_plainly(inputs: tuple[Array, int], shifts: tuple[Array, ...]) -> tuple[Array, ...]:
    return map_arrays(lambda shift: recentred(inputs[0], shift, inputs[1]), shifts)


def from_origin(pieces: tuple[Array, ...], origin: Array, origin_low: Array | None) -> Array:
    """The rows less an origin, in the float type of that. Large parts cancel before small join."""
    ops = backend_of(pieces[0])
    first, *rest = (a if a.dtype == origin.dtype else ops.joined([a], origin.dtype) for a in pieces)
    is_block = first.ndim == 3 and first.shape[0] == origin.shape[0] and origin.ndim == 3
    rows = ops.less_row(first, origin) if is_block else first - origin
    for piece in rest[:1]:
        rows = rows + piece
    rows = rows if origin_low is None else rows - origin_low
    return sum(rest[1:], rows)
