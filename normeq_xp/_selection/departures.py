"""What a row takes with it when it is left out: a whole column, or part of a column's scale.

Let `g = B (filters ∘ U)` be how the coefficients move with the row's y, and `e` its leave-one-out
residual, so that the coefficients without it are `coef - g e`.

A lone column is constant but for this row, like a category of one. Its coefficient without the row
is 0, so `e = coef / g` there, which needs no `1 - leverage` and holds at alpha 0.

With `standardize`, the penalty `P` of each column becomes `r P`, where `r` is the ratio of its
variances without and with the row. By Sherman and Morrison's formula the prediction moves by

    (1 - r) P (g / (1 - leverage)) (coef - g e) / (r + (1 - r) t),

where `t` is the share of that coefficient which the other rows decide. That is exact for one
column, and the sum over columns is right to first order. Rows that are beyond it are refitted.
"""

from math import ceil
from typing import NamedTuple

from .._backends import Array, namespace
from .._design.design import Design
from .._design.rounding import coarsest_rounding
from .._design.scaling import Scaling
from .._design.scatter import Scatter, scatter
from .._numerics.dense import epsilon, floored, largest, or_one, total
from .ridge_path import SCORE_MARGIN, Anchor, allowed_error

#: A row that changes no variance by this share is scored with the scales of all rows.
SLIGHT_CHANGE = 0.05

#: A row is refitted if `t (1 - r) / r` passes this in some column. A category of two rows has 1.
STRONG_CHANGE = 2

#: Columns that change by more than this may act together, which the sum over them misses. So a
#: row is refitted too if that measure, over all of them but the strongest, adds up to as much.
JOINT_CHANGE = 0.3

#: Those tests take `t` as at least this, since a subtraction leaves a tiny `r` few digits.
LEAST_RESOLUTION = 1e-3

#: No two rows can each hold this share of a column's squares.
MAJORITY = 2 / 3


