"""Coordinates in which any problem is safe to solve, and the sizes of its columns there.

Weights, targets and columns are scaled by powers of two until their norms are near 1. That rounds
nothing, and no later step can overflow or depend on the caller's units.
"""

from collections.abc import Callable
from functools import partial
from math import sqrt
from typing import NamedTuple, TypeVar

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    capped,
    epsilon,
    everywhere,
    floored,
    largest,
    or_one,
    power_of_two,
    smallest,
    smallest_normal,
    times,
    unit_for,
)
from .._numerics.pair import Pair, exact_sum
from .design import Block, Design, Model, Units
from .extent import Extent
from .form import Form
from .penalty import Penalty, standard_metric
from .plane import Locations, Plane
from .rounding import (
    LARGEST_NOISE,
    Grain,
    Resolution,
    input_rounding,
    least_spread,
    one_eps,
    stored_origin,
)
from .scatter import Scatter, scatter
from .sparse import CentredTable, block_of
from .triangle import Triangle

Sums = TypeVar("Sums", Scatter, Triangle)

#: A free column's stand-in for the root of its factor is eps to this power. Its square is under
#: eps even times `cond²`, and still in the range of float32.
FREE_POWER = 1.5


class Scaling(NamedTuple):
    """Column statistics in `units`: `(batch, p, 1)` for the terms, `(batch, 1, k)` for y."""

    units: Units
    weight: Array  #: the sum of the weights
    mean: Array  #: zero without an intercept
    mean_low: Array  #: what rounding took from `mean`
    spread: Array  #: the weighted norm about `mean`
    size: Array  #: the weighted norm about zero
    formed: Array  #: the norm on which the centred column is rounded: `size`, if it is a product
    varies: Array  #: whether `spread` is more than the rounding of a constant
    noise: Array  #: the norm of the input's rounding in each feature, and a bound for each product
    deviations: Array | None  #: those of `Locations`
    y_mean: Pair
    y_spread: Array  #: no less than the rounding of `y_mean`
    y_size: Array
    penalty: Penalty
    root: Array = None  #: of the data alone, once a penalty that may leave directions free is added
    #: What bounds `noise` in a dependence among few columns. Like that, None if no rank is judged.
    grain: Grain = None  # type: ignore[assignment]

    @staticmethod
    def of(design: Design, alpha: Array) -> "Scaling":
        """For a solver that needs no products of the columns."""
        return survey(design, alpha, partial(scatter, products=False))[0]

    @property
    def given_weight(self) -> Array:
        """The sum of the weights, in the caller's units."""
        return self.weight / self.units.row / self.units.row

    @property
    def norms(self) -> Array:
        """The centred norms with the penalty rows: the scale of `error`, `cond` and rank."""
        return namespace(self.spread).sqrt(self.spread * self.spread + self.penalty.diagonal)

    @property
    def metric(self) -> Array:
        return self.penalty.metric

    @property
    def metric_unit(self) -> Array:
        """The unit of the norm of a column that has been divided by its `metric`."""
        return self.units.weighted_x * self.metric

    @property
    def column_means(self) -> Pair:
        """As a row, in the caller's units."""
        return Pair((self.mean / self.units.x).mT, (self.mean_low / self.units.x).mT)

    @property
    def columns(self) -> Locations:
        return Locations(*self.column_means, self.deviations)

    @property
    def y_variation(self) -> Array:
        """`y_spread`, or 0 for a constant target."""
        xp = namespace(self.y_size)
        return xp.where(self.y_spread > epsilon(self.y_size) * self.y_size, self.y_spread, 0.0)

    @property
    def is_valid(self) -> Array:
        """False for NaN, infinity, a negative weight or alpha, or no weight at all."""
        xp = namespace(self.size)
        numbers = everywhere(xp.isfinite(self.size + self.penalty.roots + largest(self.y_size)))
        return numbers & (self.weight > 0)

    def noise_within(self, most: Array) -> Array:
        """The `noise` of the features alone, up to `most`."""
        return namespace(most).minimum(self.noise[:, : most.shape[1], :], most)

    def metric_error(self, model: Model) -> Array | float:
        """The relative error of a penalty that `standardize` takes from rounded deviations."""
        if not model.standardize:
            return 0.0
        xp = namespace(self.weight)
        spread = self.deviations.mT * self.units.x * xp.sqrt(self.weight)  # type: ignore[union-attr]
        # Weights can leave a deviation under the rounding of the mean, whose square then cancels.
        shares = (epsilon(spread) * self.size / spread) ** 2
        shares = shares + self.formed / spread if model.degree > 1 else shares
        return epsilon(spread) * largest(
            xp.where((spread > 0) & (self.penalty.alpha > 0), shares, 0.0)
        )

    def plane(self, coef: Array, lift: Array | float = 0.0) -> Plane:
        """Through the means, or `lift` above them. `coef` is in the caller's units."""
        (centre, low), y_mean = self.column_means, self.y_mean
        level = (y_mean.high + (y_mean.low + lift)) / self.units.y - times(low, coef)
        return Plane(centre, coef, level)

    def penalised(self, alpha: Array, metric: Array) -> "Scaling":
        """The same coordinates, with the penalty `alpha * |metric * coef|²`."""
        return self._replace(penalty=Penalty.of(alpha, metric, self.units, self.penalty.form))

    def folded(self) -> "Scaling":
        """With the penalty's factors inside its metric, by which a wide solver divides.

        A free column gets a factor that is far under the rounding of any other term.
        """
        alpha, metric, _, form, _ = self.penalty
        if form is None:
            return self
        xp, sizes = namespace(alpha), self.spread / self.metric_unit
        roots = form.sizes * xp.sqrt(form.core)
        is_free = (roots == 0) & self.varies
        others = xp.maximum(largest(xp.where(roots > 0, sizes / or_one(roots), 0.0)), alpha**0.5)
        least = smallest(xp.where(is_free, sizes, xp.inf))
        roots = xp.where(is_free, epsilon(alpha) ** FREE_POWER * least / others, or_one(roots))
        metric = xp.where(alpha > 0, metric * roots, metric + 0 * form.sizes)
        return self._replace(penalty=Penalty.of(alpha, metric, self.units))

    def centred(self, block: Block) -> Block:
        """A block of the caller's rows in these coordinates."""
        terms, y, weights = block.scaled(self.units)
        return Block(backend_of(terms).less_row(terms, self.mean.mT), y - self.y_mean.high, weights)


