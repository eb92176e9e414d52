"""A factor's own answer, in the coordinates of a `Scaling`, before any correction."""

from typing import NamedTuple

from .._backends import Array, namespace
from .._design.design import Design
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._numerics.dense import epsilon, everywhere, frobenius, worst
from .factor import Factor
from .solution import Inverse, Solution, Verdict, code_of, constant_like, no_low


class Draft(NamedTuple):
    scaling: Scaling
    factor: Factor
    coef: Array
    energy: Array  #: of the error in `coef`
    residual: Array  #: an estimate of the residual's norm
    verdict: Verdict  #: its `error` is only that of the choice of rank, which no correction changes
    inverse: Inverse

    @staticmethod
    def of(
        scaling: Scaling, factor: Factor, root: Array, coef: Array, residual: Array, method: str
    ) -> "Draft":
        """Of full rank, where `rootᵀ root = ZᵀZ + Λ`."""
        norms, whitener = factor.sizes.norms(coef * coef), factor.whitener
        energy = factor.first_error(norms, residual, squared=method == "cholesky")
        if slack := scaling.penalty.slack(whitener):
            factor = factor._replace(contraction=factor.contraction + slack.contraction)
            energy = energy + slack.energy(coef)
        rank, zero = constant_like(coef, coef.shape[-2]), constant_like(coef, 0)
        to_caller, nothing = scaling.units.weighted_x, namespace(coef).zeros_like(whitener)
        inverse = Inverse(root / to_caller.mT, whitener * to_caller, nothing)
        verdict = Verdict(rank, factor.cond, zero, code_of(method, coef))
        return Draft(scaling, factor, coef, energy, residual, verdict, inverse)

    @property
    def keeps_all_directions(self) -> Array:
        """True only if the rank rule would drop nothing. False also if the factor failed."""
        scaling, xp = self.scaling, namespace(self.coef)
        held, touched = scaling.penalty.pins, scaling.penalty.touches
        noise = xp.where(held, 0.0, scaling.noise) + negligible(scaling.norms, epsilon(self.coef))
        return everywhere(touched | scaling.varies) & (frobenius(noise * self.factor.whitener) < 1)

    def sensitivity(self, design: Design) -> Array:
        return self.factor.sensitivity(self.factor.sizes.norms(self.coef**2), design.model)

    def unrefined(self, design: Design) -> Solution:
        scaling, units = self.scaling, self.scaling.units
        plane = scaling.plane(self.coef * units.x / units.y)
        error = self.verdict.error + worst(self.energy * self.sensitivity(design))
        error = error + scaling.metric_error(design.model)
        verdict, low = self.verdict._replace(error=error), no_low(plane, design.model.degree)
        solution = Solution(plane, verdict, scaling.columns, self.inverse, low)
        return solution.only_where(scaling.is_valid)
