"""A triangular factor that remembers how much rounding it has seen, since nothing can refine it."""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    capped,
    epsilon,
    everywhere,
    largest,
    may_hold,
    norm,
    or_one,
    power_of_two,
    total,
)
from .._numerics.pair import Pair, exact_sum
from .design import Design
from .extent import Extent
from .gram_triangle import centred_triangle
from .polynomial import column_count, expand, recentred
from .rounding import input_rounding
from .scatter import Mean, feature_spread
from .triangle import Triangle

#: The means of a constant differ by about eps² of it. Those further apart than this power do vary.
DISTINCT_MEANS = 1.5

#: No number type rounds by this share, so a feature with a wider range need not be measured.
CLEAR_RANGE = 2.0**-6

#: The seal of a column turns by a radian when its numbers change by one part in this many.
SEAL_SENSITIVITY = 2.0**16

#: How far a seal may be from the unit circle: room for a visit to float32.
SEAL_TOLERANCE = 1e-5


class Stream(NamedTuple):
    """Unless they say otherwise, the vectors below are `(batch, 1, features)`."""

    sums: Triangle  #: centred, in the caller's units
    merges: Array  #: (batch, 1, 1), the most that any row has been through
    rounding: Array  #: the `allowance` of each feature in its coarsest chunk
    ranges: Array  #: no more than that of each feature, and enough to show that it varies
    origin: Array  #: the terms are the products of `X - origin`; None at degree 1
    excess: Array = None  #: (batch, 1, 1), extra factorisations' worth of rounding in an old pickle
    occupied: Array = None  #: (batch, 1, p), 0 for a raw term that is 0 in every row, else 1
    seal: Array = None  #: (batch, 2, p + k), of a stream that the caller holds: see `sealed`
    faded: Array = None  #: (batch, 1, 1), likewise: the scaling of the weights since the last merge

    @staticmethod
    def of(design: Design) -> "Stream":
        degree = design.model.degree
        return design.fold(_summarise, lambda a, b: a.merged(b, degree))

    @property
    def spread(self) -> tuple[Array, Array]:
        """The mean and the deviation of the features of an expansion."""
        (mean, factor), features = self.sums, self.origin.shape[-1]
        return self.origin, norm(factor[..., :features]) / namespace(factor).sqrt(mean.weight)

    def sealed(self) -> "Stream":
        """With a point on the unit circle for each column, at an angle that its numbers set.

        Adding or averaging streams array by array, as `lax.psum` does, is no way to merge them.
        It takes the points off the circle, which `opened` sees.
        """
        xp, (mean, factor) = namespace(self.merges), self.sums
        angle = SEAL_SENSITIVITY * xp.log(or_one(xp.abs(total(factor) + mean.shift)))
        faded = xp.ones_like(self.merges) if self.faded is None else self.faded
        return self._replace(seal=xp.concat([xp.cos(angle), xp.sin(angle)], axis=-2), faded=faded)

    def opened(self) -> "Stream":
        """With a weight of NaN if the seal is broken."""
        xp, mean = namespace(self.seal), self.sums.mean
        intact = everywhere(xp.abs(total(self.seal * self.seal) - 1) < SEAL_TOLERANCE)
        mean = mean._replace(weight=xp.where(intact, mean.weight, xp.nan))
        return self._replace(sums=self.sums._replace(mean=mean), seal=None)

    def scaled(self, share: Array) -> "Stream":
        """With the weight of every row multiplied by `share`."""
        xp, ((weight, shift, offset), factor) = namespace(share), self.sums
        root = xp.sqrt(share)
        kept = xp.sign(root)  # NaN for a negative share
        # The mean may drift for ever now, and a shift left behind would cost its digits.
        mean = Mean(weight * share * kept, *exact_sum(shift, offset))
        return self._replace(
            sums=Triangle(mean, factor * root),
            rounding=self.rounding * kept,
            occupied=None if self.occupied is None else self.occupied * kept,
            faded=self.faded * share,
        )

    def aged(self, newcomer: Array) -> "Stream":
        """Ready to merge with rows of this weight. The past of rows that have faded counts less."""
        xp, weight = namespace(newcomer), self.sums.mean.weight
        share = xp.maximum(capped(self.faded, 1.0), weight / or_one(weight + newcomer))
        return self._replace(merges=self.merges * share, ranges=self.ranges * xp.sqrt(share))

    def merged(self, other: "Stream", degree: int) -> "Stream":
        xp, features = namespace(self.merges), self.ranges.shape[-1]
        weights = self.sums.mean.weight, other.sums.mean.weight
        both, origin = xp.sign(weights[0]) * xp.sign(weights[1]), None
        ours, theirs = self.sums, other.sums
        if degree > 1:
            share = weights[1] / or_one(weights[0] + weights[1])
            origin = self.origin + share * (other.origin - self.origin)
            ours, theirs = (stream.about(Pair.of(origin), degree) for stream in (self, other))
        gap = both * xp.abs(ours.mean.gap_to(theirs.mean)[..., :features])
        level = xp.abs(ours.mean.shift[..., :features])
        level = level if origin is None else level + xp.abs(origin)
        gap = xp.where(gap > epsilon(gap) ** DISTINCT_MEANS * level, gap, 0.0)
        excess = [stream.excess for stream in (self, other) if stream.excess is not None]
        return Stream(
            ours.merged(theirs),
            xp.maximum(self.merges, other.merges) + both,
            xp.maximum(self.rounding, other.rounding),
            xp.maximum(xp.maximum(self.ranges, other.ranges), gap),
            origin,
            xp.maximum(excess[0], excess[-1]) if excess else None,
            None if origin is None else xp.maximum(self.occupied, other.occupied),
        )

    def about(self, origin: Pair, degree: int) -> Triangle:
        """The sums of the products of `X - origin`."""
        (weight, shift, offset), factor = self.sums
        xp, p = namespace(factor), column_count(self.ranges.shape[-1], degree)
        if degree == 1:
            means = shift[..., :p] - origin.high, offset[..., :p] - origin.low
        else:
            change = self._change(origin, degree)
            mean = (shift + offset)[..., :p] @ change[:, :p, :] + change[:, p:, :]
            means = mean, xp.zeros_like(mean)
            factor = xp.concat([factor[..., :p] @ change[:, :p, :], factor[..., p:]], axis=-1)
        moved = (
            xp.concat([new, old[..., p:]], axis=-1)
            for new, old in zip(means, (shift, offset), strict=True)
        )
        return Triangle(Mean(weight, *moved), factor)

    def only(self, real: Array, origin: Pair, degree: int) -> Triangle:
        """`about`, with exact zeros for the terms that have a 0 in `real`."""
        xp, ((weight, shift, offset), factor) = namespace(real), self.about(origin, degree)
        real = xp.concat([real, xp.ones_like(shift[..., real.shape[-1] :])], axis=-1)
        return Triangle(Mean(weight, shift * real, offset * real), factor * real)

    def formed(self, origin: Pair, degree: int) -> Array:
        """The size on which each term of `about` is rounded: that of the parts that it sums."""
        (weight, shift, _), factor = self.sums
        xp, p = namespace(factor), column_count(self.ranges.shape[-1], degree)
        sizes = largest(xp.abs(factor), -2)
        if self.excess is None:  # which would have counted the means already
            sizes = xp.maximum(sizes, xp.sqrt(weight) * xp.abs(shift))
        return sizes[..., :p] @ xp.abs(self._change(origin, degree)[:, :p, :])

    def _change(self, origin: Pair, degree: int) -> Array:
        """Each product of `X - origin` as a combination of our terms and, last, a constant."""
        ops, (batch, _, features) = backend_of(self.origin), self.origin.shape
        p = column_count(features, degree)
        move = ops.xp.where(
            self.sums.mean.weight > 0, (self.origin - origin.high) - origin.low, 0.0
        )
        identity = ops.xp.broadcast_to(ops.eye(p + 1, move)[:, :p], (batch, p + 1, p))
        return recentred(identity, move, degree)

    def for_float32(self, degree: int) -> "Stream":
        """The same sums, about an origin and a shift that float32 holds."""
        xp = namespace(self.merges)

        def rounded(a: Array) -> Array:
            return xp.astype(xp.astype(a, xp.float32), a.dtype)

        origin = None if self.origin is None else rounded(self.origin)
        (weight, shift, offset), factor = (
            self.sums if origin is None else self.about(Pair.of(origin), degree)
        )
        mean = Mean(weight, rounded(shift), shift - rounded(shift) + offset)
        return self._replace(sums=Triangle(mean, factor), origin=origin)

    def plus(self, base: Pair, start: int) -> "Stream":
        """With `base` added to the columns from `start` on."""
        xp, (weight, *parts) = namespace(base.high), self.sums.mean
        stop = start + base.high.shape[-1]
        moved = Pair(*(a[..., start:stop] for a in parts)).plus(base)
        parts = [
            xp.concat([old[..., :start], new, old[..., stop:]], axis=-1)
            for old, new in zip(parts, moved, strict=True)
        ]
        return self._replace(sums=self.sums._replace(mean=Mean(weight, *parts)))