def centred_rows(rows: Design, scaling: Scaling) -> Block:
    """The rows less their means, times the roots of their weights, in the caller's units."""
    y_mean = (part / scaling.units.y for part in scaling.y_mean)
    return rows.block().centred(scaling.column_means, y_mean)


def sparse_rows(design: Design, scaling: Scaling, unit: Array = 1.0) -> tuple[CentredTable, Array]:
    """A sparse design's centred and weighted terms times `unit`, and targets, in the scaling."""
    (table, y, weights), (x_unit, _, row_unit) = block_of(design), scaling.units
    _, y, scaled = Block(y[..., :1], y, weights).scaled(scaling.units._replace(x=row_unit))
    xp, mean = namespace(y), scaling.mean
    shift = xp.where(2 * scaling.weight * mean * mean > scaling.size**2, mean, 0.0)
    roots, rest = xp.sqrt(scaled), (mean - shift) + scaling.mean_low
    scales = (None, x_unit * unit * row_unit) if weights is None else (roots, x_unit * unit)
    table = (table - (shift / x_unit).mT).scaled(*scales)
    terms = CentredTable(table, roots, (shift * unit).mT, (rest * unit).mT)
    return terms, (y - scaling.y_mean.high - scaling.y_mean.low) * roots


def survey(
    design: Design, alpha: Array, summarise: Callable[..., Sums], sums: Sums | None = None
) -> tuple[Scaling, Sums, Units]:
    """Summarise the rows. Returns the scaling, the sums, and the units from those to it.

    The first pass takes the numbers as they are. If that is not safe, a second finds their extent
    and a third sums them scaled. Given `sums`, the first is already made.
    """
    summarise = partial(summarise, centred=design.model.intercept)

    def carefully(design: Design) -> tuple[Units, Array, Sums]:
        extent, p = Extent.of(design), design.columns
        units = extent.units(p)
        return units, extent.ranges[..., :p], summarise(design, units)

    sums = sums or summarise(design)
    first = _scatter_of(sums)
    plainly = unscaled(design, alpha), least_ranges(first, design.columns), sums
    units, ranges, sums = backend_of(alpha).patch(
        ~is_safe(design, alpha, first), plainly, carefully, design
    )
    resolution = Resolution(ranges, input_rounding(design, alpha))
    scaling, further = scaling_of(design, alpha, _scatter_of(sums), units, resolution)
    return scaling, sums, further


def unscaled(design: Design, like: Array) -> Units:
    batch, _, k = design.y.shape
    shapes = (batch, design.columns, 1), (batch, 1, k), (batch, 1, 1)
    return Units(*(backend_of(like).full(shape, 1.0, like) for shape in shapes))


def least_ranges(sums: Scatter, p: int) -> Array:
    """Two standard deviations, which no range is under."""
    return 2 * namespace(sums.squares).sqrt(floored(sums.squares[..., :p], 0.0) / sums.mean.weight)


