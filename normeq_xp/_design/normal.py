"""One problem's normal equations in decimals, with so many digits that squaring `cond` is harmless.

One pass sums the products about a centre, in twice the precision. Dependent terms are then written
as shares of the others, so that no rounding tells them apart, and all are moved to raw terms
without loss. That takes `p³` operations in Python, so it is a last resort.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Context, Decimal, localcontext
from itertools import product
from math import comb, prod
from typing import NamedTuple

from .._backends import Array, host, namespace
from .._numerics.decimals import combined, decimals, floats, sweep
from .._numerics.dense import or_one, unit_for
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH, LONGEST_SUM, Sliced, rounding
from .design import Design, Units
from .plane import Local, Parameters
from .polynomial import expand, terms_of
from .residual import ExactRows
from .rounding import LARGEST_NOISE, input_rounding
from .scaling import Scaling

np = host.xp

#: A job of more operations than this is not begun: some seconds, or 160 terms solved once.
MOST_WORK = 2**22

#: The damping lies this many digits under any eigenvalue that the data could hold.
HIDDEN_DIGITS = 60

#: A product's feature is taken about its mean if that is this many deviations from zero. The others
#: stay as they are, so that the dependences among their products stay exact.
FAR = 4

#: A dependent term is left out of predictions if its rounding would cost this share of the digits.
SPARED_DIGITS = 0.7


class Normal(NamedTuple):
    """Means over the rows, of products about the terms' means if there is an intercept."""

    gram: Array  #: (p, p), damped, so that it is regular and ties go to the least norm
    cross: Array  #: (p, k)
    metric: Array  #: (p,), that of the penalty
    weight: Decimal
    origin: Array  #: a row of floats, in the coordinates of the design's X
    moved: Array  #: (p + 1, p): the raw terms by the centred ones, and last the constant
    shares: Array  #: (p + 1, p + 1): the centred terms by the independent ones among them
    means: Array  #: (p + 1 + k,), of the centred terms and the targets
    sizes: Array  #: likewise, the roots of their mean squares

    def parameters(self, design: Design, coef: Array, targets: Array) -> Parameters:
        """For columns of `coef` that fit these `targets`."""
        like, p, eps = self.origin, len(coef), design.model.result_eps
        whole = combined(coef.T, self.moved.T).T
        rest = self.means[p + 1 + targets] - self.means[: p + 1] @ whole
        intercept = rest * int(design.model.intercept)
        # A dependent term adds nothing on the data, where a huge one would cost their digits.
        allowed = Decimal(eps ** (SPARED_DIGITS - 1)) * self.sizes[p + 1 + targets]
        huge = np.where(abs(whole) * self.sizes[: p + 1, None] > allowed, whole, 0 * whole)
        near = whole - huge + combined(huge.T, self.shares.T).T
        near[p] += intercept
        coef, intercept, near = (floats(a[None], like) for a in (coef, intercept[None], near))
        origin, low = design.base.plus(like) if design.base else (like, None)
        return Parameters(coef, intercept, Local(origin, low, near[:, :p, :], near[:, p:, :]))


