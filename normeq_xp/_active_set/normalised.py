"""From a design to the units of the search, which do not depend on the caller's, and back."""

from functools import partial
from math import inf
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.scaling import Scaling, centred_rows, survey
from .._design.scatter import Scatter, scatter
from .._direct.normal_equations import NormalEquations
from .._numerics.dense import capped, or_one, smallest_normal, total
from .columns import Columns
from .search import Box, Lasso


class Normalised(NamedTuple):
    """A problem whose centred columns and targets have norm 1, or 0 if they are constant."""

    columns: Columns
    correlations: Array  #: (batch, p, k)
    x_scale: Array  #: (batch, p, 1), from the caller's units to a variance of 1
    y_scale: Array  #: (batch, 1, k), likewise; NaN if the data are not valid
    metric: Array  #: (batch, p, 1), that of the penalty
    factors: Array | None  #: (batch, p, 1), of the penalty
    bounds: Box | None  #: (batch, p, 1), in the caller's units

    @staticmethod
    def of(design: Design, sums: Scatter, bounds: Box | None) -> tuple["Normalised", Scaling]:
        xp, factors, design = namespace(sums.squares), design.penalty, design._replace(penalty=None)
        # Any alpha above 0 makes the scaling's metric that of `standardize`.
        alpha = xp.full_like(sums.mean.weight, smallest_normal(sums.squares))
        scaling, sums, units = survey(
            design, alpha, partial(scatter, products=not design.is_wide), sums
        )
        x = xp.where(scaling.varies, 1 / or_one(scaling.spread), 0.0)
        y_norm = scaling.y_spread
        if bounds is not None:  # those that keep a coefficient from 0 add to what must be explained
            forced = xp.abs(bounds.nearest(xp.zeros_like(x))) * (scaling.spread / scaling.units.x)
            y_norm = y_norm + total(forced) * scaling.units.y
        y = 1 / or_one(y_norm)
        to_x, to_y = x * scaling.units.x, y * scaling.units.y
        if design.is_wide:
            terms, targets, _ = centred_rows(design, scaling)
            terms *= (to_x * scaling.units.row).mT
            columns = Columns.of(terms)
            correlations = ((targets * (to_y * scaling.units.row)).mT @ terms).mT
        else:
            _, gram, cross = NormalEquations.of_sums(
                scaling.penalised(0 * alpha, scaling.metric), sums, units
            )
            columns, correlations = Columns(gram * x * x.mT, None), cross * x * y
        root = xp.sqrt(scaling.weight)
        y_scale = xp.where(scaling.is_valid, to_y * root, xp.nan)
        problem = Normalised(
            columns, correlations, to_x * root, y_scale, scaling.metric, factors, bounds
        )
        return problem, scaling

    def lasso(self, alpha: Array, l1_ratio: float) -> Lasso:
        """The problem of a lone target."""
        (to_threshold, to_ridge), rows = self.penalty_units(), self.columns.rows
        threshold = _short_of_overflow(alpha * l1_ratio * self.y_scale * to_threshold)
        ridge, capacity = backend_of(alpha).full(threshold.shape, 0.0, alpha), threshold.shape[1]
        if l1_ratio < 1:
            ridge = _short_of_overflow(alpha * (1 - l1_ratio) * to_ridge)
        elif rows is not None:  # an answer needs no more columns than rows, and one more to enter
            capacity = min(rows.shape[1] + 1, capacity)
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

    def restored(self, path: Array) -> Array:
        """`(batch, A, p, k)` in the caller's units, where what is at a bound is exactly there."""
        xp, coef = namespace(path), path * (self.x_scale / self.y_scale)[:, None, ...]
        if self.bounds is None:
            return coef
        box, bounds = map_arrays(lambda a: a[:, None, ...], (self.box(), self.bounds))
        for scaled, given in zip(box, bounds, strict=True):
            coef = xp.where(path == scaled, given, coef)
        return bounds.nearest(coef)


def _short_of_overflow(penalty: Array) -> Array:
    """A penalty past this holds its coefficient at rest, and squaring it is still safe."""
    return capped(penalty, smallest_normal(penalty) ** -0.5)
