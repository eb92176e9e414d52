"""A factor of the normal equations, and bounds on the errors that it makes and magnifies.

Errors are tracked as energy, `|Z @ error|` with the penalty rows included, because every correction
shrinks that by the same ratio. docs/error-analysis.md derives each bound. None depends on units.
"""

from typing import Any, NamedTuple

from .._backends import Array, Backend, backend_of, namespace
from .._design.design import Model
from .._design.scaling import Scaling
from .._numerics.dense import epsilon, or_one, spectral_norm, times

#: The error of a Gram matrix with unit diagonal, in eps. Sums of random numbers stay near 1, and
#: sums of few distinct values, such as one-hot columns, drift further.
GRAM_NOISE = 16

#: The backward error, in eps, of a factorisation that does not square the condition number.
STABLE_NOISE = 4

#: Up to this many columns, a Frobenius norm is within 8 of the spectral one, and stands for it.
FEW_COLUMNS = 64


class Norms(NamedTuple):
    """Of coefficients, each weighed by one of the `Sizes` of its column: `(batch, 1, k)`."""

    scaled: Array  #: by the centred norm, with the penalty rows: the measure of `error`
    read: Array  #: by the norm of the numbers that a pass over the rows reads, and rounds
    level: Array  #: by the norm of the mean: the terms that the intercept is made of


class Sizes(NamedTuple):
    """All that the bounds need of the data."""

    squares: Array  #: (batch, 3, p), a row for each of the `Norms`
    offset: Array  #: (batch, 1, p), the mean of the numbers that a pass reads
    weight: Array
    y_spread: Array  #: (batch, 1, k), the norm about the mean
    y_size: Array  #: and about zero

    @staticmethod
    def of(scaling: Scaling, origin: Array | None = None) -> "Sizes":
        """`origin` is what has been taken from the terms, in the caller's units."""
        xp, mean = namespace(scaling.mean), scaling.mean
        level = mean if origin is None else mean + origin.mT * scaling.units.x
        sizes = xp.concat([scaling.norms, scaling.size, xp.sqrt(scaling.weight) * level], axis=-1)
        return Sizes(
            (sizes * sizes).mT, mean.mT, scaling.weight, scaling.y_spread, or_one(scaling.y_size)
        )

    @staticmethod
    def centred(scaling: Scaling) -> "Sizes":
        """For an answer that is not refined, and so rounds only the centred rows."""
        return Sizes.of(scaling._replace(size=scaling.formed))

    @property
    def scaled(self) -> Array:
        return self.squares[:, :1, :]

    @property
    def read(self) -> Array:
        return self.squares[:, 1:2, :]

    def norms(self, squares: Array) -> Norms:
        """Of the vectors that have these squared entries, `(batch, p, k)`."""
        ops = backend_of(squares)
        norms = ops.xp.sqrt(ops.times(self.squares, squares))
        return Norms(norms[:, :1, :], norms[:, 1:2, :], norms[:, 2:, :])


class Damping(NamedTuple):
    """How a penalty that differs by target changes a shared `Factor`: `(batch, p, k)`."""

    shares: Array  #: what is left of the inverse along each column of `T`
    added: Array  #: to the diagonal of `Λ`


