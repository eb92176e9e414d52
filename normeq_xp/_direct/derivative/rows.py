"""The rows of a wide fit and their factor, held constant, and the `dual` that they give."""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._numerics.dense import anywhere, epsilon, largest, norm, or_one, total
from ..solution import Solution
from .centred import WELL_CONDITIONED, Centred

#: The dual form loses `ratio²` in a column that dwarfs the rest, and two corrections win back
#: `(eps ratio)²`. So it gets all there are once the ratio has cost this share of the digits.
GRADED_DIGITS = 1 / 4

#: They stall at an error of `eps³ ratio⁴`, which is large once the ratio has cost this share.
HOPELESS_DIGITS = 2 / 3


class Rows(NamedTuple):
    terms: Array  #: `A`, centred
    weights: Array | None
    metric: Array | None  #: (batch, 1, p), squared; None without `standardize`
    alpha: Array
    whitener: Array  #: `whitener whitenerᵀ` inverts `K + alpha`
    dropped: Array  #: the combinations of rows that it leaves out
    is_centred: bool

    @staticmethod
    def of(held: Centred, solution: Solution) -> "Rows":
        weights = held.weights if held.is_weighted else None
        metric = held.metric_squared().mT if held.is_standardized else None
        terms, (_, whitener, dropped) = held.terms.shifted - held.terms.offset, solution.inverse
        return Rows(terms, weights, metric, held.alpha, whitener, dropped, held.is_centred)

    @property
    def spread(self) -> Array:
        """`Sᵀ`."""
        weighted = self.terms if self.weights is None else self.weights * self.terms
        return weighted if self.metric is None else weighted / self.metric

    @property
    def cancelled(self) -> Array:
        """The combination of rows that centring cancels. It is no dependence, and is kept apart."""
        xp = namespace(self.terms)
        roots = xp.ones_like(self.terms[..., :1]) if self.weights is None else xp.sqrt(self.weights)
        return roots / or_one(norm(roots)) * float(self.is_centred)

    def over_alpha(self, misfit: Array) -> Array:
        return misfit * namespace(misfit).where(self.alpha > 0, 1 / or_one(self.alpha), 0.0)

    def through(self, factor: Array, misfit: Array) -> Array:
        """`factor factorᵀ`, which is for weighted rows, on a misfit that is not weighted."""
        ops = backend_of(misfit)
        if self.weights is None:
            return factor @ ops.cross(factor, misfit)
        roots = ops.xp.sqrt(self.weights)
        return ops.xp.where(
            roots > 0, factor @ ops.cross(factor, roots * misfit) / or_one(roots), 0.0
        )

    def outside(self, misfit: Array, unfitted: Array) -> Array:
        """The part of `dual` that moves no coefficient until the data move."""
        cancelled = self.cancelled
        idle = self.through(self.dropped - cancelled * (cancelled.mT @ self.dropped), misfit)
        if self.weights is not None:
            idle = namespace(idle).where(self.weights > 0, idle, unfitted)
        return self.over_alpha(idle)

    def has_giants(self, ratio: float) -> Array:
        """Whether a few columns exceed the others, and the penalty, by this `ratio`."""
        xp = namespace(self.terms)
        sizes = xp.sqrt(total(self.spread * self.terms))
        are_few = (
            total(xp.astype(sizes * ratio > largest(sizes), sizes.dtype), -1) < self.terms.shape[1]
        )
        return are_few & (largest(sizes) * largest(norm(self.whitener, -1)) > ratio)


class Dual(NamedTuple):
    values: Array
    unfitted: Array  #: `y - A coef - alpha dual`, which only dependent rows at alpha 0 leave
    is_rough: Array  #: whether derivatives need a correction
    is_graded: Array  #: or several
    is_hopeless: Array

    @staticmethod
    def of(rows: Rows, y: Array, solution: Solution) -> "Dual":
        ops, given = (
            backend_of(y),
            (solution.plane.coef, solution.inverse.root, solution.verdict.cond),
        )
        return ops.solve_batch(_solve, rows, y, *given)


def _solve(rows: Rows, y: Array, coef: Array, root: Array, cond: Array) -> Dual:
    ops, of_rows = backend_of(y), largest(norm(root)) * largest(norm(rows.whitener, -1))
    rough = (of_rows > WELL_CONDITIONED) | (cond > WELL_CONDITIONED) | anywhere(rows.dropped != 0)
    rough = rough if rows.weights is None else rough | anywhere(rows.weights == 0)
    first, no = rows.through(rows.whitener, y), ops.xp.zeros_like(rough)
    work = _corrected, rows, y, coef, first
    return ops.patch_seldom(rough, Dual(first, ops.xp.zeros_like(y), no, no, no), work, work)


def _corrected(rows: Rows, y: Array, coef: Array, first: Array) -> Dual:
    ops, eps, residual = backend_of(y), epsilon(y), y - rows.terms @ coef
    misfit = y - rows.terms @ ops.cross(rows.spread, first) - rows.alpha * first
    dual = first + rows.through(rows.whitener, misfit) + rows.outside(residual, residual)
    graded, hopeless = (rows.has_giants(eps**-share) for share in (GRADED_DIGITS, HOPELESS_DIGITS))
    return Dual(dual, residual - rows.alpha * dual, ops.xp.ones_like(graded), graded, hopeless)
