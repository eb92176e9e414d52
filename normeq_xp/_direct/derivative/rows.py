"""The rows of a wide fit, held constant, and the solution of its optimality conditions:

    factors coef - Aᵀ W dual = pull,      A coef + alpha dual = misfit.

The fit's own factor, of `K + alpha`, serves most problems. A hard one needs a `GradedFactor`.

Rows that repeat share one `dual`. What their misfits differ by moves no coefficient, and is left
out: over alpha it is huge, and the columns would cancel it only to rounding.
"""

from operator import add
from typing import NamedTuple

from ..._backends import Array, backend_of, map_arrays, namespace
from ..._numerics.dense import (
    anywhere,
    epsilon,
    frobenius,
    largest,
    may_hold,
    norm,
    or_one,
    pick_rows,
    total,
)
from ..solution import Inverse, Solution
from ..wide.graded import GradedFactor
from .centred import WELL_CONDITIONED, Centred

#: The dual form loses `ratio²` in a column that dwarfs the rest, and a correction squares that
#: error. So it keeps every digit until the ratio has cost this share of them.
GRADED_DIGITS = 1 / 4

#: A correction by the fit's factor leaves `eps² cond³`, which passes `eps cond` at half the digits.
#: The bound is seldom reached, so it serves a little further.
SEMINORMAL_DIGITS = 0.6

#: Repeated rows that go unnoticed cost the derivative in alpha `eps cond⁴`. Up to this, they may.
REPEATS_LOSS = 1e-3

Parts = tuple[Array, Array]