@contextmanager
def normal_equations(design: Design, is_free: Array, like: Array) -> Iterator[Normal | None]:
    """With a context that has the digits to solve them. None if the sums are not finite.

    Only among the terms that are free of a penalty can the input's rounding make a dependence.
    """
    xp, p, degree = namespace(like), design.columns, design.model.degree
    plain = design.unexpanded
    plain = plain._replace(model=replace(plain.model, intercept=True, standardize=False))
    scaling = Scaling.of(plain, 0 * like)  # which is safe in any units
    mean = scaling.column_means.high
    deviation = (scaling.spread / xp.sqrt(scaling.weight) / scaling.units.x).mT
    zero = design.origin or Pair.of(0 * mean)
    is_moved = (abs(mean - zero.high) > FAR * deviation) | (degree == 1)
    origin = xp.where(is_moved, mean, zero.high)
    reach = deviation + abs(mean - origin)
    units = scaling.units._replace(x=unit_for(expand(or_one(reach), degree).mT))
    sums = _sums(design._replace(origin=Pair.of(origin)), units)
    if not (xp.all(xp.isfinite(sums.high)) and xp.all(scaling.is_valid)):
        yield None
        return
    noise = input_rounding(design, like) * (1 + abs(mean - zero.high) / or_one(deviation))
    with localcontext(Context()) as context:
        shift = decimals(origin)[0, 0] + (decimals(design.base)[0, 0] if design.base else 0)
        to_unit = decimals(units.x)[0, :, 0]
        distance = max(abs(shift) / decimals(or_one(reach))[0, 0] + 1).adjusted() + 1
        span = (max(to_unit) / min(to_unit)).adjusted() + 1
        digits = 2 * (span + 2 * degree * distance) + HIDDEN_DIGITS
        context.prec = 2 * digits + HIDDEN_DIGITS  # a step may divide by the damping, and go back
        shift = decimals(origin)[0, 0] + (decimals(design.base)[0, 0] if design.base else 0)
        scales = np.concat([to_unit, [Decimal(1)], decimals(units.y)[0, 0]])
        sums = decimals(sums)[0] / scales[:, None] / scales
        total = sums[p, p] / decimals(units.row)[0, 0, 0] ** 2
        sums = (sums + sums.T) / (2 * sums[p, p])
        own = Decimal(rounding(like, FULL_DEPTH, p + 1)).sqrt()
        shares = _shares(sums[: p + 1, : p + 1], own, _noise(noise, degree), is_free)
        moved = _moved(shift, degree)
        means, sizes = sums[p], np.sqrt(sums.diagonal())
        raw = combined(shares, moved)
        about = sums - np.outer(means, means)
        spread = combined(combined(about[: p + 1, : p + 1], raw).T, raw)
        levels, variances = means[: p + 1] @ raw, abs(spread.diagonal())
        gram, cross = spread, combined(about[p + 1 :, : p + 1], raw).T
        if not design.model.intercept:
            gram, cross = gram + np.outer(levels, levels), cross + np.outer(levels, means[p + 1 :])
        metric = np.full(p, Decimal(1))
        if design.model.standardize:
            metric = np.where(
                variances > 0, np.sqrt(variances), np.where(levels, abs(levels), metric)
            )
        damping = (max(gram.diagonal() / metric**2) or Decimal(1)).scaleb(-digits)
        gram = gram + np.diag(damping * metric**2)
        yield Normal(gram, cross, metric, total, origin, moved, shares, means, sizes)


def _sums(design: Design, units: Units) -> Pair:
    """The weighted products of the terms, a column of ones, and the targets."""

    def kernel(rows: Design) -> Pair:
        terms, low, y, weights = ExactRows.of(rows, units)
        xp = namespace(y)
        both = Pair(xp.concat([terms, y], axis=-1), xp.concat([low, 0 * y], axis=-1))
        weighted = both if weights is None else both.times(weights)
        return Sliced.of(both.high, FULL_DEPTH, both.low).cross(weighted)

    return design.fold(kernel, Pair.plus, LONGEST_SUM)


def _noise(of_features: Array, degree: int) -> Array:
    """The share of each term's spread that may be the rounding of the input."""
    noise = decimals(of_features)[0, 0]
    return np.array([sum(noise[list(term)]) for term in terms_of(len(noise), degree)])


def _shares(gram: Array, own: Decimal, noise: Array, is_free: Array) -> Array:
    """`N`, with `C = C N`. The constant is kept first, then the free terms and the low ones."""
    p, table, sizes = len(noise), gram.copy(), np.sqrt(gram.diagonal())
    shares, kept = np.diag(np.full(p + 1, Decimal(1))), [p]
    sweep(table, p)
    given = np.minimum(noise, Decimal(LARGEST_NOISE)) * np.sqrt(abs(table.diagonal()[:p]))
    given = np.concat([given, [0]])
    for j in sorted(range(p), key=lambda j: not is_free[j]):
        parts = table[kept, j]
        limit = own * (sizes[j] + abs(parts) @ sizes[kept])
        if is_free[j]:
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
