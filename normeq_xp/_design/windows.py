"""The sums of every window of consecutive rows, at a cost that does not depend on its length.

The `w` windows that share a row form a span. It has two arms of `w` rows, one running back from
that row and one forward, and each window is the start of one arm plus the start of the other. So
running sums along the arms serve them all, nothing is ever subtracted, and no window sees a row
outside it. The arms are centred by Welford's method, about their own first row.
"""

from math import ceil, log2
from typing import NamedTuple

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._numerics.dense import diagonal, largest, or_one
from .._numerics.pair import exact_sum
from .scatter import Mean, Scatter
from .stream import Stream
from .triangle import Triangle, square_factor

#: Arms are factored in runs of this many rows. Each window then factors two part runs itself.
RUN = 16

#: A running sum of few distinct values drifts by an eps in ten terms or so. So it is cut into
#: runs of this many at most, which keeps it within `GRAM_NOISE`.
LONGEST_SUM = 128


class Spans(NamedTuple):
    """Rows of `[X, y]`, `(spans, 2 w, n)`: the arm that runs back, and then the other."""

    values: Array
    low: Array | None  #: what `values` lacks of numbers that are longer than a float
    weights: Array  #: (spans, 2 w, 1); the shared row has weight only in the first arm


class Arms(NamedTuple):
    """Arrays of shape `(n, spans, 2, w)`: the rows are last, since that is how sums run fastest."""

    mean: Mean  #: of the rows up to each
    steps: Array  #: the row whose square each adds to the scatter

    @staticmethod
    def of(spans: Spans) -> "Arms":
        xp = namespace(spans.values)
        values, low, weights = map_arrays(_by_arm, spans)
        present, weight = weights != 0, _running_sum(weights)
        first = xp.argmax(xp.astype(present, xp.int8), axis=-1, keepdims=True)
        first = xp.broadcast_to(first, (*values.shape[:-1], 1))
        shift = xp.take_along_axis(values, first, axis=-1)
        values, rest = values - shift, 0.0
        if low is not None:
            rest = xp.take_along_axis(low, first, axis=-1)
            values = values + (low - rest)
        values = xp.where(present, values, 0.0)
        offset = _running_sum(values * weights) / or_one(weight)
        scale = xp.sqrt(weights) * xp.sqrt(_delayed(weight) / or_one(weight))
        # Until an arm has weight, its first row lies outside the windows.
        mean = (xp.where(weight == 0, 0.0, a) for a in (shift, offset + rest))
        return Arms(Mean(weight, *mean), scale * (values - _delayed(offset)))

    def scatter(self, count: int, p: int, *, centred: bool) -> tuple[Scatter, Array]:
        """Of the first `count` windows of each span, as one batch; and their `_growth`."""
        xp, (mean, gap, reach) = namespace(self.steps), self.merged_means(count)
        back, forth = _by_window(_running_sum(_products(self.steps)), count)
        sums = _symmetric(back + forth, gap.shape[-1])
        sums += gap.mT * gap
        if not centred:
            sums += (mean.weight * mean.shift).mT * mean.shift
            mean = Mean(mean.weight, xp.zeros_like(gap), xp.zeros_like(gap))
        squares = diagonal(sums).mT
        scatter = Scatter(mean, squares, sums[:, :p, :p], sums[:, :p, p:])
        return scatter, _growth(reach, xp.sqrt(squares))

    def are_still(self, count: int) -> Array:
        """Whether each column is constant in each window. Squares that underflow cannot tell."""
        xp = namespace(self.steps)
        back, forth = _by_window(_running_sum(xp.abs(self.steps)), count)
        return (_as_rows(back + forth) == 0) & (self.merged_means(count)[1] == 0)

    def merged_means(self, count: int) -> tuple[Mean, Array, Array]:
        """As `Mean.merged`; and the weighted norm of the arms' offsets from their first rows."""
        xp = namespace(self.steps)
        arms = zip(*(_by_window(a, count) for a in self.mean), strict=True)
        back, forth = (Mean(*map(_as_rows, arm)) for arm in arms)
        (weight, *mean), gap = back.merged(forth)
        reach = sum(xp.sqrt(arm.weight) * xp.abs(arm.offset) for arm in (back, forth))
        return Mean(weight, *exact_sum(*mean)), gap, reach


