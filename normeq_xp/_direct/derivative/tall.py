"""How the coefficients of a tall problem move with its data."""

from ..._backends import Array, backend_of, namespace
from ..._numerics.dense import may_hold, or_one
from ..convergence import has_float64
from ..solution import Solution
from .centred import WELL_CONDITIONED, Centred, Unknowns, known, over_tiny
from .dependent import Dependent
from .padded import Padded


def moving_coef(data: Centred, held: Centred, solution: Solution) -> Array:
    """`T` whitens the normal equations, and the equations are `Tᵀ gradient = 0`.

    The last term of `coef`, its drift with the row space, is an unknown beside `u`. Written out,
    it would cost a first derivative five more passes over the rows. Its part in the span of `T`
    is left to `u`: in large columns that part is huge, and `u` would have to cancel it.
    """
    xp, (root, whitener, dropped) = namespace(data.y), solution.inverse
    p, padded, penalised = whitener.shape[-2], Padded.of(held, solution), data
    rough = solution.verdict.cond > WELL_CONDITIONED
    if padded:  # whose gradient is divided by alpha
        whitener = padded.whitener
        penalised = data._replace(alpha=xp.where(padded.is_wide, 1.0, data.alpha))
    dependent = None
    if not has_float64(whitener):
        is_tall = ~padded.is_wide if padded else xp.ones_like(rough)
        dependent = Dependent.of(held, solution, whitener, is_tall)
        _, whitener, dropped = dependent

    def coef_of(unknowns: Unknowns) -> Array:
        drift, step, *_ = unknowns
        return known(solution.plane.coef, whitener @ step + dropped @ drift)

    def equations(unknowns: Unknowns) -> Unknowns:
        coef, drift = coef_of(unknowns), unknowns[0]
        pulled = xp.where(solution.verdict.rank < p, held.metric_squared() * (coef - drift), 0.0)
        source = whitener @ (whitener.mT @ pulled)
        dual = held.terms.times(source)
        astray = drift - (data.to_coef(dual) - held.to_coef(dual))
        if data.penalty:  # its rows are part of the row space
            moved, still = (a.penalty_times(source) / a.metric_squared() for a in (data, held))
            astray = astray - (moved - still)
        residual = data.y - data.terms.times(coef)
        weighted, *misfit = (
            padded.equations(data, residual, unknowns[2]) if padded else [data.weights * residual]
        )
        if dependent:
            astray = astray - dependent.drift(data, held, coef, weighted)
        pull = data.terms.transposed_times(weighted)
        if padded and may_hold(padded.repeated > 0):
            # What repeated rows leave unfitted pulls only as they move apart.
            apart = over_tiny(padded.repeated * misfit[0], or_one(data.alpha))
            pull = pull + (apart.mT @ (data.terms.shifted - held.terms.shifted)).mT
        # Less what a wrong drift adds to it, so that the Jacobian is the identity.
        excess = root.mT @ (root @ (dropped @ astray))
        gradient = penalised.penalty_times(coef) - pull - excess
        return astray, whitener.mT @ gradient, *misfit

    def jacobian(unknowns: Unknowns) -> Unknowns:
        """But for the drift's terms, which the factor's error hardly touches."""
        change = whitener @ unknowns[1]
        pull = held.terms.transposed_times(held.weights * held.terms.times(change))
        found = whitener.mT @ (pull + held.penalty_times(change))
        if padded:  # its own inverse makes the correction
            found = xp.where(padded.is_wide, unknowns[1], found)
        return unknowns[0], found, *unknowns[2:]

    def inverse(values: Unknowns) -> Unknowns:
        return (values[0], *padded.inverse(held, (values[1], values[2]))) if padded else values

    zero = xp.zeros_like(solution.plane.coef)
    start = (zero, zero, xp.zeros_like(held.y)) if padded else (zero, zero)
    return coef_of(backend_of(zero).implicit_root(equations, start, inverse, rough, jacobian))
