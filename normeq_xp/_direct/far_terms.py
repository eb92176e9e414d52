"""Terms that keep their digits, for the products of features that lie far from zero.

Raw powers of years are nearly parallel, and rounding takes what tells them apart. But they are
`C L`, where `C` holds the products about the centre, and `L` is known exactly. Elimination with
complete pivoting gives `L = F Y`, where `F` has all the range of sizes and `Y` is well conditioned.
With `Y = Rᵀ Qᵀ`, the terms `C F Rᵀ` are the raw ones times `Q`. No ridge penalty notices such a
rotation, and they are ill-conditioned only by their units, which costs the solvers nothing.
"""

from dataclasses import replace
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design, Model
from .._design.polynomial import FAR, expand, recentred
from .._design.rounding import allowance, negligible
from .._design.scatter import feature_spread
from .._design.stream import Stream
from .._design.triangle import Triangle, triangle
from .._numerics.dense import (
    anywhere,
    diagonal,
    epsilon,
    largest,
    or_one,
    pick_rows,
    power_of_two,
    smallest,
    total,
)
from .._numerics.pair import Pair
from .factor import STABLE_NOISE
from .stable import qr
from .stable.pivots import choose_pivots
from .stable.rank import spectrum_of

#: A share is taken for a round number if that is this many times coarser than the share's error.
ROUND_MARGIN = 2**10

#: Each order makes a term this much less wanted as one of the independent ones.
ORDER_COST = 16.0


class CentredProducts(NamedTuple):
    """The products about a centre, `C`, with a last column of ones."""

    origin: Pair
    sums: Triangle
    sizes: Array  #: (batch, p + 1, 1), about that of each, or 0 for the ones beside an intercept
    moved: Pair  #: `L`, (batch, p + 1, p)
    shares: Array  #: `N`, by which all are combinations of the independent ones: `C = C N`
    doubt: Array  #: the error of each share, 0 if it is a round number

    @staticmethod
    def of(design: Design, stream: Stream | None = None) -> "CentredProducts":
        """From the rows, or from a `stream` of them."""
        mean, deviation = spread_of(design, stream)
        ops, p, degree = backend_of(mean), design.columns, design.model.degree
        xp, raw = ops.xp, design.origin or Pair.of(ops.xp.zeros_like(mean))
        far, distance = is_far(design, mean, deviation), xp.abs(mean - raw.high)
        # A round centre leaves round numbers in the dependences, where they can be told exactly.
        step = power_of_two(deviation)
        centre = xp.where(deviation > epsilon(mean) * distance, xp.round(mean / step) * step, mean)
        origin = map_arrays(lambda new, old: xp.where(far, new, old), Pair.of(centre), raw)
        each_term = ops.eye(p + 1, mean)[:, :p] * xp.ones_like(mean[..., :1])
        moved = recentred(Pair.of(each_term), origin.minus(raw), degree)
        sizes = expand(or_one(xp.where(far, deviation, deviation + distance)), degree).mT
        constant = xp.ones_like(sizes[:, :1, :]) * float(not design.model.intercept)
        if stream is None:
            sums = triangle(design._replace(origin=origin), centred=True)
        else:
            sums = _moved(stream, origin, degree)
        preferences = expand(xp.full_like(mean, 1 / ORDER_COST), degree).mT
        shares = _shares(sums, design.model, preferences)
        return CentredProducts(origin, sums, xp.concat([sizes, constant], axis=1), moved, *shares)

    def reduced(self) -> Pair:
        """`N L`: the raw terms as combinations of the independent ones."""
        ops, size = backend_of(self.sizes), self.sizes.shape[1]
        xp, terms = ops.xp, ops.arange(size, self.sizes)[:, None]
        shares = xp.where(self.sizes > 0, self.shares, 0.0)
        is_own = diagonal(shares) == 1

        def add_next(state: tuple[Array, Pair]) -> tuple[Array, Pair]:
            waiting, sums = state
            at = waiting & (terms == smallest(xp.where(waiting, terms, float(size))))
            row, column = _only(at, self.moved, -2), total(xp.where(at.mT, shares, 0.0), -1)
            return waiting & ~at, sums.plus(row.times(column))

        own = map_arrays(lambda a: xp.where(is_own, a, 0.0), self.moved)
        return ops.loop(lambda state: state[0], add_next, (~is_own, own))[1]

    def penalty_roots(self, design: Design, alpha: Array, metric: Array) -> Array | float:
        """Of the factors on `|metric * coef|²`. A free term gets one that no float would notice."""
        if design.penalty is None:
            return 1.0
        xp, roots = namespace(alpha), namespace(alpha).sqrt(design.penalty)
        away = abs(self.origin.high - (design.origin.high if design.origin else 0.0))
        most = recentred(1 / or_one(self.sizes), away, design.model.degree)[:, :-1, :]
        # It must cost less than a misfit, and less than any penalised term in its place.
        cheapest = roots * metric / (abs(self.moved.high).mT @ self.sizes)
        misfit = xp.sqrt(self.sums.mean.weight / alpha)
        least = smallest(xp.where(roots > 0, xp.minimum(cheapest, misfit), misfit))
        free = epsilon(alpha) * least / largest(metric * most)
        return xp.where(alpha > 0, xp.where(roots == 0, free, roots), 1 + 0 * roots)


