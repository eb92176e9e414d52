"""Derivatives of a fit, from its optimality condition and the factor that solved it.

Near the given data, the answer is the root of equations built from products with the design. The
factor, held constant, scales them so that their Jacobian is the identity. The backend then
differentiates that root, to any order, and never sees a factorisation or a loop.

Write `A` for the centred design, `S = metric⁻² Aᵀ W`, and `₀` for a value held constant. A
least-norm answer is `S @ dual` for some vector over the rows. So with a step `u`,

    coef = coef₀ + T u + (S - S₀) (dual₀ + R u),    where  S₀ dual₀ = coef₀  and  S₀ R = T,

stays in the row space as that moves: the derivative is the one at constant rank.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.portable.derivatives import MOST_CORRECTIONS
from .._backends.tree import arrays_in
from .._design.design import Design
from .._design.form import MovingForm
from .._design.plane import Columns, Plane
from .._numerics.dense import (
    anywhere,
    count,
    epsilon,
    everywhere,
    finite,
    largest,
    may_hold,
    norm,
    or_one,
    pick_rows,
    total,
)
from .._numerics.pair import Pair
from .solution import Solution
from .wide.graded import GradedFactor

#: Up to this `cond`, a factor whitens to some 1e4 eps, and derivatives need no correction.
WELL_CONDITIONED = 30

#: The dual form loses `cond²` in a column that dwarfs the rest, and two corrections win back
#: `(eps cond)²`. So once `cond` has cost this share of the digits, it gets this many.
MORE_CORRECTIONS = {0.25: 2, 0.5: MOST_CORRECTIONS}

#: They stall at an error of `eps³ ratio⁴`, which is large once the ratio has cost this share.
HOPELESS_DIGITS = 2 / 3

#: Where nothing is compiled, columns this uneven get the form that their units do not touch.
UNEVEN_COLUMNS = 100

Unknowns = tuple[Array, ...]


class _Design(NamedTuple):
    """`A = shifted - offset`. It is never formed, so that its derivative is not either."""

    shifted: Array  #: less one of its rows, held constant, so that a large mean costs no digits
    offset: Array  #: (batch, 1, p), the mean of `shifted`; or zeros, without an intercept

    def times(self, coef: Array) -> Array:
        return self.shifted @ coef - self.offset @ coef

    def transposed_times(self, dual: Array) -> Array:
        return (dual.mT @ self.shifted).mT - self.offset.mT * total(dual)


class _Centred(NamedTuple):
    terms: _Design
    y: Array
    weights: Array
    alpha: Array
    variances: Array  #: (batch, p, 1), or ones without `standardize`
    x_offset: Array  #: of the terms' mean from the centre of the plane
    y_mean: Array
    is_centred: bool
    is_weighted: bool
    is_standardized: bool
    penalty: MovingForm | None

    def metric_squared(self) -> Array:
        return namespace(self.y).where(self.alpha > 0, self.variances, 1.0)

    def penalty_times(self, coef: Array) -> Array:
        if self.penalty is None:
            return self.alpha * self.variances * coef
        return self.alpha * self.penalty.times(coef, self.variances)

    def to_coef(self, dual: Array) -> Array:
        """`S @ dual`."""
        return self.terms.transposed_times(self.weights * dual) / self.metric_squared()


def differentiable(design: Design, origin: Pair | None, alpha: Array, solution: Solution) -> Plane:
    """The solution's plane, whose terms have this `origin`, as a function of the other two."""
    ops, (centre, *values) = backend_of(alpha), solution.plane
    inputs, constants = (design, alpha), (origin, solution)
    return Plane(centre, *ops.with_derivatives(tuple(values), _local_model, inputs, constants))


def _local_model(
    inputs: tuple[Design, Array], constants: tuple[Pair | None, Solution]
) -> tuple[Array, Array]:
    (design, alpha), (origin, solution) = inputs, constants
    ops = backend_of(alpha)
    xp = ops.xp
    if origin:
        # A penalty is on the raw terms, so about another origin this model has no slope in alpha.
        moved = anywhere(origin.high != (design.origin.high if design.origin else 0.0))
        slope = xp.where(moved, xp.nan, xp.ones_like(alpha))
        alpha = ops.with_derivatives(alpha, xp.multiply, alpha, slope)
        design = design._replace(origin=origin)
    # A problem without an answer is replaced by zeros, or its NaN would reach shared parameters.
    answered = everywhere(xp.isfinite(solution.plane.coef))
    solution = map_arrays(lambda a: xp.where(answered, a, 0.0), solution)
    data = _centre(design, alpha, solution.columns, answered)
    held = map_arrays(ops.stop_gradient, data)
    model = _tall
    if design.is_wide:
        is_graded = _is_known_to_be_graded(held, solution.inverse.whitener)
        model = _wide_and_graded if design.penalty is not None or is_graded else _wide
    coef = model(data, held, solution)
    level = data.y_mean - data.x_offset @ coef
    return xp.where(answered, coef, 0.0), xp.where(answered, level, 0.0)


