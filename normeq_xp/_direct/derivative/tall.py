"""How the coefficients of a tall problem move with its data."""

from ..._backends import Array, backend_of, namespace
from ..solution import Solution
from .centred import WELL_CONDITIONED, Centred, Unknowns, known


def moving_coef(data: Centred, held: Centred, solution: Solution) -> Array:
    """`T` whitens the normal equations, and the equations are `Tᵀ gradient = 0`.

    The last term of `coef`, its drift with the row space, is an unknown beside `u`. Written out,
    it would cost a first derivative five more passes over the rows. Its part in the span of `T`
    is left to `u`: in large columns that part is huge, and `u` would have to cancel it.
    """
    xp, (root, whitener, dropped) = namespace(data.y), solution.inverse
    p = whitener.shape[-2]

    def coef_of(unknowns: Unknowns) -> Array:
        drift, step = unknowns
        return known(solution.plane.coef, whitener @ step + dropped @ drift)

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
    found = backend_of(zero).implicit_root(equations, (zero, zero), rough, jacobian=jacobian)
    return coef_of(found)