class Rotation(NamedTuple):
    origin: Pair
    scaled: Array  #: `F`, (batch, p + 1, p), with a last row for the constant
    mixed: Array  #: `Y`, (batch, p, p)
    dependent: Array  #: like `scaled`: the rows of `L Y⁻¹` for the terms that `F` leaves out

    @staticmethod
    def of(centred: CentredProducts, metric: Array) -> "Rotation":
        """For the penalty `|metric * coef|²`, or one near it."""
        xp, sizes = namespace(metric), centred.sizes / metric.mT
        is_own = (diagonal(centred.shares) == 1) & (centred.sizes > 0)
        rows = map_arrays(lambda a, b: xp.where(is_own, a, b), centred.reduced(), centred.moved)
        scaled, mixed = _eliminate(rows, xp.where(is_own, sizes, 0.0))
        own, dependent = (xp.where(a, scaled, 0.0) for a in (is_own, ~is_own))
        return Rotation(centred.origin, own, mixed, dependent)

    def matrices(self, metric: Array) -> tuple[Array, Array, Array]:
        """From the rotated terms' coefficients to raw ones, and to `C`'s: own, and dependent."""
        ops, mixed = backend_of(metric), self.mixed / metric.mT
        lengths = largest(ops.xp.abs(mixed), -1)
        mixed = mixed / lengths
        root = ops.cholesky(mixed @ mixed.mT)
        own, dependent = ((a * lengths.mT) @ root.mT for a in (self.scaled, self.dependent))
        return mixed.mT @ ops.invert_upper(root) / metric, own, dependent

    def applied(self, metric: Array, *designs: Design) -> tuple[Array, list[Design]]:
        """Plain ridge problems that fit alike; and what takes their coefficients to raw ones."""
        to_raw, mix, _ = self.matrices(metric)
        return to_raw, [self._combined(design, mix, standardize=False) for design in designs]

    def variation(self, design: Design) -> Design:
        """The raw terms without their constants, and so with all the digits of their deviations."""
        mix = self.scaled @ self.mixed
        varies = backend_of(mix).arange(mix.shape[1], mix)[:, None] < design.columns
        return self._combined(design, namespace(mix).where(varies, mix, 0.0), standardize=True)

    def _combined(self, design: Design, mix: Array, *, standardize: bool) -> Design:
        def terms(rows: Design) -> Array:
            return rows.block().terms @ mix[:, :-1, :] + mix[:, -1:, :]

        model = replace(linear(design.model, mix), standardize=standardize)
        X = design._replace(origin=self.origin).map(terms, design.columns)
        return Design(X, design.y, design.weights, model)


def spread_of(design: Design, stream: Stream | None) -> tuple[Array, Array]:
    return feature_spread(design) if stream is None else stream.spread


def is_far(design: Design, mean: Array, deviation: Array) -> Array:
    """For each feature."""
    return abs(mean - design.origin.high if design.origin else mean) > FAR * deviation


def _moved(stream: Stream, origin: Pair, degree: int) -> Triangle:
    """A product that is 0 in every row, as of two categories, comes out of the move as rounding."""
    (weight, shift, _), factor = stream.about(origin, degree)
    xp, formed = namespace(factor), stream.formed(origin, degree)
    sizes = xp.maximum(largest(abs(factor), -2), xp.sqrt(weight) * abs(shift))
    real = sizes[..., : formed.shape[-1]] > negligible(formed, epsilon(formed))
    return stream.only(xp.astype(real, formed.dtype), origin, degree)


