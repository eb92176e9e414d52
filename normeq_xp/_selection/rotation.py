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
from .._design.polynomial import expand, recentred
from .._design.rounding import allowance
from .._design.scatter import feature_spread
from .._direct.factor import STABLE_NOISE
from .._direct.stable import qr
from .._direct.stable.pivots import choose_pivots
from .._direct.stable.rank import spectrum_of
from .._numerics.dense import anywhere, epsilon, largest, or_one, pick_rows, power_of_two, total
from .._numerics.pair import Pair, exact_sum

#: A feature is taken about its mean if that is this many deviations from zero. The others stay as
#: they are, so that the dependences among their products stay exact.
FAR = 4

#: A share is taken for a round number if that is this many times coarser than the share's error.
ROUND_MARGIN = 2**10


class Rotation(NamedTuple):
    origin: Pair
    scaled: Array  #: `F`, (batch, p + 1, p), with a last row for the constant
    mixed: Array  #: `Y`, (batch, p, p)

    @staticmethod
    def of(design: Design, metric: Array) -> "Rotation":
        """For the penalty `|metric * coef|²`, or one near it."""
        ops, p, degree = backend_of(metric), design.columns, design.model.degree
        xp, (mean, deviation) = ops.xp, feature_spread(design)
        raw = design.origin or Pair.of(xp.zeros_like(mean))
        distance = xp.abs(mean - raw.high)
        far = distance > FAR * deviation
        # A round centre leaves round numbers in the dependences, where they can be told exactly.
        step = power_of_two(deviation)
        centre = xp.where(deviation > epsilon(mean) * distance, xp.round(mean / step) * step, mean)
        origin = map_arrays(lambda new, old: xp.where(far, new, old), Pair.of(centre), raw)
        each_term = ops.eye(p + 1, mean)[:, :p] * xp.ones_like(metric.mT)
        moved = recentred(Pair.of(each_term), origin.minus(raw), degree)
        sizes = expand(or_one(xp.where(far, deviation, deviation + distance)), degree).mT
        constant = xp.ones_like(sizes[:, :1, :]) * float(not design.model.intercept)
        sizes = xp.concat([sizes, constant], axis=1)
        shares = xp.where(sizes > 0, _shares(design._replace(origin=origin), metric), 0.0)
        moved = exact_sum(shares @ moved.high, shares @ moved.low)
        return Rotation(origin, *_eliminate(moved, sizes / metric.mT))

    def applied(self, metric: Array, *designs: Design) -> tuple[Array, list[Design]]:
        """Plain ridge problems that fit alike; and what takes their coefficients to raw ones."""
        ops, mixed = backend_of(metric), self.mixed / metric.mT
        lengths = largest(ops.xp.abs(mixed), -1)
        mixed = mixed / lengths
        root = ops.cholesky(mixed @ mixed.mT)
        mix = (self.scaled * lengths.mT) @ root.mT
        to_raw = mixed.mT @ ops.invert_upper(root) / metric
        return to_raw, [self._combined(design, mix, standardize=False) for design in designs]

    def variation(self, design: Design) -> Design:
        """The raw terms without their constants, and so with all the digits of their deviations."""
        mix = self.scaled @ self.mixed
        varies = backend_of(mix).arange(mix.shape[1], mix)[:, None] < design.columns
        return self._combined(design, namespace(mix).where(varies, mix, 0.0), standardize=True)

    def _combined(self, design: Design, mix: Array, *, standardize: bool) -> Design:
        def terms(rows: Design) -> Array:
            return rows.block().terms @ mix[:, :-1, :] + mix[:, -1:, :]

        model = replace(_linear(design.model, mix), standardize=standardize)
        X = design._replace(origin=self.origin).map(terms, design.columns)
        return Design(X, design.y, design.weights, model)


