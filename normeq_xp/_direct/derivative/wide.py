"""How the coefficients of a wide problem move with its data."""

from ..._backends import Array, backend_of, map_arrays
from ..._backends.portable.derivatives import MOST_CORRECTIONS
from ..._numerics.dense import may_hold, or_one, total
from ..solution import Solution
from ..wide.graded import GradedFactor
from .centred import Centred, Unknowns, known
from .rows import Dual, Rows

#: Where nothing is compiled, columns this uneven get the form that their units do not touch.
UNEVEN_COLUMNS = 100


def moving_coef(data: Centred, held: Centred, solution: Solution) -> Array:
    rows = Rows.of(held, solution)
    if held.penalty is not None or _is_known_to_be_graded(rows):
        return _by_graded_factor(data, held, solution)
    return _by_dual(data, rows, Dual.of(rows, held.y, solution), solution.plane.coef)


def _is_known_to_be_graded(rows: Rows) -> bool:
    if backend_of(rows.alpha).compiles or may_hold(rows.alpha == 0):
        return False
    return may_hold(rows.has_giants(UNEVEN_COLUMNS))


def _by_dual(data: Centred, rows: Rows, dual: Dual, coef: Array) -> Array:
    """`R` inverts `K + alpha`, and the equations are `y = A coef + alpha dual`.

    The tall form would divide the rounding of the gradient by alpha. The unknowns are kept apart,
    so that corrections can mend each: the `change` of `coef`, and those of `dual` that move it
    (`inside`) and that do not (`idle`). Beside the misfit, `coef` must not go `astray` of `S dual`.
    """
    ops, terms, spread = backend_of(coef), data.terms.shifted - data.terms.offset, rows.spread
    # `Sᵀ - S₀ᵀ`, with each difference taken first: `dual` can reach 1 / alpha.
    xp, turn = ops.xp, terms - rows.terms
    if rows.weights is not None:
        turn = data.weights * turn + (data.weights - rows.weights) * rows.terms
    if rows.metric is not None:
        metric = data.metric_squared().mT
        turn = (turn - (metric - rows.metric) * spread) / metric

    def equations(unknowns: Unknowns) -> Unknowns:
        inside, idle, change = unknowns
        moved = known(dual.values, inside + idle)
        astray = change - ops.cross(spread, inside) - ops.cross(turn, moved)
        misfit = known(dual.unfitted, data.y - terms @ known(coef, change) - data.alpha * moved)
        # Dependent rows leave a misfit that no step removes, and it turns as the rows do.
        turned = rows.through(rows.whitener, rows.terms @ ops.cross(turn, misfit))
        return misfit + xp.where(rows.alpha > 0, 0.0, turned), xp.zeros_like(idle), astray

    def inverse(values: Unknowns) -> Unknowns:
        misfit, _, astray = values
        step = -misfit - rows.terms @ astray
        level = rows.through(rows.cancelled, step)
        inside = rows.through(rows.whitener, step - level)
        change = ops.cross(spread, inside)
        idle = rows.outside(step, step - rows.terms @ change) + rows.over_alpha(level)
        return inside, idle, change + astray

    corrections = xp.where(dual.is_graded, MOST_CORRECTIONS, xp.astype(dual.is_rough, xp.int32))
    zero = map_arrays(xp.zeros_like, (dual.values, dual.values, coef))
    *_, change = ops.implicit_root(equations, zero, corrections, inverse)
    return known(coef, change * xp.where(dual.is_hopeless, xp.nan, xp.ones_like(rows.alpha)))


def _by_graded_factor(data: Centred, held: Centred, solution: Solution) -> Array:
    """`coef` is an unknown beside `dual`, so that nothing is divided by a factor."""
    ops, first = backend_of(data.y), solution.plane.coef
    xp = ops.xp

    def factors(data: Centred) -> Array:
        given = data.penalty.change if data.penalty else xp.ones_like(first[..., :1])
        return xp.where(data.alpha > 0, data.variances * given, 1.0)

    terms = held.terms.shifted - held.terms.offset
    factor = GradedFactor.of(terms, held.weights, factors(held), held.alpha, held.is_centred)
    _, first_dual = factor.solve(xp.zeros_like(first), held.y)

    def equations(steps: Unknowns) -> Unknowns:
        coef, dual = first + steps[0], first_dual + steps[1]
        pull = factors(data) * coef - data.terms.transposed_times(data.weights * dual)
        level = factor.gauge * total(data.weights * dual) / or_one(total(data.weights))
        misfit = data.terms.times(coef) + data.alpha * dual + level - data.y
        return factor.solve(pull, misfit)

    zero = map_arrays(xp.zeros_like, (first, first_dual))
    return first + ops.implicit_root(equations, zero, held.alpha >= 0)[0]