def _is_known_to_be_graded(held: _Centred, whitener: Array) -> bool:
    ops = backend_of(held.y)
    if ops.compiles or any(map(ops.is_traced, arrays_in(held))) or may_hold(held.alpha == 0):
        return False
    return may_hold(_has_giants(held, whitener, UNEVEN_COLUMNS))


def _has_giants(held: _Centred, whitener: Array, ratio: float) -> Array:
    """Whether a few columns exceed the others, and the penalty, by this `ratio`."""
    squares = held.weights.mT @ held.terms.shifted**2
    sizes = namespace(squares).sqrt(squares.mT / held.metric_squared())
    are_few = count(sizes * ratio > largest(sizes), sizes) < held.y.shape[1]
    return are_few & (largest(sizes) * largest(norm(whitener, -1)) > ratio)


def _centre(design: Design, alpha: Array, columns: Columns, answered: Array) -> _Centred:
    ops, model = backend_of(alpha), design.model
    xp = ops.xp

    def masked(a: Array) -> Array:
        return xp.where(answered, a, xp.zeros_like(a))

    # The design need only be finite, since it then meets zeros. An expansion must be masked first.
    raw, y, weights = (
        (design if model.degree == 1 else map_arrays(masked, design)).block().with_weights()
    )
    heaviest = xp.argmax(weights, axis=1, keepdims=True)
    y, weights, alpha = map(masked, (y, weights, alpha))
    shares = weights / or_one(total(weights))
    fixed = ops.stop_gradient(raw)
    shift, y_mean = xp.zeros_like(columns.centre), xp.zeros_like(y[:, :1, :])
    if model.intercept:
        shift, y_mean = finite(pick_rows(fixed, heaviest)), shares.mT @ y
    # This copy needs nothing from the solver, so a compiler can make it at the same time.
    shifted = _known(ops.stored(finite(fixed - shift)), raw)
    offset = masked((columns.centre - shift) + columns.offset)
    if model.intercept:  # the solver has found its value, which saves a pass
        offset = ops.with_derivatives(offset, _weighted_mean, (shares, shifted), None)
    variances = xp.ones_like(alpha)
    if model.standardize:
        centre = shares.mT @ shifted
        measured, level = shares.mT @ masked(shifted - centre) ** 2, masked(shift) + centre
        varies = columns.deviations > 0
        variances = xp.where(varies, measured, or_one(level * level)).mT
    terms, x_offset = _Design(shifted, offset), masked(shift - columns.centre) + offset
    penalty = None if design.penalty is None else MovingForm.of(masked(design.penalty))
    rest = model.intercept, design.weights is not None, model.standardize, penalty
    return _Centred(terms, y - y_mean, weights, alpha, variances, x_offset, y_mean, *rest)


def _known(value: Array, formula: Array) -> Array:
    """`value`, with the derivatives of `formula`, which a compiler then need not evaluate."""
    ops = backend_of(value)
    if ops.compiles:  # under `vmap`, JAX needs it to have the batch axes of the formula
        value = ops.xp.where(False, ops.stop_gradient(formula), value)
    return ops.with_derivatives(value, _itself, formula, None)


def _itself(terms: Array, _: None) -> Array:
    return terms


def _weighted_mean(inputs: tuple[Array, Array], _: None) -> Array:
    shares, columns = inputs
    return shares.mT @ columns


