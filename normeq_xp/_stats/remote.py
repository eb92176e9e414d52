"""Rows whose leverage `h` is so near 1 that `1 - h` and the residual lose their digits.

Fit the target that is 1 at such a row and 0 elsewhere. Its residuals `v` at the other rows give

    h (1 - h) = Σ v²,    h e = Σ v e,

with no cancellation, and its parameters are how the fit moves with the row's y. They are refined
on the uncentred columns, since a far row drags the mean away from all the others.
"""

from typing import NamedTuple

from .._backends import Array, backend_of
from .._design.design import Design
from .._design.rounding import negligible, worst_eps
from .._numerics.dense import floored, total
from .absorb import Absorbed
from .survey import Survey

#: A row is remote if `1 - h` is under this share of what its absorbed group leaves. The leverages
#: sum to the rank, so few are.
WIDEST_GAP = 1e-3

#: After the first two, each pass resolves a row that is another `1 / eps` times further out.
PASSES = 5

#: Residuals whose squares still fall by this factor in the last pass are on their way to 0.
STILL_FALLING = 2


class Remote(NamedTuple):
    """A place for each of `n` remote rows. Spare places hold zeros."""

    gaps: Array  #: (batch, n, 1), `1 - h`; 0 if the row is fitted by force
    errors: Array  #: (batch, n, k)
    coordinates: Array  #: (batch, p + 1, n), of the rows in the basis
    moves: Array  #: (batch, p + 1, n), the parameters for `Basis.points`

    @staticmethod
    def none(errors: Array, columns: int, absorbed: Absorbed | None) -> "Remote":
        """With room for all. In a group of two, the effect takes half of each row's leverage."""
        ops, (batch, _, k), size = backend_of(errors), errors.shape, columns + 1
        n = 2 * size if absorbed else size
        gaps, errors, zeros = (
            ops.full((batch, *shape), 0.0, errors) for shape in ((n, 1), (n, k), (size, n))
        )
        return Remote(gaps, errors, zeros, zeros)


def leverages(in_columns: Array, absorbed: Absorbed | None) -> tuple[Array, Array, Array]:
    """`h` and `1 - h`, with any groups' share; and whether that makes the row remote."""
    room = absorbed.others if absorbed else 1.0
    gaps = room - in_columns
    return in_columns + absorbed.shares if absorbed else in_columns, gaps, gaps < WIDEST_GAP * room


def remote_rows(
    design: Design, places: Array, errors: Array, survey: Survey, absorbed: Absorbed | None
) -> Remote:
    """`places` is `(batch, m, 1)`: the remote rows counted from 1, and 0 for the others."""
    ops, none = backend_of(errors), Remote.none(errors, design.columns, absorbed)
    xp, columns, groups = ops.xp, [places, errors], None
    if absorbed:
        columns += [xp.astype(absorbed.groups.codes, errors.dtype), xp.sqrt(absorbed.shares)]
        groups = gathered(xp.concat(columns[2:], axis=-1), places, none.gaps.shape[1]).mT
    marked = design._replace(y=xp.concat(columns, axis=-1))
    return ops.patch(total(places) > 0, none, _refined, marked, survey, groups, none)


def gathered(values: Array, places: Array, size: int) -> Array:
    """The remote rows of `values`, each in its place."""
    ops = backend_of(values)

    def kernel(rows: _Marked) -> Array:
        return (_in_places(rows.places, size) * rows.weights).mT @ rows.values

    def gather(values: Array, places: Array) -> Array:
        marked = _Marked(values, places, ops.xp.ones_like(places))
        return ops.fold_rows(kernel, ops.xp.add, marked, size + values.shape[-1])

    none = ops.full((values.shape[0], size, values.shape[-1]), 0.0, values)
    return ops.patch(total(places) > 0, none, gather, values, places)


class _Marked(NamedTuple):
    values: Array
    places: Array
    weights: Array  #: 0 where a backend pads a block


def _in_places(places: Array, size: int) -> Array:
    """For each row, 1 in the column of its place."""
    ops = backend_of(places)
    return ops.xp.astype(places == ops.arange(size, places) + 1, places.dtype)


def _refined(design: Design, survey: Survey, groups: Array | None, start: Remote) -> Remote:
    """`groups` has the code of each remote row's absorbed group, above the root of its share."""
    ops, (_, size, k), basis = backend_of(start.gaps), start.errors.shape, survey.basis
    xp, units = ops.xp, survey.spread.units
    State = tuple[Array, Array, Remote]

    def refine(state: State) -> State:
        done, before, now = state

        def kernel(rows: Design) -> tuple[Array, ...]:
            terms, _, weights = rows._replace(y=rows.y[..., :1]).block().scaled(units)
            points = xp.concat([xp.ones_like(weights), terms], axis=-1)
            offsets, points = basis.offsets(points) * xp.sqrt(weights), points * xp.sqrt(weights)
            own = _in_places(rows.y[..., :1], size)
            fitted = points @ now.moves
            if groups is not None:  # after the first pass, the row's own group has moved too
                codes, roots = rows.y[..., -2:-1], rows.y[..., -1:] * xp.sign(weights * done)
                fitted += xp.where(codes == groups[:, :1, :], roots * groups[:, 1:, :], 0.0)
            misses = (own - 1) * fitted
            sizes = (1 - own) * (xp.abs(points) @ xp.abs(now.moves))
            squares = total(misses * misses).mT, total(sizes * sizes).mT
            errors = misses.mT @ rows.y[..., 1 : 1 + k]
            return *squares, errors, offsets.mT @ own, offsets.mT @ misses

        squares, sizes, errors, own, others = design.sum(kernel)
        gaps = 2 * squares / (1 + xp.sqrt(floored(1 - 4 * squares, 0.0)))
        # The row's own residual is 1 at the start, and then its gap.
        pull = others + own * xp.where(done == 0, 1.0, gaps.mT)
        moves = now.moves + basis.uncentred(basis.whitener @ (basis.whitener.mT @ pull))
        rounding = negligible(xp.sqrt(sizes), worst_eps(design, sizes))
        forced = (xp.sqrt(squares) <= rounding) | (STILL_FALLING * squares < before)
        found = xp.where(forced, 0.0, gaps), errors / (1 - gaps), basis.whitener.mT @ own, moves
        return done + 1, squares, Remote(*found)

    first = start.gaps[:, :1, :], start.gaps, start
    return ops.loop(lambda state: state[0] < PASSES, refine, first)[2]
