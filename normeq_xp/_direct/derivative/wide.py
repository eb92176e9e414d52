"""How the coefficients of a wide problem move with its data."""

from ..._backends import Array, backend_of, map_arrays, namespace
from ..._backends.portable.derivatives import MOST_CORRECTIONS
from ..._backends.tree import arrays_in
from ..._numerics.dense import anywhere, epsilon, largest, may_hold, norm, or_one, total
from ..solution import Solution
from ..wide.graded import GradedFactor
from .centred import WELL_CONDITIONED, Centred, Unknowns, known

#: The dual form loses `ratio²` in a column that dwarfs the rest, and two corrections win back
#: `(eps ratio)²`. So it gets all there are once the ratio has cost this share of the digits.
GRADED_DIGITS = 1 / 4

#: They stall at an error of `eps³ ratio⁴`, which is large once the ratio has cost this share.
HOPELESS_DIGITS = 2 / 3

#: Where nothing is compiled, columns this uneven get the form that their units do not touch.
UNEVEN_COLUMNS = 100


def moving_coef(data: Centred, held: Centred, solution: Solution) -> Array:
    if held.penalty is not None or _is_known_to_be_graded(held, solution.inverse.whitener):
        return _by_graded_factor(data, held, solution)
    return _by_dual(data, held, solution)


def _is_known_to_be_graded(held: Centred, whitener: Array) -> bool:
    ops = backend_of(held.y)
    if ops.compiles or any(map(ops.is_traced, arrays_in(held))) or may_hold(held.alpha == 0):
        return False
    return may_hold(_has_giants(held, whitener, UNEVEN_COLUMNS))


def _has_giants(held: Centred, whitener: Array, ratio: Array | float) -> Array:
    """Whether a few columns exceed the others, and the penalty, by each `ratio`."""
    xp, squares = namespace(whitener), held.weights.mT @ held.terms.shifted**2
    sizes = xp.sqrt(squares.mT / held.metric_squared())
    are_few = total(xp.astype(sizes * ratio > largest(sizes), sizes.dtype)) < held.y.shape[1]
    return are_few & (largest(sizes) * largest(norm(whitener, -1)) > ratio)


def _by_dual(data: Centred, held: Centred, solution: Solution) -> Array:
    """`R` inverts `K + alpha`, and the equations are `y = A coef + alpha dual`.

    The tall form would divide the rounding of the gradient by alpha. The unknowns are kept apart,
    so that corrections can mend each: the `change` of `coef`, and those of `dual` that move it
    (`inside`) and that do not (`idle`). Beside the misfit, `coef` must not go `astray` of `S dual`.
    """
    ops, (root, whitener, dropped) = backend_of(data.y), solution.inverse
    xp, coef = ops.xp, solution.plane.coef
    present, roots = held.weights > 0, xp.sqrt(held.weights)
    over_alpha = xp.where(held.alpha > 0, 1 / or_one(held.alpha), 0.0)
    # Centring cancels one combination of the rows. It is no dependence, and is kept apart.
    cancelled = roots / or_one(norm(roots)) * float(held.is_centred)
    terms = data.terms.shifted - data.terms.offset
    fixed = ops.stop_gradient(terms)
    # `S₀ᵀ`, and `Sᵀ - S₀ᵀ` with each difference taken first: `dual` can reach 1 / alpha.
    spread, turn = fixed, terms - fixed
    if held.is_weighted:
        spread = held.weights * fixed
        turn = data.weights * turn + (data.weights - held.weights) * fixed
    if held.is_standardized:
        metric, held_metric = data.metric_squared().mT, held.metric_squared().mT
        spread = spread / held_metric
        turn = (turn - (metric - held_metric) * spread) / metric

    def through(factor: Array, misfit: Array) -> Array:
        if not held.is_weighted:
            return factor @ ops.cross(factor, misfit)
        return xp.where(present, factor @ ops.cross(factor, roots * misfit) / or_one(roots), 0.0)

    def outside(misfit: Array, unfitted: Array) -> Array:
        """The part of `dual` that moves no coefficient until the data move."""
        idle = through(dropped - cancelled * (cancelled.mT @ dropped), misfit)
        return (xp.where(present, idle, unfitted) if held.is_weighted else idle) * over_alpha

    def corrected() -> tuple[Array, ...]:
        misfit = held.y - fixed @ ops.cross(spread, first) - held.alpha * first
        residual = held.y - fixed @ coef
        dual = first + through(whitener, misfit) + outside(residual, residual)
        ratios = [[[epsilon(dual) ** -share for share in (GRADED_DIGITS, HOPELESS_DIGITS)]]]
        giants = _has_giants(held, whitener, ops.asarray(ratios, dual, dual.dtype))
        return dual, residual - held.alpha * dual, giants[..., :1], giants[..., 1:]

    cond = largest(norm(root)) * largest(norm(whitener, -1))  # of the rows, in the caller's units
    rough = (cond > WELL_CONDITIONED) | (solution.verdict.cond > WELL_CONDITIONED)
    rough = rough | anywhere(dropped != 0) | anywhere(~present)
    first = through(whitener, held.y)
    easy = first, xp.zeros_like(first), *[xp.zeros_like(rough)] * 2
    dual, unfitted, is_graded, is_hopeless = ops.if_any(rough, corrected, easy)

    def equations(unknowns: Unknowns) -> Unknowns:
        inside, idle, change = unknowns
        moved = known(dual, inside + idle)
        astray = change - ops.cross(spread, inside) - ops.cross(turn, moved)
        misfit = known(unfitted, data.y - terms @ known(coef, change) - data.alpha * moved)
        # Dependent rows leave a misfit that no step removes, and it turns as the rows do.
        turned = through(whitener, fixed @ ops.cross(turn, misfit))
        return misfit + xp.where(held.alpha > 0, 0.0, turned), xp.zeros_like(idle), astray

    def inverse(values: Unknowns) -> Unknowns:
        misfit, _, astray = values
        step = -misfit - fixed @ astray
        level = through(cancelled, step)
        inside = through(whitener, step - level)
        change = ops.cross(spread, inside)
        return inside, outside(step, step - fixed @ change) + level * over_alpha, change + astray

    corrections = xp.where(is_graded, MOST_CORRECTIONS, xp.astype(rough, xp.int32))
    zero = map_arrays(xp.zeros_like, (held.y, held.y, coef))
    *_, change = ops.implicit_root(equations, zero, corrections, inverse)
    return known(coef, change * xp.where(is_hopeless, xp.nan, xp.ones_like(cond)))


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
