"""A tall problem that is wide once its rows of weight 0 are left out, as a padded task can be.

Its residual is as small as alpha, and the tall form would divide the rounding of that by alpha. So
it gets the equations of `Rows`, by the same products with the design. Their unknowns are `coef`
itself, and `dual` times the roots of the weights, which is idle in any other problem.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._numerics.dense import count, everywhere, may_hold, or_one, where_each
from ..solution import Solution
from .centred import WELL_CONDITIONED, Centred, Terms, known, over_tiny
from .rows import Parts, Rows


class Padded(NamedTuple):
    is_wide: Array
    roots: Array  #: of the weights, in those problems alone
    repeated: Array  #: and on their repeated rows alone
    dual: Array
    residual: Array
    whitener: Array  #: the identity in those problems

    @staticmethod
    def of(held: Centred, solution: Solution) -> "Padded | None":
        if not held.is_weighted or (held.penalty and held.penalty.change.shape[-1] > 1):
            return None
        ops, (rank, cond, *_) = backend_of(held.y), solution.verdict
        given = solution.plane.coef, solution.inverse.whitener, rank, cond
        padded = ops.solve_batch(_padded, _Table.of(held), held.y, *given)
        return padded if may_hold(padded.is_wide) else None

    def equations(self, data: Centred, residual: Array, unknown: Array) -> Parts:
        """What stands for the weighted residual in the gradient, and the misfit."""
        xp, present, roots = namespace(residual), self.roots > 0, or_one(self.roots)
        weighted = data.weights * known(self.residual, residual)
        dual, alpha = known(self.dual, unknown), xp.where(self.is_wide, data.alpha, 1.0)
        misfit = xp.where(present, weighted / roots - alpha * dual, 0.0)
        return xp.where(present, roots * dual, over_tiny(weighted, alpha)), misfit

    def inverse(self, held: Centred, values: Parts) -> Parts:
        ops = backend_of(held.y)
        return ops.patch_symmetric(self.is_wide, values, _by_present_rows, _Table.of(held))


class _Table(NamedTuple):
    terms: Terms
    weights: Array
    factors: Array | None
    alpha: Array
    is_centred: bool

    @staticmethod
    def of(held: Centred) -> "_Table":
        return _Table(held.terms, held.weights, held.factors(), held.alpha, held.is_centred)


def _padded(
    table: _Table, y: Array, coef: Array, whitener: Array, rank: Array, cond: Array
) -> Padded:
    ops, rows = backend_of(y), count(table.weights > 0, rank) - float(table.is_centred)
    xp, needed = ops.xp, (rows < rank) & (rank == coef.shape[-2]) & (cond > WELL_CONDITIONED)
    no, roots, dual = map(xp.zeros_like, (needed, table.weights, y))
    tall = Padded(no, roots, roots, dual, y - table.terms.times(coef), whitener)
    work = _as_wide, tall, table, y, coef
    return ops.patch_seldom(needed, tall, work, work)


def _as_wide(tall: Padded, table: _Table, y: Array, coef: Array) -> Padded:
    ops = backend_of(y)
    xp, roots = ops.xp, ops.xp.sqrt(table.weights)
    pick, rows = _present_rows(table)
    _, dual = rows.refined(xp.zeros_like(coef), pick.mT @ y)
    dual, is_repeated, apart = (
        pick @ a for a in (rows.rooted(dual), *rows.differences(pick.mT @ y))
    )
    residual = xp.where(roots > 0, apart + table.alpha * dual / or_one(roots), tall.residual)
    is_wide = everywhere(xp.isfinite(dual))  # dependent free columns stay with the tall form
    wide = Padded(is_wide, roots, roots * is_repeated, dual, residual, ops.eye(coef.shape[-2], y))
    return where_each(is_wide, wide, tall)


def _by_present_rows(values: Parts, table: _Table) -> Parts:
    pick, rows = _present_rows(table)
    misfit = -rows.unrooted(pick.mT @ values[1])
    coef, dual = rows.refined(values[0], misfit)
    return coef, pick @ rows.rooted(dual + rows.through(rows.cancelled, misfit) / table.alpha)


def _present_rows(table: _Table) -> tuple[Array, Rows]:
    terms, weights, factors, alpha, is_centred = table
    pick = _selection(weights > 0, terms.shifted.shape[-1], alpha)
    shifted, weights = pick.mT @ terms.shifted, pick.mT @ weights
    rows = Rows(shifted - terms.offset, weights, factors, alpha, None, 0 * weights, is_centred)
    if (repeats := rows.with_repeats().repeats) is not None:
        ops = backend_of(repeats)
        rows = rows._replace(
            dropped=ops.eye(pick.shape[-1], pick) - ops.xp.sqrt(repeats * repeats.mT)
        )
    return pick, rows.factorised()


def _selection(marks: Array, most: int, like: Array) -> Array:
    """A column with a 1 for each marked row. A sort or a running sum would gather sharded rows."""
    ops, xp = backend_of(like), namespace(like)

    def number_next(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, places, number = state
        is_next = left & (order == xp.max(xp.where(left, order, 0), axis=1, keepdims=True))
        return left & ~is_next, xp.where(is_next, number, places), number + 1

    order = xp.arange(marks.shape[1], device=ops.device(like))[:, None]
    start = marks, -xp.ones_like(marks, dtype=like.dtype), xp.zeros_like(like)
    _, places, _ = ops.loop(lambda state: state[0], number_next, start)
    return xp.astype(places == ops.arange(most, like), like.dtype)