def is_safe(design: Design, alpha: Array, sums: Scatter) -> Array:
    """Whether the sums are far from overflow and underflow, and no column may be a constant."""
    xp, p, (weight, shift, _) = namespace(alpha), design.columns, sums.mean
    between = weight * shift * shift
    squares = xp.concat([sums.squares + between, weight], axis=-1)
    # A column that vanishes beside its penalty, such as a dead unit's, needs no closer look.
    held = squares[..., :p] if design.has_metric else squares[..., :p] + alpha
    varies = sums.squares[..., :p] >= least_spread(design, alpha) ** 2 * between[..., :p]
    return everywhere(varies & in_range(held)) & everywhere(in_range(squares[..., p:]))


def in_range(squares: Array) -> Array:
    """Whether sums of squares are so far from overflow and underflow that products are safe."""
    least = sqrt(smallest_normal(squares))
    return (squares > least) & (squares < 1 / least)


def scaling_of(
    design: Design,
    alpha: Array,
    sums: Scatter,
    units: Units,
    resolution: Resolution,
    centred: Scatter | None = None,
) -> tuple[Scaling, Units]:
    """The scaling, from sums taken in `units`; and the units from those sums to it.

    `standardize` needs `centred` sums. Without them or an intercept, it reads the rows.
    """
    xp, model, p, features = namespace(alpha), design.model, design.columns, design.X.shape[-1]
    row = 1 / power_of_two(xp.sqrt(sums.mean.weight))
    weight = sums.mean.weight * row * row
    mean = exact_sum(sums.mean.shift, sums.mean.offset)
    spread = xp.sqrt(floored(sums.squares, 0.0)) * row
    size = xp.sqrt(spread * spread + weight * mean.high * mean.high)
    x_spread, x_size = spread[..., :p], size[..., :p]

    if model.intercept or not model.standardize:
        centred = sums
    elif centred is None:
        centred = scatter(design, units, centred=True, products=False)
        resolution = resolution._replace(ranges=Extent.of(design).ranges[..., :p])
    levels = centred.mean.shift[..., :p] / units.x.mT
    constant = resolution.constant(design, levels)
    deviations: Array = None
    if model.standardize or model.degree > 1:
        deviations = xp.where(constant, 0.0, least_ranges(centred, p) / 2 / units.x.mT)
    if model.intercept:
        x_spread = xp.where(resolution.ranges > 0, x_spread, 0.0)
    varies = (x_spread > 0) & ~constant if model.intercept else x_spread > 0
    stored = mean.high[..., :features] + stored_origin(design) * units.x.mT[..., :features]
    noise = resolution.rounding * (x_spread[..., :features] + xp.sqrt(weight) * xp.abs(stored))
    grains = noise, resolution.rounding * x_spread[..., :features]
    noise = xp.minimum(noise, LARGEST_NOISE * x_spread[..., :features])
    if model.degree > 1:
        share = model.degree * largest(noise / or_one(x_spread[..., :features]))
        noise = xp.concat([noise, share * x_spread[..., features:]], axis=-1)

    metric = xp.ones_like(levels.mT)
    if model.standardize:
        given = levels + stored_origin(design) if model.degree == 1 else levels
        metric = standard_metric(alpha, deviations.mT, given.mT)
    penalty_norm = xp.sqrt(alpha) * (units.row * row) * (metric * units.x)
    if form := Form.of(design.penalty):
        penalty_norm = penalty_norm * form.sizes
    largest_norm = capped(xp.maximum(x_size.mT, penalty_norm), epsilon(row) / smallest_normal(row))
    x, y = unit_for(largest_norm), unit_for(size[..., p:])
    final = Units(units.x * x, units.y * y, units.row * row)
    scaling = Scaling(
        units=final,
        weight=weight,
        mean=mean.high[..., :p].mT * x,
        mean_low=mean.low[..., :p].mT * x,
        spread=x_spread.mT * x,
        size=x_size.mT * x,
        formed=(x_size if model.degree > 1 else x_spread).mT * x,
        varies=varies.mT,
        noise=noise.mT * x,
        deviations=deviations,
        y_mean=Pair(mean.high[..., p:] * y, mean.low[..., p:] * y),
        y_spread=floored(spread[..., p:], epsilon(y) * size[..., p:]) * y,
        y_size=size[..., p:] * y,
        penalty=Penalty.of(alpha, metric, final, form),
        grain=Grain(*(one_eps(a, resolution.rounding).mT * x[:, :features, :] for a in grains)),
    )
    return scaling, Units(x, y, row)


def _scatter_of(sums: Scatter | Triangle) -> Scatter:
    return sums if isinstance(sums, Scatter) else sums.scatter()
