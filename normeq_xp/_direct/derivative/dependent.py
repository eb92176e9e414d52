"""Columns of a tall ridge problem that are exactly dependent, where there is only float32.

Only the penalty holds the coefficients along a dependence, so any rounding there is divided by
alpha. So those directions are taken out of the whitener. The coefficients then move along them only
as the columns come apart, or the penalty changes its shape.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, map_arrays, namespace
from ..._design.design import Block
from ..._design.triangle import square_factor
from ..._numerics.dense import anywhere, diagonal, epsilon, norm, or_one, total
from ..convergence import has_float64
from ..factor import GRAM_NOISE
from ..solution import Solution
from .centred import Centred, over_tiny

#: A dependence that goes unnoticed may cost the derivatives this much.
UNNOTICED_LOSS = 1e-3

#: Singular values of unit columns that are only the rounding of their QR. NumPy works in float64,
#: and so can tell an exact dependence from one that holds to the rounding of float32.
NULL_IN_FLOAT32, NULL_IN_FLOAT64 = 1e-6, 1e-12


class Dependent(NamedTuple):
    is_found: Array
    whitener: Array
    dropped: Array  #: in those problems, the inverse of the penalty's form on the dependences

    @staticmethod
    def of(held: Centred, solution: Solution, whitener: Array, is_tall: Array) -> "Dependent":
        """The loss is `eps cond²`, and in alpha that over the penalty's share of the curvature."""
        ops, coef, (rank, cond, *_) = backend_of(whitener), solution.plane.coef, solution.verdict
        pull = held.penalty_times(coef)
        share = total(ops.times(pull.mT, whitener) ** 2, -1).mT / or_one(total(coef * pull))
        is_harmful = anywhere(epsilon(cond) * cond * cond > UNNOTICED_LOSS * share)
        # Each dependence adds 1 to this trace.
        is_possible = total(total(whitener * held.penalty_times(whitener)), -1) > 0.5
        needed = is_tall & (rank == coef.shape[-2]) & is_possible & is_harmful
        table = held._replace(y=None, x_offset=None, y_mean=None)
        return ops.solve_batch(_where_needed, needed, whitener, solution.inverse.dropped, table)

    def drift(self, data: Centred, held: Centred, coef: Array, weighted: Array) -> Array:
        """What `dropped` turns into that move. `weighted` is the weighted residual."""
        xp = namespace(coef)
        alpha = xp.where(self.is_found, data.alpha, 1.0)
        dual = xp.where(self.is_found, weighted, 0.0)
        drift = over_tiny((dual.mT @ (data.terms.shifted - held.terms.shifted)).mT, alpha)
        if data.penalty or data.is_standardized:
            moved, still = (a._replace(alpha=1.0).penalty_times(coef) for a in (data, held))
            drift = drift - xp.where(self.is_found, moved - still, 0.0)
        return drift


def _where_needed(needed: Array, whitener: Array, dropped: Array, held: Centred) -> Dependent:
    ops, none = backend_of(needed), Dependent(needed, whitener, dropped)
    return ops.patch_seldom(needed, none, (_found, whitener, held), (_in_float64, whitener, held))


def _in_float64(whitener: Array, held: Centred) -> Dependent:
    is_found, *rest = _found(*map_arrays(lambda a: a.astype(float), (whitener, held)))
    return Dependent(is_found, *(a.astype(whitener.dtype) for a in rest))


def _found(whitener: Array, held: Centred) -> Dependent:
    ops, p = backend_of(whitener), whitener.shape[-1]
    xp, terms, weights = ops.xp, held.terms.shifted - held.terms.offset, held.weights
    if held.is_centred:  # again, for the rounding of the means
        terms = terms - weights.mT @ terms / total(weights)
    if ops.reads_freely and _are_independent(xp.sqrt(weights) * terms):
        return Dependent(xp.zeros_like(held.alpha) > 0, whitener, xp.zeros_like(whitener))
    upper = ops.fold_rows(
        lambda rows: square_factor(xp.sqrt(rows.weights) * rows.terms),
        square_factor,
        Block(terms, None, weights),
        p,
    )
    eye = ops.eye(p, upper)
    form = held._replace(alpha=xp.ones_like(held.alpha)).penalty_times(eye)
    sizes, least = or_one(norm(upper)).mT, NULL_IN_FLOAT64 if has_float64(eye) else NULL_IN_FLOAT32
    _, values, directions = xp.linalg.svd(upper / sizes.mT)
    is_null = values[..., None] < least
    # Unlike a basis, a projection keeps apart the dependences of columns in different units.
    projection = directions.mT @ xp.where(is_null, directions, 0.0)
    projection = xp.where(abs(projection) > least, projection, 0.0)
    null, rest = projection / sizes, (eye - projection) / sizes
    matrix = null.mT @ form @ null + rest.mT @ (or_one(diagonal(form)) * rest)
    inverse = null @ ops.solve(matrix, null.mT)
    return Dependent(anywhere(is_null), whitener - inverse @ form @ whitener, inverse)


def _are_independent(rows: Array) -> bool:
    """Whether their Gram matrix shows that, for a fraction of the cost of QR and an SVD."""
    ops = backend_of(rows)
    gram = ops.gram(rows)
    noise = GRAM_NOISE * rows.shape[-1] * epsilon(gram) * diagonal(gram)
    return bool(ops.xp.all(diagonal(ops.cholesky(ops.plus_diagonal(gram, -noise))) > 0))