class Rows(NamedTuple):
    terms: Array  #: `A`, centred
    weights: Array | None
    factors: Array | None  #: (batch, p, 1); None without `standardize` or a penalty
    alpha: Array
    whitener: Array  #: `whitener whitenerᵀ` inverts `K + alpha`
    dropped: Array  #: the combinations of rows that it leaves out
    is_centred: bool
    graded: GradedFactor | None = None  #: if it serves the whole batch
    repeats: Array | None = None  #: (batch, m, m), to average over the rows that are the same

    @staticmethod
    def of(held: Centred, solution: Solution) -> "Rows":
        weights = held.weights if held.is_weighted else None
        terms, (_, whitener, dropped) = held.terms.shifted - held.terms.offset, solution.inverse
        if held.penalty is not None:  # the factor may be that of the penalised columns alone
            dropped = namespace(terms).where(held.alpha > 0, 0.0, dropped)
        return Rows(terms, weights, held.factors(), held.alpha, whitener, dropped, held.is_centred)

    @property
    def roots(self) -> Array:
        xp = namespace(self.terms)
        return xp.ones_like(self.terms[..., :1]) if self.weights is None else xp.sqrt(self.weights)

    @property
    def cancelled(self) -> Array:
        """The combination of rows that centring cancels. It is no dependence, and is kept apart."""
        return self.roots / or_one(norm(self.roots)) * float(self.is_centred)

    @property
    def dependences(self) -> Array:
        cancelled = self.cancelled
        return self.dropped - cancelled * (cancelled.mT @ self.dropped)

    def weighted(self, a: Array) -> Array:
        return a if self.weights is None else self.weights * a

    def averaged(self, a: Array) -> Array:
        return a if self.repeats is None else self.repeats @ a

    def differences(self, y: Array) -> Parts:
        """Which rows repeat, as ones, and how far `y` is from its mean over them."""
        xp = namespace(y)
        if self.repeats is None:
            return xp.zeros_like(self.roots), xp.zeros_like(y)
        y = y - pick_rows(y, xp.argmax(self.repeats, axis=-1, keepdims=True))  # exact, if equal
        return xp.sign(total(xp.sign(self.repeats), -1) - 1), y - self.averaged(y)

    def look_alike(self, units: Array | float = 1.0) -> Array:
        """Which pairs of rows have one fingerprint, and so may be the same."""
        ops, terms = backend_of(self.terms), self.terms
        prints = total(terms * (ops.xp.sin(ops.arange(terms.shape[-1], terms) + 1) / units), -1)
        alike = prints == prints.mT
        return alike if self.weights is None else alike & (self.weights > 0) & (self.weights.mT > 0)

    def may_repeat(self) -> Array:
        eye = backend_of(self.terms).eye(self.terms.shape[1], self.terms)
        return anywhere(self.look_alike() & (eye == 0))

    def with_repeats(self) -> "Rows":
        if not may_hold(self.may_repeat()):
            return self
        ops, m = backend_of(self.terms), self.terms.shape[1]
        xp, terms, weights = ops.xp, self.terms, self.roots**2
        alike = xp.astype(self.look_alike(or_one(norm(terms))), terms.dtype)
        first = xp.argmax(alike, axis=-1, keepdims=True)
        is_same = xp.all(pick_rows(terms, first) == terms, axis=-1, keepdims=True)
        is_same = is_same & (weights > 0) & (self.alpha > 0)
        shares = xp.where(is_same & is_same.mT & (first == first.mT), weights.mT, 0.0)
        repeats = xp.where(is_same, shares / or_one(total(shares, -1)), ops.eye(m, terms))
        return self._replace(repeats=repeats) if may_hold(repeats != xp.sign(repeats)) else self

    def over_alpha(self, misfit: Array) -> Array:
        return misfit * namespace(misfit).where(self.alpha > 0, 1 / or_one(self.alpha), 0.0)

    def rooted(self, misfit: Array) -> Array:
        """For a factor, which is of the rows times the roots of their weights."""
        return misfit if self.weights is None else self.roots * misfit

    def unrooted(self, dual: Array) -> Array:
        if self.weights is None:
            return dual
        return namespace(dual).where(self.weights > 0, dual / or_one(self.roots), 0.0)

    def through(self, factor: Array, misfit: Array) -> Array:
        """`factor factorᵀ`, on a misfit that is not weighted."""
        return self.unrooted(factor @ backend_of(misfit).cross(factor, self.rooted(misfit)))

    def unfitted(self, misfit: Array, coef: Array) -> Array:
        """What `coef` must leave of `misfit`, on dependent rows and absent ones."""
        left = self.through(self.dependences, misfit)
        if self.weights is None:
            return left
        return namespace(left).where(self.weights > 0, left, misfit - self.terms @ coef)

    def step(self, pull: Array, misfit: Array) -> Parts:
        """`coef`, and the part of `dual` that moves it, as well as the factor gives them."""
        if self.graded is not None:
            coef, dual = self.graded.solve(pull, self.rooted(self.averaged(misfit)))
            return coef, self.averaged(self.unrooted(dual))
        factors = 1.0 if self.factors is None else self.factors
        misfit = misfit - self.terms @ (pull / factors)
        dual = self.through(self.whitener, misfit - self.through(self.cancelled, misfit))
        return (pull + backend_of(pull).cross(self.terms, self.weighted(dual))) / factors, dual

    def refined(self, pull: Array, misfit: Array) -> Parts:
        """The same with a correction."""
        coef, dual = first = self.step(pull, misfit)
        pull = pull - (coef if self.factors is None else self.factors * coef)
        pull = pull + backend_of(pull).cross(self.terms, self.weighted(dual))
        coef, dual = map_arrays(
            add, first, self.step(pull, misfit - self.terms @ coef - self.alpha * dual)
        )
        return coef, dual - self.through(self.cancelled, dual)

    def factorised(self, is_full: Array | None = None) -> "Rows":
        xp = namespace(self.terms)
        factors = xp.ones_like(self.terms[:, :1, :].mT) if self.factors is None else self.factors
        null = self.dependences
        # What rounding has left of `cancelled` there lies along a weak direction.
        for _ in range(2):
            null = null @ (null.mT @ null)
        null = xp.concat([null, self.cancelled], axis=-1)
        is_full = self.alpha >= 0 if is_full is None else is_full
        graded = GradedFactor.of(self.terms, self.roots, factors, self.alpha, null, is_full)
        return self.with_repeats()._replace(graded=graded)


class Dual(NamedTuple):
    values: Array
    unfitted: Array  #: `y - A coef - alpha dual`, left by repeated rows, or dependent ones
    is_repeated: Array
    has_unfitted: Array  #: whether alpha is 0 and rows are dependent, now or once the data move
    is_rough: Array  #: whether the fit's factor needs a correction
    is_hard: Array  #: or will not do at all


