"""The normal equations, `(ZᵀZ + Λ) coef = Zᵀy`, in safe units, by Cholesky or LU.

Costs `m p²` for the Gram matrix and `p³` for its factor. The error grows with the square of the
condition number, so no digit is left near 1e8 in float64. That the factorisation succeeds proves
nothing about rank.
"""

from typing import NamedTuple

from .._backends import Array, backend_of
from .._design.design import Design, Units
from .._design.scaling import Scaling, survey
from .._design.scatter import Scatter, scatter
from .._numerics.dense import floored
from .draft import Draft
from .factor import Factor, Sizes
from .solution import code_of


class NormalEquations(NamedTuple):
    scaling: Scaling
    matrix: Array  #: ZᵀZ + Λ
    target: Array  #: Zᵀy

    @staticmethod
    def of(design: Design, alpha: Array) -> "NormalEquations":
        return NormalEquations.of_sums(*survey(design, alpha, scatter))

    @staticmethod
    def of_sums(scaling: Scaling, sums: Scatter, units: Units) -> "NormalEquations":
        """`units` lead from those of `sums` to `scaling`."""
        x, y = units.weighted_x, units.weighted_y
        gram = sums.gram * x
        gram *= x.mT
        return NormalEquations(scaling, scaling.penalty.added_to(gram), sums.cross * x * y)

    def by_cholesky(self) -> Draft:
        ops = backend_of(self.matrix)
        root = ops.cholesky(self.matrix)
        return self.by_factor(Sizes.centred(self.scaling), root, ops.invert_upper(root))

    def by_factor(self, sizes: Sizes, root: Array, whitener: Array) -> Draft:
        factor = Factor.of(sizes, root, whitener, squared=True)
        coef, fitted = factor.solve(self.target)
        residual = backend_of(root).xp.sqrt(floored(sizes.y_spread**2 - fitted, 0.0))
        return Draft.of(self.scaling, factor, root, coef, residual, "cholesky")

    def by_lu(self) -> Draft:
        """LU says nothing of its own accuracy, so the bounds come from a Cholesky factor."""
        draft, coef = self.by_cholesky(), backend_of(self.matrix).solve(self.matrix, self.target)
        verdict = draft.verdict._replace(factorisation=code_of("lu", coef))
        return draft._replace(coef=coef, verdict=verdict)
