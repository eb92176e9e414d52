"""An intercept for each group, without dummies: take each group's mean from its rows.

The slopes and residuals of what is left are those with dummies (Frisch, Waugh and Lovell). What is
left of a column may be only the rounding of the whole, so rank is judged against the whole.
"""

from dataclasses import replace
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.rounding import allowance, input_rounding
from .._design.scaling import Scaling
from .._numerics.dense import count, epsilon, everywhere, floored, largest, or_one, unit_for
from .._numerics.pair import Pair
from .basis import Basis
from .survey import careful, survey_of

#: However the shares are rounded, only one row of a group can have more than this.
HEAVY_SHARE = 0.75


class Grouping(NamedTuple):
    codes: Array  #: (batch, m, 1), integers that are the same in every problem
    size: int

    def sums(self, a: Array) -> Array:
        """From `(batch, m, n)` to `(batch, size, n)`."""
        return backend_of(a).sum_by_group(a, self.codes[0, :, 0], self.size)

    def by_row(self, a: Array) -> Array:
        """Each row's entry of `a`, which has a row for each group."""
        return namespace(a).take(a, self.codes[0, :, 0], axis=1)


class Absorbed(NamedTuple):
    """What inference needs of the groups, and of the columns as they were."""

    groups: Grouping
    shares: Array  #: (batch, m, 1), of each row in its group's weight: its leverage in the dummies
    others: Array  #: `1 - shares`, with its digits where a row outweighs the rest of its group
    effects: Array  #: (batch, 1, 1), the number of groups that have weight
    levels: Array  #: (batch, 1, p), the root mean square of each column
    y_level: Array  #: (batch, 1, k), likewise
    y_deviation: Array  #: about the overall mean

    def is_nested_in(self, clusters: Grouping) -> Array:
        """Whether each group's rows are all in one cluster."""
        xp, groups = namespace(self.shares), self.groups
        present, codes = xp.sign(self.shares), xp.astype(clusters.codes, self.shares.dtype)
        typical = xp.round(groups.sums(present * codes) / groups.sums(present))
        return everywhere((present == 0) | (groups.by_row(typical) == codes))


class Means(NamedTuple):
    """A row for each group, which is NaN if that has no weight."""

    X: Array
    y: Array


def within(
    design: Design, y_base: Pair | None, groups: Grouping
) -> tuple[Array, Array, Absorbed, Means]:
    """X and y less their groups' means. A compiled program cannot return `Absorbed.groups`."""
    ops, model = backend_of(design.y), design.model
    xp, (X, y, weights) = ops.xp, design.block()
    zero = ops.full((y.shape[0], 1, 1), 0.0, y)
    whole = Scaling.of(design, zero)
    weights = xp.ones_like(y[..., :1]) if weights is None else weights * unit_for(largest(weights))
    totals = groups.sums(weights)
    shares = weights / groups.by_row(or_one(totals))
    others = 1 - shares
    if design.weights is not None:
        is_heavy = shares > HEAVY_SHARE
        others = xp.where(
            is_heavy, groups.by_row(groups.sums(xp.where(is_heavy, 0.0, shares))), others
        )

    def demeaned(a: Array, rounding: Array | float) -> tuple[Array, Array]:
        first = groups.sums(a * shares)
        rest = a - groups.by_row(first)
        second = groups.sums(rest * shares)  # the rounding of the first
        rest -= groups.by_row(second)
        varies = xp.abs(rest) * xp.sign(shares) > rounding * xp.abs(a)
        rest *= xp.astype(xp.any(varies, axis=1, keepdims=True), a.dtype)
        return rest, xp.where(totals > 0, first + second, xp.nan)

    least = floored(input_rounding(design, y) + zero, epsilon(y))
    (X, x_means), (y, y_means) = demeaned(X, least), demeaned(y, allowance(epsilon(y)))
    root, units = xp.sqrt(whole.weight), whole.units
    levels, y_unit = (whole.size / root / units.x).mT, root * units.y
    absorbed = Absorbed(
        None,  # type: ignore[arg-type]
        shares,
        others,
        count(totals > 0, y),
        levels,
        whole.y_size / y_unit,
        whole.y_variation / y_unit,
    )
    pairs = (x_means, design.base), (y_means, y_base)
    means = Means(*(a + base.low + base.high if base else a for a, base in pairs))
    design = Design(X, y, design.weights, replace(model, intercept=False))
    basis, spread = survey_of(design, levels)
    is_short = (basis.rank < design.columns) & spread.is_valid
    return ops.patch(is_short, X, _without_rounding, design, basis, levels), y, absorbed, means


def _without_rounding(design: Design, basis: Basis, levels: Array) -> Array:
    """Age and year differ by a constant for each person. Make such a dependence exact.

    It is found again among its own columns alone, or rounding would give each other one a share.
    """
    xp, p = namespace(levels), design.columns
    involved = xp.any(basis.unseen(basis.parameters()[0]), axis=-1)[:, None, 1:]
    members = xp.where(involved, design.X, 0.0)
    basis, spread = careful(design._replace(X=members), levels)
    rounding = (members * basis.unit) @ basis.null[:, 1:, :] * spread.spreads[..., :p]
    return design.X - rounding / basis.unit
