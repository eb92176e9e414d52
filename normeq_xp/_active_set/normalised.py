"""From a design to the units of the search, which do not depend on the caller's, and back."""

from functools import partial
from math import inf
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.penalty import Penalty
from .._design.rounding import least_spread
from .._design.scaling import Scaling, centred_rows, in_range, sparse_rows, survey, unscaled
from .._design.scatter import Scatter, all_sums, scatter
from .._design.sparse import CentredTable
from .._numerics.dense import capped, or_one, smallest_normal, total
from .._numerics.pair import Pair
from .columns import InPlace, UnitColumns
from .search import Box, Lasso

#: A column whose norm is under this many times its centred norm can be centred after a product.
NEAR = 2


class Normalised(NamedTuple):
    """A problem whose centred columns and targets have norm 1, or 0 if they are constant."""

    columns: UnitColumns | InPlace
    correlations: Array  #: (batch, p, k)
    x_scale: Array  #: (batch, p, 1), from the caller's units to a variance of 1
    y_scale: Array  #: (batch, 1, k), likewise; NaN if the data are not valid
    metric: Array  #: (batch, p, 1), that of the penalty
    factors: Array | None  #: (batch, p, 1), of the penalty
    bounds: Box | None  #: (batch, p, 1), in the caller's units

    @staticmethod
    def of(
        design: Design, bounds: Box | None, sums: Scatter | None = None
    ) -> tuple["Normalised", Scaling]:
        """With `sums`, those of `all_sums`, the scaling has the same fields whatever the data."""
        factors, design = design.penalty, design._replace(penalty=None)
        may_be_plain, sums = sums is None, sums or all_sums(design)
        xp, plain = namespace(sums.squares), may_be_plain and _plain_scaling(design, sums)
        if plain:
            scaling, units, x, y_norm = plain, plain.units, 1 / plain.spread, plain.y_spread
        else:
            # Any alpha above 0 makes the scaling's metric that of `standardize`.
            alpha = xp.full_like(sums.mean.weight, smallest_normal(sums.squares))
            summarise = partial(scatter, products=sums.gram is not None)
            scaling, sums, units = survey(design, alpha, summarise, sums)
            x = xp.where(scaling.varies, 1 / or_one(scaling.spread), 0.0)
            y_norm = xp.where(scaling.is_valid, scaling.y_spread, xp.nan)
        if bounds is not None:  # those that keep a coefficient from 0 add to what must be explained
            forced = xp.abs(bounds.nearest(xp.zeros_like(x))) * (scaling.spread / scaling.units.x)
            y_norm = y_norm + total(forced) * scaling.units.y
        y = 1 / or_one(y_norm)
        if sums.gram is None:
            columns, correlations = _from_rows(design, scaling, x, y, bool(plain))
        else:
            to_x = units.weighted_x * x
            columns = UnitColumns(sums.gram * to_x * to_x.mT, None)
            correlations = sums.cross * to_x * (units.weighted_y * y)
        root = xp.sqrt(scaling.weight)
        scales = x * root * scaling.units.x, y * root * scaling.units.y
        return Normalised(columns, correlations, *scales, scaling.metric, factors, bounds), scaling

    def lasso(self, alpha: Array, l1_ratio: float) -> Lasso:
        """The problem of a lone target."""
        (to_threshold, to_ridge), rows = self.penalty_units(), self.columns.height
        threshold = _short_of_overflow(alpha * l1_ratio * self.y_scale * to_threshold)
        ridge, capacity = backend_of(alpha).full(threshold.shape, 0.0, alpha), threshold.shape[1]
        if l1_ratio < 1:
            ridge = _short_of_overflow(alpha * (1 - l1_ratio) * to_ridge)
        elif rows is not None:  # an answer needs no more columns than rows, and one more to enter
            capacity = min(rows + 1, capacity)
        return Lasso(self.columns, self.correlations, threshold, ridge, self.box(), capacity)

    def penalty_units(self) -> tuple[Array, Array]:
        """What alpha comes to on each column: as a threshold, before `y_scale`; and as a ridge."""
        unit = self.x_scale * self.metric
        weighed = unit if self.factors is None else unit * self.factors
        return weighed, weighed * unit

    def box(self) -> Box | None:
        """The bounds in these units, `(batch, p, k)`. A constant column has none."""
        if self.bounds is None:
            return None
        xp, varies, unit = namespace(self.x_scale), self.x_scale > 0, self.y_scale / self.x_scale
        lower, upper = (xp.where(bound == 0, 0.0, bound * unit) for bound in self.bounds)
        return Box(xp.where(varies, lower, -inf), xp.where(varies, upper, inf))

    def scaled(self, coef: Array) -> Array:
        """`(batch, p, k)`, from the caller's units to these."""
        return coef * (self.y_scale / or_one(self.x_scale))

    def restored(self, path: Array) -> Array:
        """`(batch, A, p, k)` in the caller's units, where what is at a bound is exactly there."""
        xp, coef = namespace(path), path * (self.x_scale / self.y_scale)[:, None, ...]
        if (box := self.box()) is None or self.bounds is None:
            return coef
        box, bounds = map_arrays(lambda a: a[:, None, ...], (box, self.bounds))
        for scaled, given in zip(box, bounds, strict=True):
            coef = xp.where(path == scaled, given, coef)
        return bounds.nearest(coef)