def _shares(design: Design, like: Array) -> Array:
    """`N`, by which the terms and a last column of ones are combinations of independent ones.

    A flag equals its square, for one. Left in, such terms would cancel in the huge rotated ones.
    """
    ops, p = backend_of(like), design.columns
    xp, eps = ops.xp, epsilon(like)

    def with_ones(rows: Design) -> Array:
        terms = rows.block().terms
        return xp.concat([terms, xp.ones_like(terms[..., :1])], axis=-1)

    model = replace(_linear(design.model, like), intercept=False, penalised=False)
    plain = Design(design.map(with_ones, p + 1), design.y[..., :1], design.weights, model)
    scaling, root, _, _ = qr.reduce_rows(plain, xp.zeros_like(like[:, :1, :]))
    spectrum = spectrum_of(plain, scaling, root, scaling.spread)
    preferences = xp.where(
        ops.arange(p + 1, like)[:, None] < p, xp.ones_like(root[..., :1]), 1 / eps
    )
    noise = STABLE_NOISE * eps * spectrum.cond
    pivots = choose_pivots(spectrum, preferences, noise)
    rows = xp.where(spectrum.kept.mT, pivots.mT @ spectrum.right, spectrum.padding)
    shares = pivots @ ops.solve(rows.mT, spectrum.right.mT)
    noise, norms = noise * largest(xp.abs(shares)), spectrum.norms / scaling.units.x
    ratios = norms.mT / norms
    step = power_of_two(noise * ratios) * ROUND_MARGIN
    shares = shares * ratios
    nearest = xp.round(shares / step) * step
    shares = xp.where(xp.abs(shares - nearest) <= noise * ratios, nearest, shares)
    return xp.where(total(pivots, -1).mT > 0, ops.eye(p + 1, like), shares)


def _linear(model: Model, like: Array) -> Model:
    """For terms that have been formed."""
    rounding = model.degree * allowance(epsilon(like))
    return replace(model, degree=1, standardize=False, rounding=rounding)


def _eliminate(matrix: Pair, sizes: Array) -> tuple[Array, Array]:
    """`F` and `Y`, with the pivots of `sizes * matrix` from the largest down.

    Entries cancel exactly if several features are far from zero, so this is in twice the precision.
    """
    ops, p = backend_of(sizes), sizes.shape[-1]
    xp, columns, rows = ops.xp, ops.arange(p, sizes), ops.arange(p + 1, sizes)[:, None]
    State = tuple[Pair, Array, Array]

    def tangled(matrix: Pair) -> Array:
        """The entries that share a row or a column with another. Most terms have none."""
        present = xp.astype(xp.abs(matrix.high) > 0, sizes.dtype)
        return present * (total(present) + total(present, -1)) > 2

    def first(a: Array, axis: int) -> Array:
        return xp.astype(xp.argmax(a, axis=axis, keepdims=True), sizes.dtype)

    def only(marks: Array, pair: Pair, axis: int) -> Pair:
        return map_arrays(lambda a: total(xp.where(marks, a, 0.0), axis), pair)

    def step(state: State) -> State:
        rest, scaled, mixed = state
        waiting = tangled(rest)
        entries = xp.where(waiting, xp.abs(rest.high) * sizes, -1.0)
        at_column = (columns == first(largest(entries, -2), -1)) & anywhere(waiting)
        at_row = rows == first(total(xp.where(at_column, entries, 0.0), -1), -2)
        column, row = only(at_column, rest, -1), only(at_row, rest, -2)
        pivot = only(at_column, row, -1)
        ratios = row.high / or_one(pivot.high)
        ratios = Pair(ratios, row.minus(pivot.times(ratios)).high / or_one(pivot.high))
        rest = rest.minus(column.times(ratios))
        done = at_column | (at_row & anywhere(at_column))
        return (
            map_arrays(lambda a: xp.where(done, 0.0, a), rest),
            xp.where(at_column, column.high, scaled),
            xp.where(at_column.mT, ratios.high, mixed),
        )

    zeros = xp.zeros_like(sizes)
    start = matrix, zeros, ops.eye(p, sizes) + zeros[:, 1:, :]
    rest, scaled, mixed = ops.loop(lambda state: tangled(state[0]), step, start)
    scaled = scaled + rest.high
    order = xp.argsort(-largest(xp.abs(scaled) * sizes, -2), axis=-1)
    return pick_rows(scaled.mT, order.mT).mT, pick_rows(mixed, order.mT)
