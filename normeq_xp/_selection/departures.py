"""What a row takes with it when it is left out: a whole column, or part of a column's scale.

Let `g = B (filters ∘ U)` be how the coefficients move with the row's y, and `e` its leave-one-out
residual, so that the coefficients without it are `coef - g e`.

A lone column is constant but for this row, like a category of one. Its coefficient without the row
is 0, so `e = coef / g` there, which needs no `1 - leverage` and holds at alpha 0. Only the penalty
holds that coefficient, so `alpha / (1 - leverage)` is the row's entry over `M² g`.

With `standardize`, the square of each column's metric `M` is multiplied by `r`, the ratio of its
variances without and with the row. By Woodbury's formula the prediction moves by

    wᵀ M (coef - g e),    where    w = (1 - r) ∘ (u + K w),    u = alpha M g / (1 - leverage),

and `I - K` is the resolution matrix of the other rows. Its diagonal `t` is the share of each
coefficient that they decide. Jacobi's iteration solves that, at `p²` a step for each row and alpha,
and rows that are beyond it are refitted. Most rows of a large table are left to `slight_changes`.
"""

from math import ceil
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.rounding import coarsest_rounding, negligible
from .._design.scaling import Scaling
from .._design.scatter import Scatter, scatter
from .._numerics.dense import count, epsilon, floored, largest, may_hold, or_one, total
from .anchor import SCORE_MARGIN, Anchor, allowed_error

#: Up to this many numbers in a table, the iteration for every row takes a fraction of a second.
LARGEST_EXACT_TABLE = 10_000

#: In a larger one, a row is not iterated for if it changes no variance by the first share, and all
#: by the second on average. What that omits is the square of a change that columns have in common.
SLIGHT_CHANGE, SLIGHT_MEAN_CHANGE = 0.05, 0.01

#: There, interpolation and iteration stop at this share of a residual.
LARGE_TABLE_ERROR = 3e-4

#: The rows that are not refitted gain a digit in four steps at worst. This only ends the loop.
MOST_STEPS = 60

#: A row is refitted if `t (1 - r) / r` passes this in some column. A category of two rows has 1.
STRONG_CHANGE = 2

