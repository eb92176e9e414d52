"""One problem's normal equations in decimals, with so many digits that squaring `cond` is harmless.

One pass sums the products about a centre, in twice the precision. Dependent terms are then written
as shares of the others, so that no rounding tells them apart, and all are moved to raw terms
without loss. That takes `p³` operations in Python, so it is a last resort.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import MAX_PREC, Context, Decimal, localcontext
from itertools import product
from math import comb, prod
from typing import NamedTuple

from .._backends import Array, host, map_arrays, namespace
from .._numerics.decimals import combined, decimals, floats, sweep
from .._numerics.dense import epsilon, or_one, unit_for
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH, LONGEST_SUM, Sliced, rounding
from .design import Block, Design, Model, Units
from .plane import ENOUGH_DIGITS, Local, Parameters, left_out
from .polynomial import FAR, expand, terms_of
from .residual import ExactRows
from .rounding import LARGEST_NOISE, input_rounding
from .scaling import Scaling

np = host.xp

#: A job of more operations than this is not begun: 160 terms solved once, in 20 seconds or so.
MOST_WORK = 2**22

#: The damping lies this many digits under any eigenvalue that the data could hold.
HIDDEN_DIGITS = 80

#: Predictions may be off by this share of y's spread, as those of any fit are at `cond` 1e13.
WORST_MISS = 2e-3

#: In eps: a combination of terms that cancels to under this much is lost in their rounding.
LEAST_VISIBLE = 32


class Rounded(NamedTuple):
    """An answer in floats."""

    parameters: Parameters
    miss: float  #: what its terms' rounding is of y's spread, or 0 if that is within `WORST_MISS`


class Normal(NamedTuple):
    """Means over the rows, of products about the terms' means if there is an intercept."""

    gram: Array  #: (p, p), damped, so that it is regular and ties go to the least norm
    damping: Array  #: (p,), its part in the diagonal
    cross: Array  #: (p, k)
    metric: Array  #: (p,), that of the penalty
    weight: Decimal
    origin: Array  #: a row of floats, in the coordinates of the design's X
    moved: Array  #: (p + 1, p): the raw terms by the centred ones, and last the constant
    shares: Array  #: (p + 1, p + 1): the centred terms by the independent ones among them
    sums: Array  #: (p + 1 + k, p + 1 + k), of the centred terms, the constant and the targets

    def rounded(self, design: Design, coef: Array, targets: Array) -> Rounded:
        """For columns of `coef` that fit these `targets`."""
        like, p, eps = self.origin, len(coef), design.model.result_eps
        means, sizes, at = self.sums[p], np.sqrt(self.sums.diagonal()), p + 1 + targets
        terms, whole = sizes[: p + 1], combined(coef.T, self.moved.T).T
        intercept = (means[at] - means[: p + 1] @ whole) * int(design.model.intercept)
        allowed = Decimal(eps ** (ENOUGH_DIGITS - 1)) * sizes[at]
        has_share, is_huge = (self.shares != 0) * 1.0, abs(whole) * terms[:, None] > allowed
        huge = np.where(left_out(design, has_share[None], is_huge[None])[0], whole, 0 * whole)
        near = whole - huge + combined(huge.T, self.shares.T).T
        near[p], whole[p] = near[p] + intercept, whole[p] + intercept
        # But on nearly parallel columns, its shares in the others may be larger still.
        near = np.where(terms @ abs(near) < terms @ abs(whole), near, whole)

        own = Decimal(epsilon(like))
        spread = np.sqrt(abs(sizes[at] ** 2 - means[at] ** 2 * int(design.model.intercept)))
        spread = np.maximum(spread, own.sqrt() * sizes[at])
        misses = own * (terms @ abs(near)) / np.where(spread, spread, 1)
        # Plain columns are the caller's own, so those predict as `X @ coef` does.
        if (is_noise := (misses > WORST_MISS) & (design.model.degree > 1)).any():
            near[:, is_noise] = _visible(self.sums[: p + 1, : p + 1], near[:, is_noise], own)
        coef, intercept, near = (floats(a[None], like) for a in (coef, intercept[None], near))
        origin, low = design.base.plus(like) if design.base else (like, None)
        local = Local(origin, low, near[:, :p, :], near[:, p:, :])
        return Rounded(Parameters(coef, intercept, local), float(max(misses * is_noise)))


