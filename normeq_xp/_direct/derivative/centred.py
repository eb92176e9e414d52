"""The data of a fit, centred in a way that derivatives pass through cheaply."""

from typing import NamedTuple

from ..._backends import Array, backend_of, map_arrays, namespace
from ..._design.design import Design
from ..._design.form import MovingForm
from ..._design.plane import Locations
from ..._numerics.dense import finite, or_one, pick_rows, total

#: Up to this `cond`, a factor whitens to some 1e4 eps, and derivatives need no correction.
WELL_CONDITIONED = 30

Unknowns = tuple[Array, ...]


class Terms(NamedTuple):
    """`A = shifted - offset`. It is never formed, so that its derivative is not either."""

    shifted: Array  #: less one of its rows, held constant, so that a large mean costs no digits
    offset: Array  #: (batch, 1, p), the mean of `shifted`; or zeros, without an intercept

    def times(self, coef: Array) -> Array:
        return self.shifted @ coef - self.offset @ coef

    def transposed_times(self, dual: Array) -> Array:
        return (dual.mT @ self.shifted).mT - self.offset.mT * total(dual)


class Centred(NamedTuple):
    terms: Terms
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

    @staticmethod
    def of(design: Design, alpha: Array, columns: Locations, answered: Array) -> "Centred":
        ops, model = backend_of(alpha), design.model
        xp = ops.xp

        def masked(a: Array) -> Array:
            return xp.where(answered, a, xp.zeros_like(a))

        # The design need only be finite, as it then meets zeros. An expansion is masked first.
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
        shifted = known(ops.stored(finite(fixed - shift)), raw)
        offset = masked((columns.centre - shift) + columns.offset)
        if model.intercept:  # the solver has found its value, which saves a pass
            offset = ops.with_derivatives(offset, _weighted_mean, (shares, shifted), None)
        variances = xp.ones_like(alpha)
        if model.standardize:
            centre = shares.mT @ shifted
            measured, level = shares.mT @ masked(shifted - centre) ** 2, masked(shift) + centre
            varies = columns.deviations > 0
            variances = xp.where(varies, measured, or_one(level * level)).mT
        terms, x_offset = Terms(shifted, offset), masked(shift - columns.centre) + offset
        penalty = None if design.penalty is None else MovingForm.of(masked(design.penalty))
        rest = model.intercept, design.weights is not None, model.standardize, penalty
        return Centred(terms, y - y_mean, weights, alpha, variances, x_offset, y_mean, *rest)

    def metric_squared(self) -> Array:
        return namespace(self.y).where(self.alpha > 0, self.variances, 1.0)

    def factors(self) -> Array | None:
        """The diagonal of a wide problem's penalty, over alpha. None stands for ones."""
        if self.penalty is None:
            return self.metric_squared() if self.is_standardized else None
        return namespace(self.y).where(self.alpha > 0, self.variances * self.penalty.change, 1.0)

    def penalty_times(self, coef: Array) -> Array:
        if self.penalty is None:
            return self.alpha * self.variances * coef
        return self.alpha * self.penalty.times(coef, self.variances)

    def to_coef(self, dual: Array) -> Array:
        """`S @ dual`."""
        return self.terms.transposed_times(self.weights * dual) / self.metric_squared()


def over_tiny(a: Array, alpha: Array) -> Array:
    """`a / alpha`, with a derivative that does not square alpha, which can underflow."""
    held = backend_of(alpha).stop_gradient(alpha)
    return a / held / (alpha / held)


def known(value: Array, formula: Array) -> Array:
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
