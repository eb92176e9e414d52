"""The penalty, `alpha |metric * coef|²`. At alpha 0 the same norm chooses among equal fits."""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import diagonal_matrix, or_one
from .design import Units


class Penalty(NamedTuple):
    alpha: Array  #: (batch, 1, 1)
    metric: Array  #: (batch, p, 1), in the caller's units
    diagonal: Array  #: Λ, like `metric`, in the units of the solver that holds it

    @staticmethod
    def of(alpha: Array, metric: Array, units: Units | None = None) -> "Penalty":
        unit = metric if units is None else metric * units.x * units.row
        return Penalty(alpha, metric, alpha * unit * unit)

    @staticmethod
    def plain(alpha: Array, p: int) -> "Penalty":
        """`alpha * |coef|²`, in the caller's units."""
        ones = backend_of(alpha).full((alpha.shape[0], p, 1), 1.0, alpha)
        return Penalty(alpha, ones, alpha * ones)

    def times(self, coef: Array) -> Array:
        return self.diagonal * coef

    def added_to(self, gram: Array) -> Array:
        return backend_of(gram).plus_diagonal(gram, self.diagonal)

    @property
    def roots(self) -> Array:
        return namespace(self.diagonal).sqrt(self.diagonal)

    @property
    def rows(self) -> Array:
        """Those that, put under the data, make the penalised problem a plain one."""
        return diagonal_matrix(self.roots)


def standard_metric(alpha: Array, deviations: Array, levels: Array) -> Array:
    """That of `standardize`. A constant column has no deviation, and gets its own size."""
    xp = namespace(alpha)
    return xp.where(alpha > 0, xp.where(deviations > 0, deviations, or_one(xp.abs(levels))), 1.0)