def _shares(sums: Triangle, model: Model, like: Array) -> tuple[Array, Array]:
    """A flag equals its square, for one. Left in, such terms would cancel in huge rotated ones."""
    ops, p, ((weight, shift, offset), factor) = backend_of(like), like.shape[1], sums
    xp, eps, ones = ops.xp, epsilon(like), ops.xp.ones_like(weight)
    level = xp.sqrt(weight) * xp.concat([(shift + offset)[..., :p], ones], axis=-1)
    rows = xp.concat([level, xp.concat([factor[:, :p, :p], 0 * like], axis=-1)], axis=1)
    model = replace(linear(model, like), intercept=False, penalised=False)
    plain = Design(rows, rows[..., :1], None, model)
    scaling, root, _, _ = qr.reduce_rows(plain, xp.zeros_like(like[:, :1, :]))
    spectrum = spectrum_of(plain, scaling, root, scaling.spread)
    preferences = xp.concat([like, ones / eps], axis=1)
    noise = STABLE_NOISE * eps * spectrum.cond
    pivots = choose_pivots(spectrum, preferences, noise)
    rows = xp.where(spectrum.kept.mT, pivots.mT @ spectrum.right, spectrum.padding)
    shares = pivots @ ops.solve(rows.mT, spectrum.right.mT)
    noise, norms = noise * largest(xp.abs(shares)), spectrum.norms / scaling.units.x
    ratios = norms.mT / norms
    step = power_of_two(noise * ratios) * ROUND_MARGIN
    shares = shares * ratios
    nearest = xp.round(shares / step) * step
    is_round, is_pivot = xp.abs(shares - nearest) <= noise * ratios, total(pivots, -1).mT > 0
    shares = xp.where(is_pivot, ops.eye(p + 1, like), xp.where(is_round, nearest, shares))
    is_sure = is_round & (nearest % (step * ROUND_MARGIN) == 0)  # one in many is round by chance
    return shares, xp.where(is_pivot | is_sure, 0.0, noise * ratios)


def linear(model: Model, like: Array) -> Model:
    """For terms that have been formed."""
    rounding = model.degree * allowance(epsilon(like))
    return replace(model, degree=1, standardize=False, rounding=rounding)


def _only(marks: Array, pair: Pair, axis: int) -> Pair:
    """The one row or column that has a mark."""
    return map_arrays(lambda a: total(namespace(a).where(marks, a, 0.0), axis), pair)


def _eliminate(matrix: Pair, sizes: Array) -> tuple[Array, Array]:
    """`F` and `Y`, with the pivots of `sizes * matrix` from the largest down.

    Entries cancel exactly if several features are far from zero, so this is in twice the precision.
    Rows of size 0 hold no pivot, and only follow.
    """
    ops, p = backend_of(sizes), sizes.shape[-1]
    xp, columns, rows = ops.xp, ops.arange(p, sizes), ops.arange(p + 1, sizes)[:, None]
    State = tuple[Pair, Array, Array, Array]

    def tangled(matrix: Pair) -> Array:
        """The entries that share a row or a column with another. Most terms have none."""
        present = xp.astype((xp.abs(matrix.high) > 0) & (sizes > 0), sizes.dtype)
        return present * (total(present) + total(present, -1)) > 2

    def first(a: Array, axis: int) -> Array:
        return xp.astype(xp.argmax(a, axis=axis, keepdims=True), sizes.dtype)

    def step(state: State) -> State:
        rest, formed, scaled, mixed = state
        waiting = tangled(rest)
        entries = xp.where(waiting, xp.abs(rest.high) * sizes, -1.0)
        at_column = (columns == first(largest(entries, -2), -1)) & anywhere(waiting)
        at_row = rows == first(total(xp.where(at_column, entries, 0.0), -1), -2)
        column, row = _only(at_column, rest, -1), _only(at_row, rest, -2)
        pivot = _only(at_column, row, -1)
        ratios = row.high / or_one(pivot.high)
        ratios = Pair(ratios, row.minus(pivot.times(ratios)).high / or_one(pivot.high))
        rest = rest.minus(column.times(ratios))
        formed = formed + xp.abs(column.high * ratios.high)
        done = at_column | (at_row & anywhere(at_column))
        done |= xp.abs(rest.high) < negligible(formed, epsilon(formed) ** 2)  # it has cancelled
        return (
            map_arrays(lambda a: xp.where(done, 0.0, a), rest),
            formed,
            xp.where(at_column, column.high, scaled),
            xp.where(at_column.mT, ratios.high, mixed),
        )

    zeros = xp.zeros_like(sizes)
    start = matrix, xp.abs(matrix.high), zeros, ops.eye(p, sizes) + zeros[:, 1:, :]
    rest, _, scaled, mixed = ops.loop(lambda state: tangled(state[0]), step, start)
    scaled = scaled + rest.high
    order = xp.argsort(-largest(xp.abs(scaled) * sizes, -2), axis=-1)
    return pick_rows(scaled.mT, order.mT).mT, pick_rows(mixed, order.mT)
