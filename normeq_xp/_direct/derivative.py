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
from .._backends.tree import arrays_in
from .._design.design import Design
from .._design.form import MovingForm
from .._design.plane import Columns, Plane
from .._numerics.dense import (
    anywhere,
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

#: The dual form loses the square of the ratio of its columns' sizes, and may lose this one's.
UNEVEN_COLUMNS = 100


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
        model = _wide_and_graded if design.penalty is not None or _is_graded(held) else _wide
    coef = model(data, held, solution)
    level = data.y_mean - data.x_offset @ coef
    return xp.where(answered, coef, 0.0), xp.where(answered, level, 0.0)


def _is_graded(held: _Centred) -> bool:
    """Whether a few columns are known to dwarf the rest. A compiled program would pay for both."""
    ops, rows = backend_of(held.y), held.y.shape[1]
    if ops.compiles or any(map(ops.is_traced, arrays_in(held))) or may_hold(held.alpha == 0):
        return False
    sizes = ops.xp.sort(norm(held.terms.shifted).mT / ops.xp.sqrt(held.variances), axis=1)
    others = ops.xp.maximum(sizes[:, -rows:, :][:, :1, :], ops.xp.sqrt(held.alpha))
    return may_hold(sizes[:, -1:, :] > UNEVEN_COLUMNS * others)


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

    def coef_of(unknowns: Array) -> Array:
        change = whitener @ unknowns[:, p:, :] + dropped @ unknowns[:, :p, :]
        return _known(solution.plane.coef, solution.plane.coef + change)

    def equations(unknowns: Array) -> Array:
        coef, drift = coef_of(unknowns), unknowns[:, :p, :]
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
        return xp.concat([astray, whitener.mT @ gradient], axis=-2)

    def jacobian(unknowns: Array) -> Array:
        """But for the drift's terms, which the factor's error hardly touches."""
        change = whitener @ unknowns[:, p:, :]
        pull = held.terms.transposed_times(held.weights * held.terms.times(change))
        back = whitener.mT @ (pull + held.penalty_times(change))
        return xp.concat([unknowns[:, :p, :], back], axis=-2)

    zero = xp.zeros_like(xp.concat([solution.plane.coef, solution.plane.coef], axis=-2))
    rough = solution.verdict.cond > WELL_CONDITIONED
    return coef_of(backend_of(zero).implicit_root(equations, zero, rough, jacobian))


def _wide(data: _Centred, held: _Centred, solution: Solution) -> Array:
    """`R` inverts `K + alpha`, and the equations are `y = A coef + alpha dual`.

    The tall form would divide the rounding of the gradient by alpha. As there, the drift is an
    unknown beside `u`.
    """
    ops, (root, whitener, dropped) = backend_of(data.y), solution.inverse
    xp, coef, m = ops.xp, solution.plane.coef, held.y.shape[1]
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

    def corrected() -> tuple[Array, Array]:
        misfit = held.y - fixed @ ops.cross(spread, first) - held.alpha * first
        residual = held.y - fixed @ coef
        dual = first + through(whitener, misfit) + outside(residual, residual)
        return dual, residual - held.alpha * dual

    cond = largest(norm(root)) * largest(norm(whitener, -1))  # of the rows, in the caller's units
    rough = (cond > WELL_CONDITIONED) | (solution.verdict.cond > WELL_CONDITIONED)
    rough = rough | anywhere(dropped != 0) | anywhere(~present)
    first = through(whitener, held.y)
    dual, unfitted = ops.if_any(rough, corrected, (first, xp.zeros_like(first)))

    def parts(unknowns: Array) -> tuple[Array, Array, Array]:
        step, drift = unknowns[:, :m, :], unknowns[:, m:, :]
        level = through(cancelled, step)
        inside = through(whitener, step - level)
        change = ops.cross(spread, inside)
        idle = outside(step, step - fixed @ change) + level * over_alpha
        return _known(coef, coef + change + drift), _known(dual, dual + inside + idle), drift

    def equations(unknowns: Array) -> Array:
        coef, moved, drift = parts(unknowns)
        astray = drift - ops.cross(turn, moved)
        misfit = _known(unfitted, data.y - terms @ coef - data.alpha * moved)
        # Dependent rows leave a misfit that no step removes, and it turns as the rows do.
        turned = through(whitener, fixed @ ops.cross(turn, misfit))
        misfit = misfit + xp.where(held.alpha > 0, 0.0, turned)
        return xp.concat([-misfit - fixed @ astray, astray], axis=1)

    zero = xp.zeros_like(xp.concat([held.y, coef], axis=1))
    return parts(ops.implicit_root(equations, zero, rough))[0]


def _wide_and_graded(data: _Centred, held: _Centred, solution: Solution) -> Array:
    """`coef` is an unknown beside `dual`, so that nothing is divided by a factor."""
    ops, first = backend_of(data.y), solution.plane.coef
    xp, p = ops.xp, first.shape[-2]

    def factors(data: _Centred) -> Array:
        given = data.penalty.change if data.penalty else xp.ones_like(first[..., :1])
        return xp.where(data.alpha > 0, data.variances * given, 1.0)

    terms = held.terms.shifted - held.terms.offset
    factor = GradedFactor.of(terms, held.weights, factors(held), held.alpha, held.is_centred)
    _, first_dual = factor.solve(xp.zeros_like(first), held.y)

    def equations(step: Array) -> Array:
        coef, dual = first + step[:, :p, :], first_dual + step[:, p:, :]
        pull = factors(data) * coef - data.terms.transposed_times(data.weights * dual)
        level = factor.gauge * total(data.weights * dual) / or_one(total(data.weights))
        misfit = data.terms.times(coef) + data.alpha * dual + level - data.y
        return xp.concat(factor.solve(pull, misfit), axis=-2)

    zero = xp.zeros_like(xp.concat([first, first_dual], axis=-2))
    return first + ops.implicit_root(equations, zero, held.alpha >= 0)[:, :p, :]