class Departures(NamedTuple):
    """Vectors over columns are `(batch, 1, p)`, in the scaling's units."""

    scaling: Scaling
    is_penalised: Array  #: (batch, 1, 1), whether any alpha is above 0
    sums: Scatter | None  #: about the means; None unless the fit is standardised
    lone: Array = None  #: whether each column is
    level: Array = None  #: what the other rows hold in a lone column

    @staticmethod
    def of(design: Design, scaling: Scaling, alphas: Array) -> "Departures":
        is_penalised = largest(alphas) > 0
        if not design.model.standardize:
            return Departures(scaling, is_penalised, None)
        sums = scatter(
            design, lambda rows: rows.scaled(scaling.units), centred=True, products=False
        )
        return Departures(scaling, is_penalised, sums)

    @property
    def most_set_aside(self) -> int:
        """Leverages sum to `p + 1`, and the rows' shares of a column or of the weight sum to 1."""
        each = 1 if self.sums is None else 2 + ceil(1 / SLIGHT_CHANGE)
        return int(each * (self.scaling.mean.shape[1] + 2))

    def with_lone_columns(self, design: Design, anchor: Anchor) -> "Departures":
        scaling, xp = self.scaling, namespace(anchor.basis)

        def ends(rows: Design) -> Array:
            """Each column's largest value and minus its least, but for one that dominates it."""
            terms, _, weights = rows.block().scaled(scaling.units)
            squares = weights * (terms - scaling.mean.mT) ** 2
            others = (weights != 0) & (squares < MAJORITY * scaling.spread.mT**2)
            tops = [largest(xp.where(others, a, -xp.inf), -2) for a in (terms, -terms)]
            return xp.concat(tops, axis=-2)

        found = design.fold(ends, xp.maximum)
        level = found[:, :1, :]
        lone = (level == -found[:, 1:, :]) & scaling.varies.mT
        lone &= (level == 0) | design.model.intercept
        lone &= not design.has_penalty_matrix  # which ties its coefficient to the others
        # `g` is rounded by eps times the column's variance inflation.
        inflation = total((scaling.norms / scaling.units.weighted_x * anchor.basis) ** 2, -1).mT
        lone &= inflation * epsilon(level) < SCORE_MARGIN * allowed_error(level)
        return self._replace(lone=lone, level=level)

    def lone_entries(self, rows: Design) -> Array:
        terms, _, weights = rows.block().scaled(self.scaling.units)
        return self.lone & (terms != self.level) & (weights != 0)

    def is_carried(self, rows: Design, whitened: Array, anchor: Anchor, alphas: Array) -> Array:
        """Whether lone columns do most to fit each row, so that their `g` has its digits."""
        terms, _, weights = rows.block().scaled(self.scaling.units)
        xp, basis = namespace(terms), anchor.basis / self.scaling.units.weighted_x
        entries = xp.where(self.lone, terms - self.level, 0.0) * xp.sqrt(weights)
        return (entries @ basis * whitened) @ anchor.filters(alphas).mT > MAJORITY

    def ratios(self, rows: Design) -> Array | None:
        """`r`, `(batch, rows, p)`. It is 1 where the penalty does not matter."""
        if self.sums is None:
            return None
        terms, _, weights = rows.block().scaled(self.scaling.units)
        xp, p, weight = namespace(terms), rows.columns, self.sums.mean.weight
        shift, offset, squares = (a[..., :p] for a in (*self.sums.mean[1:], self.sums.squares))
        varies = squares > weight * (max(coarsest_rounding(rows) / 2, epsilon(shift)) * shift) ** 2
        growth = weight / floored(weight - weights, epsilon(weight) * weight)
        shares = (terms - shift - offset) ** 2 * xp.where(varies, 1 / or_one(squares), 0.0)
        ratios = floored(1 - shares * (weights * growth), epsilon(weight)) * growth
        ratios = xp.where(self.is_penalised, ratios, 1.0)
        return ratios if self.lone is None else xp.where(self.lone_entries(rows), 1.0, ratios)

    def set_aside(self, rows: Design, doubtful: Array) -> Array:
        """The rows that the plain formula cannot score."""
        if (ratios := self.ratios(rows)) is None:
            return doubtful
        return doubtful | (largest(namespace(ratios).abs(ratios - 1), -1) > SLIGHT_CHANGE)

    def resolution(self, anchor: Anchor, alphas: Array) -> Array:
        """`t` with all rows, `(batch, A, p)`."""
        axes = (self.scaling.penalty.scales * anchor.basis) ** 2 / or_one(anchor.stiffness)
        return (anchor.filters(alphas) * (1 - anchor.alpha * anchor.stiffness)) @ axes.mT

    def needs_refit(self, rows: Design, refit: Array, resolution: Array) -> Array:
        """`refit`, and the rows that change the scales too much."""
        if (ratios := self.ratios(rows)) is None:
            return refit
        xp = namespace(ratios)
        change = floored(resolution, LEAST_RESOLUTION) * (1 / ratios - 1)
        strongest = largest(change, -1)
        jointly = total(xp.where(1 / ratios - 1 > JOINT_CHANGE, change, 0.0), -1) - strongest
        heavy = largest(ratios, -1) > 1 + JOINT_CHANGE
        return refit | heavy | (strongest > STRONG_CHANGE) | (jointly > JOINT_CHANGE)

    def residuals(
        self,
        anchor: Anchor,
        alphas: Array,
        whitened: Array,
        misses: Array,
        sound: Array,
        pull: Array,
        lone: Array,
        ratios: Array | None,
    ) -> Array:
        """`e`, `(batch, A, rows, k)`, from `misses`, the plain formula's, which may not be `sound`.

        `pull` is `alpha / (1 - leverage)`.
        """
        xp, unit = namespace(alphas), self.scaling.units.weighted_x[:, None, ...]
        rows = whitened[:, None, ...] * anchor.filters(alphas)[:, :, None, :]
        g, coef = rows @ (anchor.basis[:, None, ...] / unit).mT, anchor.path(alphas) / unit
        own = xp.where(lone[:, None, ...], g, 0.0)
        misses = xp.where(sound, misses, own @ coef / or_one(total(own * g, -1)))
        if ratios is None:
            return misses
        scales = (self.scaling.units.weighted_x * self.scaling.penalty.scales).mT[:, None, ...]
        ratios, pulled = ratios[:, None, ...], pull * scales**2 * g
        t = floored(self.resolution(anchor, alphas)[:, :, None, :] - pulled * g, 0.0)
        pulled = pulled * (1 - ratios) / (ratios + (1 - ratios) * t)
        return misses - (pulled @ coef - total(pulled * g, -1) * misses)