class Factor(NamedTuple):
    """`T` with `Tᵀ (ZᵀZ + Λ) T` near the identity."""

    sizes: Sizes
    whitener: Array  #: `T`, `(batch, p, n)`
    gains: Norms  #: the most that a unit of energy can move the coefficients, in each norm
    cond: Array
    contraction: Array  #: the most that a correction should leave of the error
    damping: Damping | None = None  #: with it, `gains` and `contraction` are by target

    @staticmethod
    def of(
        sizes: Sizes, root: Array, whitener: Array, *, squared: bool, sharp: bool = False
    ) -> "Factor":
        """`rootᵀ root` is `ZᵀZ + Λ`. If `squared`, the root was found from that matrix.

        The bounds are `sharp`, for some more calls, if that is asked or the columns are many.
        """
        ops, p = backend_of(root), whitener.shape[-2]
        gains = sizes.norms(ops.row_squares(whitener))
        frobenius, eps = gains.scaled, epsilon(root)
        if p <= FEW_COLUMNS and not sharp:
            cond, contraction = ops.pointwise(_by_frobenius, frobenius, p - 1.0, eps)
            stable = frobenius
        else:
            scales = ops.xp.sqrt(sizes.scaled).mT
            gains = gains._replace(scaled=spectral_norm(whitener.mT, scales))
            top = spectral_norm(root, 1 / or_one(scales))
            cond, stable = top * gains.scaled, top * frobenius
            contraction = GRAM_NOISE * eps * (cond * cond + gains.scaled * frobenius)
        if not squared:
            contraction = STABLE_NOISE * eps * (stable + gains.read)
        return Factor(sizes, whitener, gains, cond, contraction)

    def times(self, target: Array) -> Array:
        """`(ZᵀZ + Λ)⁻¹ target`."""
        return self._applied(backend_of(target), target)[0]

    def solve(self, target: Array) -> tuple[Array, Array]:
        """The same, and its energy squared."""
        ops = backend_of(target)
        found, whitened, damped = self._applied(ops, target)
        return found, ops.column_products(whitened, damped)

    def _applied(self, ops: Backend, target: Array) -> tuple[Array, Array, Array]:
        whitened = ops.times(target.mT, self.whitener).mT
        damped = whitened if self.damping is None else whitened * self.damping.shares
        return ops.times(self.whitener, damped), whitened, damped

    def norms(self, coef: Array) -> Norms:
        norms = self.sizes.norms(squares := coef * coef)
        if self.damping is None:
            return norms
        added = backend_of(coef).column_products(self.damping.added, squares)
        return norms._replace(scaled=namespace(coef).sqrt(norms.scaled**2 + added))

    def step(self, pull: Array, pull_of_ones: Array | None) -> tuple[Array, Array, Array]:
        """The correction of the coefficients and of the level, and its energy squared.

        The pulls are the gradient's parts, for the numbers that a pass reads and for an intercept.
        """
        if pull_of_ones is None:
            slopes, energy = self.solve(pull)
            return slopes, backend_of(pull).full(energy.shape, 0.0, energy), energy
        offset = self.sizes.offset
        slopes, energy = self.solve(pull - offset.mT * pull_of_ones)
        return slopes, pull_of_ones / self.sizes.weight - times(offset, slopes), energy

    def scale(self, coef: Norms, model: Model) -> Array:
        """What an error in the coefficients is measured against."""
        return namespace(coef.scaled).maximum(coef.scaled, model.result_eps * self.sizes.y_size)

    def sensitivity(self, coef: Norms, model: Model) -> Array:
        """The relative error, of coefficients or intercept, that a unit of energy causes."""
        gains, y_size = self.gains, self.sizes.y_size
        return backend_of(y_size).pointwise(
            _sensitivity,
            gains.scaled,
            gains.level,
            coef.scaled,
            coef.level,
            y_size,
            model.result_eps,
        )

    def noise(self, fitted: Array, gain: Array, residual: Array) -> Array:
        """The energy of a unit of rounding: in forming the residual, and in its products.

        `fitted` and `gain` are the norms of the coefficients and the `gains` that are rounded.
        """
        reach, y_spread = self.gains.read, self.sizes.y_spread
        return backend_of(reach).pointwise(_noise, reach, fitted, y_spread, gain, residual)

    def corrected_error(self, coef: Norms, energy: Array, squares: Array, model: Model) -> Array:
        """The relative error after a plain `step`, from a residual with this sum of `squares`."""
        found, sizes = (self.contraction, energy, squares, *self.gains, *coef), self.sizes
        given = sizes.y_spread, sizes.y_size, epsilon(energy) / 2, model.result_eps
        return backend_of(energy).pointwise(_corrected_error, *found, *given)

    def first_error(self, coef: Norms, residual: Array, *, squared: bool) -> Array:
        """The energy of the error in the factor's own answer: from the matrix, and the target."""
        from_matrix = self.contraction / or_one(self.gains.scaled) * coef.scaled
        roundings = GRAM_NOISE if squared else STABLE_NOISE
        met = self.sizes.y_spread if squared else residual  # by the columns, in their products
        noise = self.noise(coef.read / roundings, self.gains.read, met)  # a term is rounded once
        return from_matrix + roundings * epsilon(met) * noise


def _by_frobenius(xp: Any, gain: Array, others: float, eps: float) -> tuple[Array, Array]:
    """`cond`, and the contraction. Orthogonal columns give 1, and the true `cond` is within √p."""
    return xp.sqrt(gain * gain - others), 2 * GRAM_NOISE * eps * gain * gain


def _corrected_error(
    xp: Any, contraction: Array, energy: Array, squares: Array, *rest: Any
) -> Array:
    gain, read_gain, level_gain, size, read, level, y_spread, y_size, unit, eps = rest
    noise = unit * _noise(xp, read_gain, read, y_spread, read_gain, xp.sqrt(squares))
    sensitivity = _sensitivity(xp, gain, level_gain, size, level, y_size, eps)
    return (contraction * xp.sqrt(energy) + noise) * sensitivity


def _sensitivity(
    xp: Any, gain: Array, level_gain: Array, size: Array, level: Array, y_size: Array, eps: float
) -> Array:
    return xp.maximum(gain / xp.maximum(size, eps * y_size), level_gain / (y_size + level))


def _noise(xp: Any, reach: Array, fitted: Array, y: Array, gain: Array, residual: Array) -> Array:
    # Under a heavy penalty, `reach` is small: little of an error in the residual is fitted.
    return (fitted + y) * xp.where(reach > 1, 1.0, reach) + gain * residual