def rows_and_dual(held: Centred, solution: Solution) -> tuple[Rows, Dual]:
    ops, rows, coef = backend_of(held.y), Rows.of(held, solution), solution.plane.coef
    if held.penalty is None:
        given = held.y, coef, solution.inverse, solution.verdict.cond
        dual = ops.solve_batch(_first_dual, rows, *given)
        if ops.compiles or not may_hold(dual.is_hard):
            return rows, dual
    rows, no = rows.factorised(solution.verdict.rank == coef.shape[-2]), rows.alpha < 0
    _, inside = rows.refined(ops.xp.zeros_like(coef), held.y)
    return rows, _dual_from(inside, rows, held.y, coef, no, no)


def solved_where(needed: Array, rows: Rows, is_hard: Array, pull: Array, misfit: Array) -> Parts:
    """`refined`, for the problems that need it alone, and out of the way of a compiler."""
    given = pull, rows.rooted(misfit)
    coef, negated = backend_of(pull).patch_symmetric(needed, given, _symmetric, rows, is_hard)
    return coef, -rows.unrooted(negated)


def _symmetric(given: Parts, rows: Rows, is_hard: Array) -> Parts:
    coef, dual = _by_either_factor(rows, is_hard, given[0], rows.unrooted(given[1]))
    return coef, -rows.rooted(dual)


def _by_either_factor(rows: Rows, is_hard: Array, pull: Array, misfit: Array) -> Parts:
    def graded(rows: Rows, pull: Array, misfit: Array) -> Parts:
        return rows.factorised().refined(pull, misfit)

    return backend_of(pull).patch(is_hard, rows.refined(pull, misfit), graded, rows, pull, misfit)


def _first_dual(rows: Rows, y: Array, coef: Array, inverse: Inverse, cond: Array) -> Dual:
    ops, of_rows = backend_of(y), inverse.cond()
    rough = (of_rows > WELL_CONDITIONED) | (cond > WELL_CONDITIONED) | anywhere(rows.dropped != 0)
    special = rough if rows.weights is None else rough | anywhere(rows.weights == 0)
    if may_hold(is_frail := epsilon(y) * of_rows**4 > REPEATS_LOSS):
        special = special | (is_frail & rows.may_repeat())
    first, no = rows.through(rows.whitener, y), ops.xp.zeros_like(rough)
    work = _careful_dual, rows, y, coef, of_rows, rough
    plain = Dual(first, ops.xp.zeros_like(y), ops.xp.zeros_like(y[..., :1]), no, no, no)
    return ops.patch_seldom(special, plain, work, work)


def _careful_dual(rows: Rows, y: Array, coef: Array, of_rows: Array, rough: Array) -> Dual:
    eps, found = epsilon(y), rows.with_repeats()
    is_hard = (of_rows > eps**-SEMINORMAL_DIGITS) | _has_giants(rows, eps**-GRADED_DIGITS)
    is_hard = is_hard | anywhere(found.differences(y)[0] > 0)
    _, inside = _by_either_factor(rows, is_hard, namespace(y).zeros_like(coef), y)
    return _dual_from(inside, found, y, coef, rough | is_hard, is_hard)


def _dual_from(inside: Array, rows: Rows, y: Array, coef: Array, *flags: Array) -> Dual:
    xp, is_free = namespace(y), rows.alpha == 0
    is_repeated, apart = rows.differences(y)
    unfitted = rows.averaged(y - rows.terms @ coef)
    unfitted = rows.averaged(rows.unfitted(unfitted, xp.zeros_like(coef)))
    others = rows.dependences  # than the repeats, which leave only rounding here
    if rows.repeats is not None:
        others = rows.rooted(rows.averaged(rows.unrooted(others)))
    is_left = (frobenius(others) > 0.5) | (rows.roots == 0)
    values, has_null = inside + rows.over_alpha(xp.where(is_left, unfitted, 0.0)), anywhere(is_left)
    return Dual(values, xp.where(is_free, unfitted, apart), is_repeated, is_free & has_null, *flags)


def _has_giants(rows: Rows, ratio: float) -> Array:
    """Whether a few columns exceed the others, and the penalty, by this `ratio`."""
    xp, squares = namespace(rows.terms), total(rows.weighted(rows.terms * rows.terms))
    sizes = xp.sqrt(squares if rows.factors is None else squares / rows.factors.mT)
    are_few = (
        total(xp.astype(sizes * ratio > largest(sizes), sizes.dtype), -1) < rows.terms.shape[1]
    )
    return are_few & (largest(sizes) * largest(norm(rows.whitener, -1)) > ratio)