def _summarise(rows: Design) -> Stream:
    ops, base, origin, features = backend_of(rows.y), rows.base, None, rows.X.shape[-1]
    xp, occupied = ops.xp, None
    if rows.model.degree > 1:
        (centre, _), occupied = feature_spread(rows), _occupied(rows)
        origin = base.plus(centre).high if base else centre
        rows = rows._replace(origin=Pair.of(origin).minus(base) if base else Pair.of(origin))
    block = rows.block()
    if block.weights is None:
        sums = centred_triangle(block)
    else:
        # Scaled to near 1, the weights cannot make their products with the rows underflow.
        root = power_of_two(or_one(xp.sqrt(largest(block.weights))))
        block = block._replace(weights=block.weights / root / root)
        mean, factor = centred_triangle(block)
        sums = Triangle(mean._replace(weight=mean.weight * root * root), factor * root)
    weight = sums.mean.weight
    ranges = 2 * largest(xp.abs(sums.factor[..., :features]), -2) / xp.sqrt(or_one(weight))
    levels = xp.abs(sums.mean.shift[..., :features])
    if origin is not None or may_hold(ranges <= CLEAR_RANGE * levels):
        ranges = Extent.of_block(block._replace(terms=block.terms[..., :features])).ranges
    ranges = xp.where(weight > 0, ranges[..., :features], 0.0)
    rounding = xp.sign(weight) * input_rounding(rows, weight) + xp.zeros_like(ranges)
    if base:  # what was rounded is near zero, where our own rounding covers it
        rounding = xp.where(base.high == 0, rounding, 0.0)
    stream = Stream(sums, xp.zeros_like(weight), rounding, ranges, origin, occupied=occupied)
    return stream.plus(base, 0) if base and origin is None else stream


def _occupied(rows: Design) -> Array:
    """Exclusive categories have a product of 0, which sums about the centre hold only roughly."""
    X, _, weights = rows.unexpanded.block()
    xp = namespace(X)
    marks = xp.abs(xp.sign(rows.base.plus(X).high if rows.base else X))
    return largest(
        expand(marks if weights is None else marks * xp.sign(weights), rows.model.degree), -2
    )