#: Columns that change by more than this may act together, and slow the iteration. So a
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
    sums: Scatter | None  #: about the means; None unless a row moves the penalty
    is_small: bool = False
    effect: Array = None  #: the share by which slight changes move the residuals of a large table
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
        found = Departures(scaling, is_penalised, sums)
        if design.y.shape[1] * design.columns <= LARGEST_EXACT_TABLE:
            return found._replace(is_small=True)
        xp = namespace(alphas)

        def cubes(rows: Design) -> tuple[Array, Array]:
            changes = xp.abs(1 - found.ratios(rows))  # type: ignore[operator]
            is_slight = _is_slight(changes)
            changes *= xp.astype(is_slight, changes.dtype)
            return total(changes * changes * changes), count(~is_slight, changes)

        # A row's change acts on its part of the shrinkage, whose square is about as large a share.
        summed, aside = design.sum(cubes)
        effect = xp.sqrt(largest(summed))
        if may_hold((effect > LARGE_TABLE_ERROR) | (aside > 0)):
            return found._replace(effect=effect)
        return found._replace(sums=None)

    @property
    def most_set_aside(self) -> int:
        """Leverages sum to `p + 1`, and the rows' shares of a column or of the weight sum to 1."""
        if self.is_small:
            return LARGEST_EXACT_TABLE
        each = 1 if self.sums is None else 2 + ceil(1 / SLIGHT_CHANGE)
        more = 0 if self.sums is None else ceil(2 / SLIGHT_MEAN_CHANGE)
        return int(each * (self.scaling.mean.shape[1] + 2)) + more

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
        lone &= (scaling.penalty.scales.mT > 0) | (self.sums is None)  # or nothing holds it
        # `g` is rounded by eps times the column's variance inflation.
        inflation = total((scaling.norms / scaling.units.weighted_x * anchor.basis) ** 2, -1).mT
        lone &= inflation * epsilon(level) < SCORE_MARGIN * allowed_error(level)
        return self._replace(lone=lone, level=level)

    def lone_entries(self, rows: Design) -> Array:
        """What the rows hold in lone columns beyond the level, times the roots of the weights."""
        terms, _, weights = rows.block().scaled(self.scaling.units)
        return namespace(terms).where(self.lone, terms - self.level, 0.0) * weights**0.5

    def is_carried(self, rows: Design, whitened: Array, anchor: Anchor, alphas: Array) -> Array:
        """Whether lone columns do most to fit each row, so that their `g` has its digits."""
        entries, basis = self.lone_entries(rows), anchor.basis / self.scaling.units.weighted_x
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
        terms -= shift  # in place, since these passes are much of a large table's time
        terms -= offset
        terms *= terms
        terms *= -1 / or_one(squares)
        terms *= weights * growth * growth
        terms += growth
        ratios = xp.where(self.is_penalised & varies, floored(terms, epsilon(weight)), 1.0)
        return ratios if self.lone is None else xp.where(self.lone_entries(rows) != 0, 1.0, ratios)

    def set_aside(self, ratios: Array | None, doubtful: Array) -> Array:
        """The rows that the plain formula cannot score, even if it is `slightly_moved`."""
        if ratios is None:
            return doubtful
        changes = abs(1 - ratios)
        return doubtful | (largest(changes, -1) > 0 if self.is_small else ~_is_slight(changes))

    def axes(self, anchor: Anchor) -> Array:
        """The eigenvectors of the resolution matrix with all rows, but for free directions."""
        roots = stiffness_roots(anchor)
        return (
            self.scaling.penalty.scales
            * anchor.basis
            * namespace(roots).sign(roots)
            / or_one(roots)
        )

    def resolution(self, anchor: Anchor, alphas: Array) -> Array:
        """`t` with all rows, `(batch, A, p)`."""
        fitted = anchor.filters(alphas) * (1 - anchor.alpha * anchor.stiffness)
        return fitted @ (self.axes(anchor) ** 2).mT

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
        ops, unit = backend_of(alphas), self.scaling.units.weighted_x[:, None, ...]
        xp, filters = ops.xp, anchor.filters(alphas)[:, :, None, :]
        g = (whitened[:, None, ...] * filters) @ (anchor.basis[:, None, ...] / unit).mT
        coef = anchor.path(alphas) / unit
        scales, lone = unit * self.scaling.penalty.scales[:, None, ...], lone[:, None, ...]
        if may_hold(~sound):
            own = xp.where(lone != 0, g, 0.0)
            held = total((own * scales.mT) ** 2, -1)
            pull = xp.where(sound, pull, xp.sign(held) * total(own * lone, -1) / or_one(held))
            misses = xp.where(sound, misses, own @ coef / or_one(total(own * g, -1)))
        if ratios is None:
            return misses
        g *= scales.mT
        u, coef, axes = pull * g, coef * scales, self.axes(anchor)[:, None, ...]
        t = self.resolution(anchor, alphas)[:, :, None, :] - u * g
        damping = t + (ratios / (1 - ratios))[:, None, ...]
        # What the basis does not span, the penalty alone decides.
        beyond = xp.astype(anchor.rank < g.shape[-1], g.dtype)[..., None]
        shrinkage = alphas[..., None] * anchor.stiffness[:, None, ...] * filters - beyond
        t += beyond - 1
        tolerance = SCORE_MARGIN * allowed_error(g) if self.is_small else LARGE_TABLE_ERROR

        def moved(w: Array) -> tuple[Array, Array, Array]:
            along = xp.vecdot(w, g)[..., None]
            return w, along, misses - (w @ coef - along * misses)

        def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
            _, steps, w, along, old = state
            pushed = ((w @ axes) * shrinkage) @ axes.mT
            pushed += t * w
            pushed += u * (1 + along)
            pushed /= damping
            w, along, new = moved(pushed)
            is_moving = total(xp.abs((new - old) * new)) > tolerance * total(new * new)
            return is_moving & (steps < MOST_STEPS), steps + 1, w, along, new

        first = moved(u / damping)
        squares = total(first[2] ** 2)
        return ops.loop(lambda state: state[0], step, (squares > 0, 0 * squares, *first))[-1]


def stiffness_roots(anchor: Anchor) -> Array:
    """Of the stiffness, or 0 where that is only rounding."""
    roots = anchor.stiffness**0.5
    return namespace(roots).where(roots > negligible(largest(roots), epsilon(roots)), roots, 0.0)


def _is_slight(changes: Array) -> Array:
    mean = total(changes, -1) / changes.shape[-1]
    return (largest(changes, -1) <= SLIGHT_CHANGE) & (mean <= SLIGHT_MEAN_CHANGE)


def first_of(marks: Array) -> Array:
    """Only the first mark of each problem's column."""
    xp = namespace(marks)
    return marks & (xp.cumulative_sum(xp.astype(marks, xp.int32), axis=1) == 1)
