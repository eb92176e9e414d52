"""A wide problem with a few free columns, by block elimination.

The dual form fits the penalised columns to y and to each free column, with coefficients `C`. Then
the free coefficients `b` minimise `|E (1, -b)|`, where `E` stacks the residuals of those fits on
their penalty rows. `C` is a minimum, so its own error reaches `b` only squared.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

from ..._backends import Array, backend_of, map_arrays
from ..._design.design import Design
from ..._design.rounding import coarsest_rounding, members, negligible
from ..._design.scaling import Scaling, survey
from ..._design.scatter import Mean, Scatter, less_mean, scatter
from ..._numerics.dense import (
    anywhere,
    count,
    epsilon,
    floored,
    frobenius,
    largest,
    may_hold,
    norm,
    or_one,
    smallest,
    spectral_norm,
    svd,
    total,
    worst,
)
from ..convergence import has_float64, tolerance, tolerance_at
from ..factor import STABLE_NOISE
from ..solution import Solution, Verdict
from . import refine
from .dual import DualFactor
from .products import Products

Solver = Callable[[Design, Array], Solution]

#: The parts of the answer cancel a little, so each is found this many times under the tolerance.
INNER_MARGIN = 4


def is_worth_trying(design: Design, alpha: Array) -> bool:
    """A compiled program cannot count the free columns, and leaves them to the SVD."""
    if design.penalty is None or not design.is_wide or design.model.degree > 1 or design.origin:
        return False
    ops = backend_of(alpha)
    if ops.compiles or ops.is_traced(design.penalty) or may_hold(~(alpha > 0)):
        return False
    is_free = design.penalty == 0
    many = int(ops.xp.sum(ops.xp.astype(is_free[0, ...], alpha.dtype)))
    return 0 < many < design.y.shape[1] - 1 and not may_hold(is_free != is_free[:1, ...])


class _Directions(NamedTuple):
    """The combinations of the free columns that the rank rule keeps, of least norm."""

    places: Array  #: (batch, p, n), in the caller's units
    dropped: Array  #: how many it does not keep
    tilt: Array  #: the relative error of that choice among equal fits

    @staticmethod
    def of(scaling: Scaling, terms: Array, select: Array) -> "_Directions":
        """`terms` are the free columns, centred, and `select` has a 1 in the place of each."""
        xp, eps = backend_of(terms).xp, epsilon(terms)
        live = xp.where(scaling.varies, 1 / or_one(scaling.spread), 0.0)
        inverse = select.mT @ (live * scaling.units.weighted_x)
        _, values, right = svd(terms * inverse.mT)
        noise = scaling.noise_within(scaling.grain.among(members(right, values)))
        shaken = norm(select.mT @ (noise * live) * right)
        kept = (values > negligible(floored(largest(values), 1.0), eps)) & (values > shaken)
        cond = largest(values) / smallest(xp.where(kept, values, 1.0))
        noise = cond * (STABLE_NOISE * eps + largest(xp.where(kept, 0.0, values)))

        # Only the columns that take part in a dependence are weighed by their sizes.
        tied = (norm(xp.where(kept, 0.0, right), -1) > negligible(cond, eps)) & (inverse > 0)
        sizes = 1 / or_one(inverse * (select.mT @ scaling.metric))
        shares = xp.where(tied, sizes / or_one(largest(xp.where(tied, sizes, 0.0))), 1.0) ** 2
        counts = count(kept, terms)
        n = max(int(xp.max(counts)), 1)
        places = select @ (inverse * xp.linalg.qr(shares * right[..., :n])[0])
        tilt = xp.where(anywhere(tied), noise / smallest(shares), 0.0)
        return _Directions(places, select.shape[-1] - counts, xp.where(counts == n, tilt, xp.inf))


def solve(
    dual: Solver, stable: Solver, design: Design, alpha: Array, made: Products | None = None
) -> Solution:
    """Given the `dual` ladder, and the `stable` rung for what this cannot certify.

    The kernel of `made` is that of the penalised columns, over the roots of their factors.
    """
    made = made or Products.of(design, design.block(), with_kernel=False)
    solution, dropped = _eliminated(dual, design, alpha, made)
    error, xp = solution.verdict.error, backend_of(alpha).xp
    # The stable rung stands a tiny factor in for 0, which magnifies the rounding of a dependence.
    rounding = max(epsilon(alpha), coarsest_rounding(design))
    limit = xp.where(dropped > 0, rounding**0.5, xp.full_like(alpha, tolerance(design)))
    return backend_of(alpha).patch(~(error <= limit), solution, stable, design, alpha)


def _fits(
    dual: Solver, design: Design, scaling: Scaling, made: Products, others: Array
) -> Solution:
    """Of the penalised columns, to y and to the `others`.

    The free ones stay in the table, which spares a copy, under factors that keep them at rounding.
    """
    ops, alpha, (X, y, weights) = backend_of(others), scaling.penalty.alpha, design.block()
    xp, factors, model = ops.xp, cast(Array, design.penalty), design.model
    squares = (scaling.spread / scaling.metric_unit) ** 2
    factors = xp.where(factors == 0, (1 + squares / alpha) / epsilon(alpha), factors)
    held = Design(X, xp.concat([y, others], axis=-1), weights, model, penalty=factors)

    others, mean = less_mean(others, weights, model.intercept)
    mean = Mean(mean.weight, *map_arrays(_joined, made.sums.mean[1:], mean[1:]))
    excess = mean.weight * mean.offset[..., -others.shape[-1] :] ** 2
    sums = Scatter(
        mean, _joined(made.sums.squares, ops.column_squares(others) - excess), None, None
    )
    made = made._replace(y=_joined(made.y, others), sums=sums)

    def precisely(held: Design, alpha: Array, factor: DualFactor) -> Solution:
        return refine.solve_precisely(held, alpha, factor)[0]

    found, trusted, factor = refine.solve_plainly(held, alpha, made, INNER_MARGIN)
    if has_float64(alpha):
        is_rough = trusted & (INNER_MARGIN * found.verdict.error > tolerance(held))
        found = ops.patch(is_rough, found, precisely, held, alpha, factor)
    failed = ~(trusted & (found.verdict.error <= tolerance_at(held, found.verdict.cond)))
    return ops.patch(failed, found, dual, held, alpha)


def _joined(left: Array, right: Array) -> Array:
    return backend_of(left).xp.concat([left, right], axis=-1)


def _eliminated(
    dual: Solver, design: Design, alpha: Array, made: Products
) -> tuple[Solution, Array]:
    """Its `inverse` is that of the penalised columns alone. Also the directions dropped."""
    ops, k, factors = backend_of(alpha), design.y.shape[-1], cast(Array, design.penalty)
    scaling = survey(design, alpha, partial(scatter, products=False), made.sums)[0]
    xp, unit, terms, block = ops.xp, scaling.units.weighted_x, made.terms, design.block()
    columns, (high, low) = ops.arange(design.columns, alpha), scaling.column_means
    select = xp.astype(columns[:, None] == columns[factors[0, :, 0] == 0], alpha.dtype)
    others = block.terms @ select - high @ select
    y_mean = (part / scaling.units.y for part in scaling.y_mean)
    centred, y, _ = block._replace(terms=others).centred([low @ select, 0 * low @ select], y_mean)
    places, dropped, tilt = _Directions.of(scaling, centred, select)
    inner = _fits(dual, design, scaling, made, others @ (select.mT @ places))

    def fitted(coef: Array) -> Array:  # `terms` lacks only the rounding of its mean
        offset = made.sums.mean.offset[..., : design.columns]
        return terms @ coef - xp.sqrt(block.with_weights().weights) * (offset @ coef)

    # Each column of `moves` is a way to change the coefficients: to fit y, or by one free column.
    fits = xp.where(factors == 0, 0.0, inner.plane.coef)
    first, moves = fits[..., :k], places - fits[..., k:]
    roots, norms = scaling.penalty.roots / unit, scaling.norms / unit
    seen, missed = fitted(moves), y - fitted(first)
    basis, root = xp.linalg.qr(xp.concat([seen, roots * moves], axis=1))
    inverse, target = ops.invert_upper(root), xp.concat([missed, -roots * first], axis=1)
    free = inverse @ (basis.mT @ target)
    coef, whitener = first + moves @ free, moves @ inverse

    y_spread, y_size = (a / scaling.units.weighted_y for a in (scaling.y_spread, scaling.y_size))
    levels, lengths = xp.sqrt(scaling.weight) * scaling.mean / unit, norm(norms * moves)
    size = or_one(xp.maximum(norm(norms * coef), design.model.result_eps * y_size))
    parts = y_spread + norm(norms * first) + lengths @ abs(free)  # which may cancel in `coef`
    of_fits = norm(norms * first) + norm(norms * fits[..., k:]) @ abs(free)
    gain, eps = spectral_norm(lengths.mT * inverse), epsilon(alpha)
    # Rounding: of the residuals, where they meet those of the answer and of the fit; and of QR.
    energy = eps * (gain * norm(missed - seen @ free) + spectral_norm(seen @ inverse) * parts)
    energy = energy + STABLE_NOISE * eps * spectral_norm(norm(root).mT * inverse) * norm(target)
    top = floored(spectral_norm(terms, 1 / or_one(norms)), 1.0)
    energy = energy + (inner.verdict.error * top) ** 2 * gain * parts
    of_level = norm(levels.mT @ whitener, -1) / or_one(y_size + total(abs(levels * coef)))
    error = (
        energy * xp.maximum(gain / size, of_level)
        + (inner.verdict.error * of_fits + eps * parts) / size
    )
    error = worst(error) + scaling.metric_error(design.model)

    cond = xp.maximum(inner.verdict.cond, top * frobenius(norms * whitener))
    error = xp.where(
        inner.verdict.rank == design.columns, error + tilt * worst(parts / size), xp.inf
    )
    verdict = Verdict(inner.verdict.rank - dropped, cond, error, inner.verdict.factorisation)
    return Solution(scaling.plane(coef), verdict, scaling.columns, inner.inverse, None), dropped
