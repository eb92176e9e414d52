"""How the coefficients of a wide problem move with its data."""

from functools import partial
from operator import sub

from ..._backends import Array, backend_of, map_arrays
from ..._numerics.dense import or_one, total
from ..solution import Solution
from .centred import Centred, Unknowns, known, over_tiny
from .rows import Parts, rows_and_dual, solved_where


def moving_coef(data: Centred, held: Centred, solution: Solution) -> Array:
    """The equations are those of `Rows`, since the tall form would divide its rounding by alpha.

    The unknowns are kept apart, so that corrections can mend each: the `change` of `coef`, and
    those of `dual` that move it (`inside`) and that do not (`idle`).
    """
    (rows, dual), first = rows_and_dual(held, solution), solution.plane.coef
    ops, terms, factors = backend_of(first), data.terms.shifted - data.terms.offset, data.factors()
    # The change of `W A`, with each difference taken first: `dual` can reach 1 / alpha.
    xp, turn, shares = ops.xp, terms - rows.terms, 1.0
    if rows.weights is not None:
        turn, drift = map_arrays(sub, data.terms, held.terms)
        # `dual` takes in the change of a row's weight, which then costs no difference of products.
        present = rows.weights > 0
        shares = xp.where(present, data.weights / or_one(rows.weights), 1.0)
        turn = xp.where(present, rows.weights * turn, data.weights * terms)
    first_residual = dual.unfitted + rows.alpha * dual.values
    # A program cannot know which factor it needs.
    must_choose = ops.compiles and rows.graded is None

    def solved(needed: Array, pull: Array, misfit: Array) -> Parts:
        if must_choose:
            return solved_where(needed, rows, dual.is_hard, pull, misfit)
        # The steps of an eager `implicit_root` correct each other.
        return (rows.refined if ops.compiles else rows.step)(pull, misfit)

    def turning(moved: Array, apart: Array | float = 0.0) -> Array:
        """`apart` is huge and sums to zero, so it is kept from the mean that weights move."""
        pull = ops.cross(turn, moved + apart)
        return pull if rows.weights is None else pull - drift.mT * total(rows.weights * moved)

    def equations(unknowns: Unknowns) -> Unknowns:
        inside, idle, change = unknowns
        coef, moved = known(first, change), known(dual.values, inside + idle)
        residual = data.y - terms @ coef
        if rows.weights is not None:
            residual = shares * known(first_residual, residual)
        misfit = known(dual.unfitted, residual - data.alpha * moved)
        # What repeated rows leave unfitted pulls only as they move apart.
        apart = over_tiny(dual.is_repeated * misfit, or_one(data.alpha))
        pull = ops.cross(rows.terms, rows.weighted(inside)) + turning(moved, apart)
        astray = (change if factors is None else factors * coef) - pull
        # Dependent rows leave a misfit that no step removes, and it turns as the rows do.
        _, turned = solved(dual.has_unfitted, turning(misfit), xp.zeros_like(misfit))
        return misfit - xp.where(dual.has_unfitted, turned, 0.0), xp.zeros_like(idle), astray

    def inverse(values: Unknowns) -> Unknowns:
        misfit, _, astray = values
        found = solved(dual.is_rough, astray, -misfit)
        if must_choose:
            found = map_arrays(partial(xp.where, dual.is_rough), found, rows.step(astray, -misfit))
        change, inside = found
        idle = rows.unfitted(-misfit, change) - rows.through(rows.cancelled, misfit)
        return inside, rows.over_alpha(idle), change

    zero = map_arrays(xp.zeros_like, (dual.values, dual.values, first))
    return known(first, ops.implicit_root(equations, zero, inverse)[-1])