def _tall(data: _Centred, held: _Centred, solution: Solution) -> Array:
    """`T` whitens the normal equations, and the equations are `Tᵀ gradient = 0`.

    The last term of `coef`, its drift with the row space, is an unknown beside `u`. Written out,
    it would cost a first derivative five more passes over the rows. Its part in the span of `T`
    is left to `u`: in large columns that part is huge, and `u` would have to cancel it.
    """
    xp, (root, whitener, dropped) = namespace(data.y), solution.inverse
    p = whitener.shape[-2]

    def coef_of(unknowns: Unknowns) -> Array:
        drift, step = unknowns
        return _known(solution.plane.coef, whitener @ step + dropped @ drift)

    def equations(unknowns: Unknowns) -> Unknowns:
        coef, (drift, _) = coef_of(unknowns), unknowns
        pulled = xp.where(solution.verdict.rank < p, held.metric_squared() * (coef - drift), 0.0)
        source = whitener @ (whitener.mT @ pulled)
        dual = held.terms.times(source)
        astray = drift - (data.to_coef(dual) - held.to_coef(dual))
        if data.penalty:  # its rows are part of the row space
            moved, still = (a.penalty_times(source) / a.metric_squared() for a in (data, held))
            astray = astray - (moved - still)
        residual = data.y - data.terms.times(coef)
        pull = data.terms.transposed_times(data.weights * residual)
        # Less what a wrong drift adds to it, so that the Jacobian is the identity.
        excess = root.mT @ (root @ (dropped @ astray))
        gradient = data.penalty_times(coef) - pull - excess
        return astray, whitener.mT @ gradient

    def jacobian(unknowns: Unknowns) -> Unknowns:
        """But for the drift's terms, which the factor's error hardly touches."""
        change = whitener @ unknowns[1]
        pull = held.terms.transposed_times(held.weights * held.terms.times(change))
        return unknowns[0], whitener.mT @ (pull + held.penalty_times(change))

    zero = xp.zeros_like(solution.plane.coef)
    rough = solution.verdict.cond > WELL_CONDITIONED
    return coef_of(
        backend_of(zero).implicit_root(equations, (zero, zero), rough, jacobian=jacobian)
    )


def _wide(data: _Centred, held: _Centred, solution: Solution) -> Array:
    """`R` inverts `K + alpha`, and the equations are `y = A coef + alpha dual`.

    The tall form would divide the rounding of the gradient by alpha. The unknowns are the changes
    of `coef` and of two parts of `dual`, kept apart so that corrections can mend each.
    """
    ops, (root, whitener, dropped) = backend_of(data.y), solution.inverse
    xp, coef = ops.xp, solution.plane.coef
    present, roots = held.weights > 0, xp.sqrt(held.weights)
    over_alpha = xp.where(held.alpha > 0, 1 / or_one(held.alpha), 0.0)
    # Centring cancels one combination of the rows. It is no dependence, and is kept apart.
    cancelled = roots / or_one(norm(roots)) * float(held.is_centred)
    terms = data.terms.shifted - data.terms.offset
    fixed = ops.stop_gradient(terms)
    # `Sᵀ`, and `Sᵀ - S₀ᵀ` with each difference taken first: `dual` can reach 1 / alpha.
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

    def corrected() -> tuple[Array, Array, Array]:
        misfit = held.y - fixed @ ops.cross(spread, first) - held.alpha * first
        residual = held.y - fixed @ coef
        dual = first + through(whitener, misfit) + outside(residual, residual)
        is_hopeless = _has_giants(held, whitener, epsilon(dual) ** -HOPELESS_DIGITS)
        return dual, residual - held.alpha * dual, is_hopeless

    cond = largest(norm(root)) * largest(norm(whitener, -1))  # of the rows, in the caller's units
    rough = (cond > WELL_CONDITIONED) | (solution.verdict.cond > WELL_CONDITIONED)
    rough = rough | anywhere(dropped != 0) | anywhere(~present)
    first = through(whitener, held.y)
    easy = first, xp.zeros_like(first), xp.zeros_like(rough)
    dual, unfitted, is_hopeless = ops.if_any(rough, corrected, easy)

    def equations(unknowns: Unknowns) -> Unknowns:
        inside, idle, change = unknowns
        moved = _known(dual, inside + idle)
        astray = change - ops.cross(spread, inside) - ops.cross(turn, moved)
        misfit = _known(unfitted, data.y - terms @ _known(coef, change) - data.alpha * moved)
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

    corrections = xp.astype(rough, xp.int32)
    for share, more in MORE_CORRECTIONS.items():
        corrections = xp.where(cond > epsilon(cond) ** -share, more, corrections)
    zero = map_arrays(xp.zeros_like, (held.y, held.y, coef))
    *_, change = ops.implicit_root(equations, zero, corrections, inverse)
    return _known(coef, change * xp.where(is_hopeless, xp.nan, xp.ones_like(cond)))


def _wide_and_graded(data: _Centred, held: _Centred, solution: Solution) -> Array:
    """`coef` is an unknown beside `dual`, so that nothing is divided by a factor."""
    ops, first = backend_of(data.y), solution.plane.coef
    xp = ops.xp

    def factors(data: _Centred) -> Array:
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
