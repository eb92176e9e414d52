"""The penalty, `alpha vᵀ P v` with `v = metric * coef`. `|v|` chooses among equal fits."""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    count,
    diagonal_matrix,
    epsilon,
    floored,
    frobenius,
    norm,
    or_one,
    power_of_two,
    total,
)
from .._numerics.pair import Pair
from .design import Units
from .form import Form

#: Once the rounding of a matrix could move the answer by this share, its null space is taken for
#: exact. Until then corrections converge to the answer of the matrix as it is stored.
LARGEST_SLACK = 1e-3


class Penalty(NamedTuple):
    """`Λ`, in the units of the solver that holds it."""

    alpha: Array  #: (batch, 1, 1)
    metric: Array  #: (batch, p, 1), in the caller's units
    diagonal: Array  #: like `metric`. That is all of `Λ`, unless `form` is a matrix
    form: Form | None = None  #: `P`, unless it is the identity
    unit: Array = None  #: with a `form`, `Λ = alpha * unit * core * unit.mT`

    @staticmethod
    def of(
        alpha: Array, metric: Array, units: Units | None = None, form: Form | None = None
    ) -> "Penalty":
        unit = metric if units is None else metric * units.x * units.row
        if form is None:
            return Penalty(alpha, metric, alpha * unit * unit)
        unit = unit * form.sizes
        return Penalty(alpha, metric, alpha * unit * unit * form.core_diagonal, form, unit)

    @staticmethod
    def plain(alpha: Array, p: int, form: Form | None = None) -> "Penalty":
        """Without a metric, in the caller's units."""
        ones = backend_of(alpha).full((alpha.shape[0], p, 1), 1.0, alpha)
        return Penalty.of(alpha, ones, None, form) if form else Penalty(alpha, ones, alpha * ones)

    @property
    def is_matrix(self) -> bool:
        return self.form is not None and self.form.is_matrix

    @property
    def touches(self) -> Array:
        """Which columns it acts on. Even a constant one then has a direction of its own."""
        return self.diagonal > 0 if self.form else self.alpha > 0

    @property
    def pins(self) -> Array:
        """Which columns it surely holds, so that their rounding cannot drop a direction."""
        return self.diagonal < 0 if self.is_matrix else self.touches

    @property
    def scales(self) -> Array:
        """The roots of the diagonal at an alpha of 1, in the caller's units."""
        if self.form is None:
            return self.metric
        return self.metric * self.form.sizes * namespace(self.alpha).sqrt(self.form.core_diagonal)

    def rooted(self) -> "Penalty":
        """Ready to give its `rows`, which for a matrix costs `p³`."""
        return self._replace(form=self.form.rooted()) if self.form else self

    def times(self, coef: Array) -> Array:
        return self.exactly_times(Pair.of(coef)).high if self.is_matrix else self.diagonal * coef

    def exactly_times(self, coef: Pair) -> Pair:
        if self.form is None:
            return coef.times(self.diagonal)
        half = power_of_two(namespace(self.alpha).sqrt(self.alpha))  # keeps the parts in range
        product = self.form.core_times(coef.times(half * self.unit))
        return product.times(half * self.unit).times(self.alpha / half / half)

    def added_to(self, gram: Array) -> Array:
        if self.form and self.is_matrix:
            return gram + self.alpha * self.unit * self.form.core * self.unit.mT
        return backend_of(gram).plus_diagonal(gram, self.diagonal)

    @property
    def roots(self) -> Array:
        return namespace(self.diagonal).sqrt(self.diagonal)

    @property
    def rows(self) -> Array:
        """Those that, put under the data, make the penalised problem a plain one."""
        if self.form and (root := self.form.rooted().root):
            return root.rows * (namespace(self.alpha).sqrt(self.alpha) * self.unit).mT
        return diagonal_matrix(self.roots)

    def balanced(self, norms: Array) -> "Penalty":
        """With the same null space, but about as strong as columns of these `norms`."""
        xp, touches = namespace(norms), self.touches
        ratios = xp.where(touches, or_one(norms) / or_one(self.roots), 1.0)
        if self.is_matrix:
            met = touches & (norms > 0)
            logs = total(xp.where(met, xp.log(ratios), 0.0))
            ratios = xp.exp(logs / or_one(count(met, norms)))
        return self._replace(diagonal=self.diagonal * ratios * ratios, unit=self.unit * ratios)

    def slack(self, whitener: Array) -> "Slack | None":
        """For a factor that was made from the `rows` of a matrix."""
        if not (self.form and (root := self.form.root)):
            return None
        gain = frobenius(self.roots * whitener)
        is_stiff = floored(root.slack, epsilon(gain)) * gain * gain > LARGEST_SLACK
        xp = namespace(gain)
        size = xp.where(is_stiff, 0.0, root.slack)
        return Slack(self, gain, size, xp.where(is_stiff, root.free, 0.0))


class Slack(NamedTuple):
    """What a matrix has beyond its root. Corrections take it in, or leave it out of the problem."""

    penalty: Penalty
    gain: Array  #: the most that a unit of energy can move `penalty.roots * coef`
    size: Array  #: of what is taken in, beside a diagonal of 1
    free: Array  #: the directions in which it is left out

    @property
    def contraction(self) -> Array:
        return self.size * self.gain * self.gain

    def energy(self, coef: Array) -> Array:
        """That of the error which it causes in the factor's own answer."""
        return self.size * self.gain * norm(self.penalty.roots * coef)

    def left_out(self, product: Array) -> tuple[Array, Array]:
        """The part of `Λ @ coef` that is only rounding, and the energy of that part's error."""
        xp, (alpha, *_, unit) = namespace(product), self.penalty
        unit = xp.sqrt(alpha) * unit
        product = xp.where(unit > 0, product / or_one(unit), 0.0)
        noise = epsilon(product) * self.gain * norm(abs(self.free).mT @ abs(product))
        return unit * (self.free @ (self.free.mT @ product)), noise


def standard_metric(alpha: Array, deviations: Array, levels: Array) -> Array:
    """That of `standardize`. A constant column has no deviation, and gets its own size."""
    xp = namespace(alpha)
    return xp.where(alpha > 0, xp.where(deviations > 0, deviations, or_one(xp.abs(levels))), 1.0)
