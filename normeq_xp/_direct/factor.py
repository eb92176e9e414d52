"""A factored problem: a first answer, the means to correct it, and bounds on its error.

Errors are tracked in the energy norm, `|Z @ error|` with the penalty rows included, because every
correction shrinks that by the same ratio. `leverage` turns energy into the promised measure.
"""

from typing import NamedTuple

from .._backends import Array, namespace
from .._design.design import Model
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._numerics.dense import (
    capped,
    epsilon,
    floored,
    largest,
    norm,
    or_one,
    spectral_norm,
    total,
    transposed_times,
)
from .._numerics.pair import Pair
from .solution import Inverse, Solution, code_of

#: The error of a Gram matrix with unit diagonal, in eps. Sums of random numbers stay near 1, and
#: sums of few distinct values, such as one-hot columns, drift further.
GRAM_NOISE = 16

#: The backward error, in eps, of a factorisation that does not square the condition number.
STABLE_NOISE = 4


class Factor(NamedTuple):
    """In the coordinates of `scaling`. Vectors over targets are `(batch, 1, k)`."""

    scaling: Scaling
    whitener: Array  #: `T`, `(batch, p, n)`, with `Tᵀ (ZᵀZ + Λ) T` near the identity
    lengths: Array  #: `(batch, p, 1)`, the norms of its rows, from which the bounds are made
    coef: Array
    coef_error: Array  #: in the energy norm
    residual: Array  #: an estimate of the residual's norm
    contraction: Array  #: the most that a correction should leave of the error
    reach: Array  #: the most that a unit of energy can move `scaling.norms * coef`
    tilt: Array  #: the relative error of the least-norm choice, which no correction changes
    rank: Array
    cond: Array
    factorisation: Array
    inverse: Inverse

    def start(self) -> Pair:
        """`coef` above the intercept of the target `y - frame.y_mean.high`."""
        intercept = self.scaling.y_mean.low - self.scaling.mean.mT @ self.coef
        return Pair.of(namespace(intercept).concat([self.coef, intercept], axis=-2))

    def sensitivity(self, coef: Array, model: Model) -> Array:
        """The relative error, of `coef` or the intercept, that a unit of energy can cause."""
        scaling, xp = self.scaling, namespace(coef)
        at_mean = norm(transposed_times(self.whitener, scaling.mean))
        on_intercept = at_mean / intercept_scale(scaling, coef)
        return xp.maximum(self.reach / error_scale(scaling, coef, model), on_intercept)

    def keeps_all_directions(self, model: Model) -> Array:
        """True only if the rank rule would drop nothing. False also if the factor failed."""
        raw_cond = norm(self.scaling.raw_norms * self.lengths) * self.cond / self.reach
        return negligible(raw_cond, model.design_eps) < 1

    def solution(self, params: Pair, error: Array, model: Model) -> Solution:
        """Back in the caller's units. `error` is relative, for each target."""
        scaling = self.scaling
        coef = params.high[:, :-1, :]
        intercept = Pair(params.high[:, -1:, :], params.low[:, -1:, :]).plus(scaling.y_mean.high)
        error = error + self.tilt * norm(scaling.size * coef) / error_scale(scaling, coef, model)
        return Solution(
            coef=coef * scaling.units.x / scaling.units.y,
            intercept=intercept.high / scaling.units.y,
            rank=self.rank,
            cond=self.cond,
            error=floored(largest(error), model.result_eps),
            factorisation=self.factorisation,
            inverse=self.inverse,
            mean=scaling.column_means,
        )

    def unrefined(self, model: Model) -> Solution:
        error = self.coef_error * self.sensitivity(self.coef, model)
        return self.solution(self.start(), error, model)


def error_scale(scaling: Scaling, coef: Array, model: Model) -> Array:
    """What the error of `scaling.norms * coef` is measured against."""
    return or_one(floored(norm(scaling.norms * coef), model.result_eps * scaling.y_size))


def intercept_scale(scaling: Scaling, coef: Array) -> Array:
    """The size of the terms that the intercept is made of."""
    return or_one(scaling.y_size + total(namespace(coef).abs(scaling.mean * coef)))


def stable_factor(
    scaling: Scaling, root: Array, whitener: Array, coef: Array, residual: Array, factorisation: str
) -> Factor:
    """The factor of full rank from a backward stable factorisation, `rootᵀ root = ZᵀZ + Λ`."""
    xp, noise = namespace(coef), STABLE_NOISE * epsilon(coef)
    norms, raw_norms = scaling.norms, scaling.raw_norms
    reach = spectral_norm(norms * whitener)
    top = spectral_norm(root / or_one(norms).mT)
    lengths = norm(whitener, -1)
    gain = norm(scaling.size * lengths)
    moved = top * norm(raw_norms * coef) + capped(gain, 1.0) * scaling.y_spread
    to_caller = scaling.units.weighted_x
    return Factor(
        scaling=scaling,
        whitener=whitener,
        lengths=lengths,
        coef=coef,
        coef_error=noise * (moved + gain * residual),
        residual=residual,
        contraction=noise * top * norm(raw_norms * lengths),
        reach=reach,
        tilt=xp.zeros_like(reach),
        rank=xp.full_like(reach, float(coef.shape[-2])),
        cond=top * reach,
        factorisation=code_of(factorisation, reach),
        inverse=Inverse(root / to_caller.mT, whitener * to_caller, xp.zeros_like(whitener)),
    )