def _plain_scaling(design: Design, sums: Scatter) -> Scaling | None:
    """The caller's own units, if they are safe and every column varies. It has no `noise`."""
    ops, model, p = backend_of(sums.squares), design.model, design.columns
    if not ops.reads_freely or model.degree > 1 or model.standardize > model.intercept:
        return None
    xp, (weight, shift, offset) = ops.xp, sums.mean
    squares = sums.raw_squares
    varies = sums.squares > least_spread(design, weight) ** 2 * squares
    if not xp.all(varies & in_range(squares) & in_range(weight)):
        return None
    spread, size, units = xp.sqrt(sums.squares), xp.sqrt(squares), unscaled(design, weight)
    deviations = spread[..., :p] / xp.sqrt(weight) if model.standardize else None
    penalty = Penalty.of(0 * weight, units.x if deviations is None else deviations.mT)
    terms = (a[..., :p].mT for a in (shift, offset, spread, size, spread, varies))
    targets = Pair(shift[..., p:], offset[..., p:]), spread[..., p:], size[..., p:]
    return Scaling(units, weight, *terms, None, deviations, *targets, penalty)  # type: ignore[call-arg]


def _from_rows(
    design: Design, scaling: Scaling, x: Array, y: Array, is_plain: bool
) -> tuple[UnitColumns | InPlace, Array]:
    """The columns and their correlations, given what brings those of the scaling to norm 1."""
    ops, units, mean = backend_of(x), scaling.units, (scaling.mean + scaling.mean_low).mT
    is_large = design.X.shape[0] == 1 and not design.is_one_block
    if design.is_sparse:
        terms, targets = sparse_rows(design, scaling)
    elif is_plain and is_large and design.weights is None and ops.xp.all(scaling.size * x < NEAR):
        table, targets, _ = design.block()
        terms = CentredTable(table, ops.xp.ones_like(targets[..., :1]), 0 * mean, mean)
        targets = targets - scaling.y_mean.high - scaling.y_mean.low
    else:
        rows, targets, _ = centred_rows(design, scaling)
        rows *= (x * units.weighted_x).mT
        return UnitColumns.of(rows), ((targets * (y * units.weighted_y)).mT @ rows).mT
    columns = InPlace(terms, x)
    return columns, columns.cross(targets * y)


def _short_of_overflow(penalty: Array) -> Array:
    """A penalty past this holds its coefficient at rest, and squaring it is still safe."""
    return capped(penalty, smallest_normal(penalty) ** -0.5)
