"""Least squares on products of features that lie far from zero.

With an intercept and no penalty, the origin of the features changes nothing but the rounding. Raw
powers of years are nearly parallel, so a fit that is in doubt is made again about the centre. The
penalty and the least norm are in raw terms, so the raw answer stands wherever it is sound.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.plane import Locations, Plane
from .._design.polynomial import expand, recentred
from .._design.raw_powers import is_buried
from .._design.scatter import feature_spread
from .._numerics.dense import (
    anywhere,
    epsilon,
    norm,
    or_one,
    total,
    where_each,
    worst,
)
from .._numerics.pair import Pair
from .convergence import tolerance
from .doubt import DOUBTFUL_DIGITS
from .solution import Solution

#: With an error above this, not even the fitted values of a raw fit can be relied on.
USELESS_ERROR = 1e-3

Solver = Callable[..., Solution]
Located = tuple[Solution, Pair]


def reconsidered(
    design: Design,
    alpha: Array,
    raw: Solution,
    solve: Solver,
    *arguments: Any,
    spread: tuple[Array, Array] | None = None,
) -> Located:
    """`raw`, or a better solution about another origin; and the origin.

    That comes from `solve(design, alpha, *arguments)`. Without the rows, give the features' mean
    and deviation as `spread`.
    """
    ops, (rank, cond, error, _), p = backend_of(alpha), raw.verdict, design.columns
    most = p if spread or not design.is_wide else design.freedom(rank)
    limit = epsilon(alpha) ** -DOUBTFUL_DIGITS
    short = rank < most
    doubtful = ops.pointwise(_is_doubtful, alpha, short, rank, cond, error, float(p), limit)
    zero = ops.full((alpha.shape[0], 1, design.X.shape[-1]), 0.0, alpha)
    located = raw, design.origin or Pair(zero, zero)

    def examined(
        design: Design, alpha: Array, located: Located, short: Array, spread: Any, *arguments: Any
    ) -> Located:
        raw, origin = located
        centre, deviation = spread or feature_spread(design)
        buried = short & is_buried(centre - origin.high, deviation, design.model.degree)
        unsure = raw.with_error(ops.xp.where(buried, ops.xp.inf, raw.verdict.error))
        if not design.model.intercept:
            return unsure, origin
        wanted = buried | (raw.verdict.rank == p) | ~(raw.verdict.error < USELESS_ERROR)
        problem = design, alpha, located, centre, deviation
        return ops.patch(wanted, located, partial(_about_centre, solve), *problem, *arguments)

    problem = design, alpha, located, short, spread
    return ops.patch(doubtful, located, examined, *problem, *arguments)


def _is_doubtful(
    xp: Any, alpha: Array, short: Array, rank: Array, cond: Array, error: Array, *given: float
) -> Array:
    columns, limit = given
    is_rough = xp.logical_not(error * limit < 1) | ((rank == columns) & (cond > limit))
    return (alpha == 0) & (short | is_rough)


def _about_centre(
    solve: Solver,
    design: Design,
    alpha: Array,
    located: Located,
    centre: Array,
    deviation: Array,
    *arguments: Any,
) -> Located:
    xp, (raw, raw_origin), p = namespace(alpha), located, design.columns
    origin = Pair.of(centre)
    centred = solve(design._replace(origin=origin), alpha, *arguments)
    rank, cond, error, _ = centred.verdict
    shift = raw_origin.minus(origin).high
    error = error * magnification(design, centred.plane, centred.columns, shift, deviation)
    # Among equal fits it has not the least norm in raw terms, so only its predictions are right.
    error = xp.where((rank < p) & ~xp.isnan(error), xp.inf, error)
    # `cond` stays that of the raw terms, which is beyond measure if they have lost a direction.
    cond = xp.where(
        rank == raw.verdict.rank, raw.verdict.cond, xp.maximum(cond, 1 / epsilon(cond) + 0 * cond)
    )
    centred = centred._replace(verdict=centred.verdict._replace(cond=cond, error=error))

    as_good = (rank == p) & ((error <= raw.verdict.error) | (error <= tolerance(design)))
    wins = as_good | (rank > raw.verdict.rank) | ~(raw.verdict.error < USELESS_ERROR)
    wins &= ~anywhere(xp.isnan(centred.plane.coef))
    return where_each(wins, (centred, origin), located)


def magnification(
    design: Design, plane: Plane, columns: Locations, shift: Array, deviation: Array
) -> Array:
    """The most by which a relative error grows on the way to raw terms, `shift` away."""
    xp, degree, (centre, coef, level) = namespace(shift), design.model.degree, plane
    sizes = or_one(columns.deviations).mT
    least = design.model.result_eps * xp.abs(level)
    scale = xp.maximum(norm(sizes * coef), least)
    params = xp.concat([coef, level - centre @ coef], axis=1)
    found = recentred(params, shift, degree)
    miss = recentred(xp.concat([scale / sizes, scale], axis=1), xp.abs(shift), degree)

    # The sizes of the raw terms may overflow where their products with the coefficients do not.
    reach = xp.abs(shift) + deviation
    root, level_share = (
        expand(a, degree).mT for a in (xp.sqrt(reach), xp.abs(shift) / or_one(reach))
    )
    found_terms, miss_terms = (xp.abs(a[:, :-1, :]) * root * root for a in (found, miss))
    spread_share = 1 - level_share
    on_coef = total(miss_terms * spread_share) / or_one(total(found_terms * spread_share) + least)
    terms = total(found_terms * level_share) + xp.abs(level) + scale
    return worst(xp.maximum(on_coef, miss[:, -1:, :] / or_one(terms)))
