"""The first rung for many values of alpha at once, one for each target.

The factor of the least alpha whitens the equations. Turned to the axes of the whitened penalty, it
leaves those of any greater alpha diagonal. So all share one Gram matrix, one `eigh` and each pass.
"""

from math import inf

from .._backends import Array, backend_of
from .._design.design import Design
from .._design.penalty import Penalty
from .._numerics.dense import eigh, epsilon, floored, largest, smallest, total, worst
from . import lean
from .convergence import TRUSTED_CONTRACTION, tolerance
from .factor import STABLE_NOISE, Damping
from .solution import Solution

#: `eigh` takes as long as this many times `p³` multiplications in a Gram matrix.
EIGH_WORK = 12

#: The calls of a fit take as long as this many multiplications.
CALLS_WORK = 10**6

#: A wide table is solved as a tall one, but not if its Gram matrix would outgrow it by more.
WIDEST = 4


def is_cheaper(design: Design, fits: Array | int) -> Array:
    """Than so many separate fits."""
    m, p = design.y.shape[1], design.columns
    shared = 2 + EIGH_WORK * p**3 / (m * p * min(m, p) + CALLS_WORK)
    return fits > (shared if p <= WIDEST * m else inf)


def solve(design: Design, alpha: Array) -> tuple[Solution, Array]:
    """The solution, and which targets it certifies. Its verdict is of those alone."""
    xp = backend_of(alpha).xp
    least = smallest(xp.where(alpha > 0, alpha, xp.inf))
    attempt = _damped(lean.factorise(design, least), xp.where(alpha > 0, alpha, least), least)
    solution = lean.answer(design, attempt, by_target=True)
    error = solution.verdict.error
    certified = attempt.trusted & (alpha > 0) & (error <= tolerance(design))
    cond, error = (worst(xp.where(certified, a, 0.0)) for a in (solution.verdict.cond, error))
    return solution._replace(verdict=solution.verdict._replace(cond=cond, error=error)), certified


def _damped(attempt: lean.Attempt, alpha: Array, least: Array) -> lean.Attempt:
    xp, factor, weakest = backend_of(alpha).xp, attempt.factor, attempt.penalty
    assert weakest is not None
    stiffness, axes = eigh(factor.whitener.mT @ weakest.times(factor.whitener))
    added, whitener = (alpha - least) / least, factor.whitener @ axes
    damping = Damping(1 / (1 + floored(stiffness, 0.0) * added), weakest.diagonal * added)
    factor = factor._replace(whitener=whitener, damping=damping)
    gains = factor.norms(xp.sqrt((whitener * whitener) @ damping.shares))
    # `eigh` rounds each stiffness on the size of them all.
    blur = STABLE_NOISE * epsilon(alpha) * total(stiffness) * added * largest(damping.shares, -2)
    factor = factor._replace(
        gains=gains._replace(scaled=xp.minimum(gains.scaled, factor.gains.scaled)),
        contraction=factor.contraction + blur * factor.cond,
    )
    trusted = attempt.trusted & (factor.contraction < TRUSTED_CONTRACTION)
    penalty = Penalty.of(alpha, weakest.metric)
    return attempt._replace(penalty=penalty, factor=factor, trusted=trusted)