class Factors(NamedTuple):
    """What gives the triangular factor of any one window, without a Gram matrix."""

    merged: tuple[Mean, Array, Array]  #: of every window
    runs: tuple[Array, Array]  #: (all runs, RUN, ·): the steps, and the rows with both signs
    before: tuple[Array, Array]  #: the factor and the largest of those, over the arm's earlier runs
    window: int
    per_span: int

    @staticmethod
    def of(spans: Spans, count: int) -> "Factors":
        ops, arms = backend_of(spans.values), Arms.of(spans)
        xp, size, window = ops.xp, spans.values.shape[0], arms.steps.shape[-1]
        per_arm = window // RUN + 1

        def in_runs(a: Array) -> Array:
            a = xp.reshape(a, (2 * size, window, -1))
            padding = ops.full((2 * size, per_arm * RUN - window, a.shape[-1]), 0.0, a)
            return xp.reshape(xp.concat([a, padding], axis=1), (-1, RUN, a.shape[-1]))

        signed = xp.concat([spans.values, -spans.values], axis=-1)
        signed = xp.where(spans.weights != 0, signed, -xp.inf)
        runs = in_runs(xp.moveaxis(arms.steps, 0, -1)), in_runs(signed)
        places = xp.arange(2 * size * per_arm, device=ops.device(signed))

        def earlier(totals: tuple[Array, Array], by: Array | int) -> tuple[Array, Array]:
            inside = (places % per_arm >= by)[:, None, None]
            factors, tops = (xp.take(a, xp.abs(places - by), axis=0) for a in totals)
            return xp.where(inside, factors, 0.0), xp.where(inside, tops, -xp.inf)

        def doubled(state: tuple[Array, tuple[Array, Array]]) -> tuple[Array, tuple[Array, Array]]:
            by, totals = state
            factors, tops = earlier(totals, by)
            return 2 * by, (square_factor(totals[0], factors), xp.maximum(totals[1], tops))

        start = places[1], earlier((square_factor(runs[0]), largest(runs[1], -2)), 1)
        _, before = ops.loop(lambda state: state[0] < per_arm - 1, doubled, start)
        return Factors(arms.merged_means(count), runs, before, window, count)

    def stream(self, numbers: Array, p: int, rounding: Array | float) -> Stream:
        """Of the windows that have these `numbers` in the batch."""
        ops = backend_of(numbers)
        xp, span, start = ops.xp, numbers // self.per_span, numbers % self.per_span
        mean, gap, reach = map_arrays(lambda a: xp.take(a, numbers, axis=0), self.merged)
        rows, tops, within = [gap], [], xp.arange(RUN, device=ops.device(numbers))[:, None]
        for arm, length in (2 * span, self.window - start), (2 * span + 1, start + 1):
            run = arm * (self.window // RUN + 1) + length // RUN
            steps, signed, factor, top = (xp.take(a, run, axis=0) for a in self.runs + self.before)
            inside = within < (length % RUN)[:, None, None]
            rows += [factor, xp.where(inside, steps, 0.0)]
            tops += [top, xp.where(inside, signed, -xp.inf)]
        factor, top = square_factor(*rows), largest(xp.concat(tops, axis=-2), -2)
        sizes, n = largest(xp.abs(factor), -2), factor.shape[-1]
        # The ends miss what `low` holds, and no range is under two standard deviations.
        ranges = xp.maximum(top[..., :n] + top[..., n:], 2 * sizes / xp.sqrt(mean.weight))[..., :p]
        return Stream(
            Triangle(mean, factor),
            merges=xp.full_like(mean.weight, log2(self.window)),
            rounding=rounding + xp.zeros_like(ranges),
            ranges=ranges,
            origin=None,
            excess=_growth(reach, sizes) - 1,
        )


def _growth(reach: Array, norms: Array) -> Array:
    """How much more the rows were rounded about an arm's first row than about their mean."""
    return namespace(reach).sqrt(1 + largest(reach / or_one(norms)) ** 2)


def _by_arm(a: Array) -> Array:
    xp = namespace(a)
    return xp.reshape(xp.moveaxis(a, -1, 0), (a.shape[-1], a.shape[0], 2, -1))


def _by_window(a: Array, count: int) -> tuple[Array, Array]:
    """Of running sums, the part of each arm in each window: `(·, spans, count)`."""
    return namespace(a).flip(a[..., 0, :], axis=-1)[..., :count], a[..., 1, :count]


def _as_rows(a: Array) -> Array:
    """From `(n, spans, count)` to `(windows, 1, n)`."""
    return namespace(a).reshape(a, (a.shape[0], -1)).T[:, None, :]


def _products(a: Array) -> Array:
    """Of each entry on the first axis with itself and each later one."""
    ops = backend_of(a)
    left, right = (
        ops.xp.take(a, ops.asarray(i, a), axis=0) for i in host.xp.triu_indices(a.shape[0])
    )
    left *= right
    return left


def _symmetric(products: Array, n: int) -> Array:
    """`_products` as matrices, `(windows, n, n)`."""
    ops, places = backend_of(products), host.xp.zeros((n, n), int)
    places[host.xp.triu_indices(n)] = range(products.shape[0])
    places = ops.asarray(host.xp.maximum(places, places.T).ravel(), products)
    return ops.xp.moveaxis(ops.xp.reshape(ops.xp.take(products, places, axis=0), (n, n, -1)), -1, 0)


def _delayed(a: Array) -> Array:
    xp = namespace(a)
    return xp.concat([xp.zeros_like(a[..., :1]), a[..., :-1]], axis=-1)


def _running_sum(a: Array) -> Array:
    xp, (*leading, length) = namespace(a), a.shape
    if (runs := ceil(length / LONGEST_SUM)) == 1:
        return xp.cumulative_sum(a, axis=-1)
    if missing := -length % runs:
        a = xp.concat([a, a[..., :missing]], axis=-1)
    sums = xp.cumulative_sum(xp.reshape(a, (*leading, runs, -1)), axis=-1)
    sums += _delayed(_running_sum(sums[..., -1]))[..., None]
    return xp.reshape(sums, a.shape)[..., :length]