def _visible(gram: Array, coef: Array, eps: Decimal) -> Array:
    """The polynomials without the part that floats would evaluate as noise."""
    sizes = np.sqrt(gram.diagonal())
    damping = (LEAST_VISIBLE * eps * np.where(sizes, sizes, 1)) ** 2
    table = gram + np.diag(damping)
    for j in range(len(table)):
        sweep(table, j)
    return coef + table @ (damping[:, None] * coef)


@contextmanager
def normal_equations(design: Design, is_free: Array | None, like: Array) -> Iterator[Normal | None]:
    """With a context that has the digits to solve them. None if the data are not valid.

    The input's rounding can make a dependence among the terms that are free of a penalty. If
    `is_free` is None it makes none, and the sums are exact, at `m p²` operations.
    """
    xp, p, degree, plain = namespace(like), design.columns, design.model.degree, design.unexpanded
    plain = plain._replace(model=replace(plain.model, intercept=True, standardize=False))
    scaling = Scaling.of(plain, 0 * like)  # which is safe in any units
    mean, zero = scaling.column_means.high, design.origin.high if design.origin else 0.0
    deviation = (scaling.spread / xp.sqrt(scaling.weight) / scaling.units.x).mT
    origin = xp.where((abs(mean - zero) > FAR * deviation) | (degree == 1), mean, zero)
    reach = or_one(deviation + abs(mean - origin))
    units = scaling.units._replace(x=unit_for(expand(reach, degree).mT))
    about = design._replace(origin=Pair.of(origin), penalty=None)
    pairs = None if is_free is None else _sums(about, units)
    is_valid = scaling.is_valid & xp.isfinite(units.x) & (units.x > 0)  # powers may overflow
    if not xp.all(is_valid) or (pairs and not xp.all(xp.isfinite(pairs.high))):
        yield None
        return
    with localcontext(Context(MAX_PREC)) as context:  # at first, so that `shift` is exact
        to_unit = decimals(units.x)[0, :, 0]
        shift = decimals(origin)[0, 0] + (decimals(design.base)[0, 0] if design.base else 0)
        context.prec = HIDDEN_DIGITS
        distance = max(abs(shift) / decimals(reach)[0, 0] + 1).adjusted()
        span = (max(to_unit) / min(to_unit)).adjusted()
        digits = 2 * (span + 1 + 2 * degree * (distance + 1)) + HIDDEN_DIGITS
        context.prec = 2 * digits + HIDDEN_DIGITS  # a step may divide by the damping, and go back
        if pairs is None or is_free is None:
            sums, noise = _exact_sums(about), np.zeros(p, int)
            own = Decimal(1).scaleb(-context.prec // 4)
        else:
            scales = np.concat([to_unit, [Decimal(1)], decimals(units.y)[0, 0]])
            scales = scales * decimals(units.row)[0, 0, 0]
            sums = decimals(pairs)[0] / scales[:, None] / scales
            own = Decimal(rounding(like, FULL_DEPTH, p + 1)).sqrt()
            noise = input_rounding(design, like) * (1 + abs(mean - zero) / or_one(deviation))
            noise = np.where(is_free, _noise(noise, degree), 0)
        weight, sums = sums[p, p], (sums + sums.T) / (2 * sums[p, p])
        shares, moved = _shares(sums[: p + 1, : p + 1], own, noise), _moved(shift, degree)
        is_constant = decimals(expand(xp.astype(~scaling.varies.mT, like.dtype), degree))[0, 0] > 0
        gram, cross, metric = _in_raw_terms(
            sums, combined(shares, moved), is_constant, design.model
        )
        damping = metric**2 * (max(gram.diagonal() / metric**2) or Decimal(1)).scaleb(-digits)
        centred = origin, moved, shares, sums
        yield Normal(gram + np.diag(damping), damping, cross, metric, weight, *centred)


def _in_raw_terms(
    sums: Array, raw: Array, is_constant: Array, model: Model
) -> tuple[Array, Array, Array]:
    """`gram`, `cross` and `metric`, where `raw` has the raw terms by the independent ones."""
    p, means = len(is_constant), sums[len(is_constant)]
    about, levels = sums - np.outer(means, means), means[: p + 1] @ raw
    gram = combined(combined(about[: p + 1, : p + 1], raw).T, raw)
    cross, metric = combined(about[p + 1 :, : p + 1], raw).T, np.full(p, Decimal(1))
    if model.standardize:
        varies, metric = (gram.diagonal() > 0) & ~is_constant, np.where(levels, abs(levels), metric)
        metric = np.where(varies, np.sqrt(abs(gram.diagonal())), metric)
    if not model.intercept:
        gram, cross = gram + np.outer(levels, levels), cross + np.outer(levels, means[p + 1 :])
    return gram, cross, metric


def _sums(design: Design, units: Units) -> Pair:
    """The weighted products of the terms, a column of ones, and the targets."""

    def kernel(rows: Design) -> Pair:
        terms, low, y, weights = ExactRows.of(rows, units)
        xp = namespace(y)
        both = Pair(xp.concat([terms, y], axis=-1), xp.concat([low, 0 * y], axis=-1))
        weighted = both if weights is None else both.times(weights)
        return Sliced.of(both.high, FULL_DEPTH, both.low).cross(weighted)

    return design.fold(kernel, Pair.plus, LONGEST_SUM)


def exact_rows(design: Design, origin: Array) -> tuple[Array, Array, Array]:
    """In decimals: the products of the features less `origin`, the targets, and the weights."""

    def joined(*blocks: Block) -> Block:
        return map_arrays(lambda *a: namespace(a[0]).concat(a, axis=1), *blocks)

    rows = design.unexpanded.fold(lambda rows: rows.block().with_weights(), joined)
    X, y, weights = (decimals(a)[0] for a in rows)
    X = X - origin
    terms = [X[:, term].prod(axis=1) for term in terms_of(X.shape[1], design.model.degree)]
    return np.column_stack(terms), y, weights


def _exact_sums(design: Design) -> Array:
    """`_sums`, in the caller's units."""
    terms, y, weights = exact_rows(design, decimals(design.origin)[0])
    columns = np.column_stack([terms, np.full(len(y), Decimal(1)), y])
    return columns.T @ (weights * columns)


def _noise(of_features: Array, degree: int) -> Array:
    """The share of each term's spread that may be the rounding of the input."""
    noise = decimals(of_features)[0, 0]
    return np.array([sum(noise[list(term)]) for term in terms_of(len(noise), degree)])


def _shares(gram: Array, own: Decimal, noise: Array) -> Array:
    """`N`, with `C = C N`. The constant is kept first, then terms with `noise`, then low ones."""
    p, table, sizes = len(noise), gram.copy(), np.sqrt(gram.diagonal())
    shares, kept = np.diag(np.full(p + 1, Decimal(1))), [p]
    sweep(table, p)
    given = np.minimum(noise, Decimal(LARGEST_NOISE)) * np.sqrt(abs(table.diagonal()[:p]))
    given = np.concat([given, [0]])
    for j in sorted(range(p), key=lambda j: noise[j] == 0):
        parts = table[kept, j]
        limit = own * (sizes[j] + abs(parts) @ sizes[kept])
        if noise[j]:
            limit += given[j] + abs(parts) @ given[kept]
        if table[j, j] > limit**2:
            sweep(table, j)
            kept.append(j)
        else:
            shares[j, j] *= 0
            shares[kept, j] = np.where(abs(parts) * sizes[kept] > own * sizes[j], parts, 0 * parts)
    return shares


def _moved(shift: Array, degree: int) -> Array:
    """Each product of `u + shift` by the products of `u`, and last the constant."""
    terms = terms_of(len(shift), degree)
    places = {term: i for i, term in enumerate([*terms, ()])}
    moved = np.full((len(places), len(terms)), Decimal(0))
    for j, term in enumerate(terms):
        powers = Counter(term)
        for kept in product(*(range(n + 1) for n in powers.values())):
            parts = list(zip(powers.items(), kept, strict=True))
            lower = tuple(f for (f, _), r in parts for _ in range(r))
            moved[places[lower], j] += prod(
                comb(n, r) * shift[f] ** (n - r) for (f, n), r in parts if r < n
            )
    return moved
