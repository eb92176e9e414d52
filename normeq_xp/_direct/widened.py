"""A float32 problem that NumPy solves in float64, for a program that has no such type."""

from collections.abc import Callable

from .._backends import Array, map_arrays, namespace
from .._design.design import Design
from .._design.plane import Plane
from .._numerics.dense import (
    epsilon,
    largest,
    may_hold,
    norm,
    or_one,
    pick_rows,
    singular_values,
    total,
)
from .solution import Solution

#: NumPy can rescue a fit, but its derivatives stay in float32 and lose `eps cond`. Past this they
#: have no digit, so the fit is not `ok`, and a mask by that keeps them out.
MOST_DERIVATIVE_LOSS = 1 / 8

#: Rows in float32 that are this near to dependent are exactly so, as when they repeat.
DEPENDENT_ROWS = 1e13


def solve(ladder: Callable[[Design, Array], Solution], design: Design, alpha: Array) -> Solution:
    """By the whole `ladder`, and rounded back."""
    xp, given, eps = namespace(alpha), design.model.dtype, epsilon(alpha)
    design = design.in_float64()
    solution = ladder(design, xp.astype(alpha, xp.float64))
    (centre, coef, level), columns = solution.plane, solution.columns
    # The plane must stay where it is when its centre is rounded.
    rounding = xp.astype(centre, given) - centre
    plane = Plane(centre, coef, level + rounding @ coef)
    columns = columns._replace(offset=columns.offset - rounding)
    solution = solution._replace(plane=plane, columns=columns)
    _, cond, error, _ = solution.verdict
    is_lost = eps * cond > MOST_DERIVATIVE_LOSS
    is_wide = design.freedom(cond) < design.columns
    if may_hold(is_lost & is_wide) and not design.has_penalty_matrix:
        is_lost = is_lost & ~(is_wide & (eps * _cond_of_rows(design) <= MOST_DERIVATIVE_LOSS))
    solution = solution.with_error(xp.where(is_lost, xp.maximum(error, eps * cond), error))
    return map_arrays(lambda a: xp.asarray(a, dtype=given), solution)


def _cond_of_rows(design: Design) -> Array:
    """All that a wide problem's derivatives feel: not its units, absent rows or weak penalty."""
    terms, _, weights = design.block().with_weights()
    xp = namespace(terms)
    if design.model.intercept:  # a row is taken off first, which is exact
        terms = terms - pick_rows(terms, xp.argmax(weights, axis=1, keepdims=True))
        terms = terms - weights.mT @ terms / or_one(total(weights))
    terms = xp.sqrt(weights) * terms
    sizes = singular_values(terms / or_one(norm(terms)))
    ratios = or_one(largest(sizes)) / or_one(sizes)
    return largest(xp.where(ratios < DEPENDENT_ROWS, ratios, 1.0))
