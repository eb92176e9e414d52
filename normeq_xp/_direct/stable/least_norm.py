"""A basis for the solutions of least norm in the caller's units, however different those are.

Those solutions are the row space, with each column's entry multiplied by the square of its size.
Applied to singular vectors, that would bury small columns under the rounding of large ones. So
the row space is put in echelon form: each column as a combination of a few pivots, the largest
in the caller's units. Shares that are mere rounding can then be seen, and cleared.

Costs `p n²` for `n` directions, and a pass over the rows for each refinement of the shares. The
error grows with `cond` and with the ratio of the dependent columns' sizes, and is returned too.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..._backends import Array, backend_of, namespace
from ..._design.design import Design
from ..._design.residual import ExactRows
from ..._design.rounding import RANK_CUTOFF
from ..._design.scaling import Scaling
from ..._numerics.dense import (
    capped,
    count,
    epsilon,
    floored,
    largest,
    norm,
    or_one,
    power_of_two,
    smallest_normal,
    times,
    total,
    transposed_times,
)
from ..._numerics.pair import Pair
from ..._numerics.sliced import FULL_DEPTH, Sliced, rounding
from ..convergence import SLOWEST_CONTRACTION, tolerance
from ..factor import STABLE_NOISE
from .pivots import choose_pivots
from .rank import Spectrum

#: Up to this ratio of sizes, rounding in a share is not amplified enough to be worth clearing.
HARMLESS_RATIO = 2

#: A share is taken for zero up to this many times its estimated error.
SHARE_MARGIN = 8


class Dependence(NamedTuple):
    """The columns, divided by their norms, are `columns @ pivots @ shares.mT`."""

    pivots: Array  #: (batch, p, n), with a single 1 in each column, so that its products are exact
    shares: Array  #: (batch, p, n)


class _Shares(NamedTuple):
    shares: Array
    noise: Array  #: the error of those in each pivot
    basis: Array
    tilt: Array  #: the relative error of the basis
    improving: Array


#: `misfitᵀ @ left` for `dependence_misfit` over all the rows, `(batch, p, n)`.
Leftover: TypeAlias = Callable[[Design, Scaling, Spectrum, Dependence], Array]


def least_norm_basis(
    design: Design, scaling: Scaling, spectrum: Spectrum, leftover: Leftover | None
) -> tuple[Array, Array, Dependence]:
    """The basis, `(batch, p, n)` in the spectrum's scaling, its relative error, and its source.

    Given `leftover`, shares that are too rough are refined against the rows.
    """
    ops = backend_of(spectrum.right)
    xp, eps, n = ops.xp, epsilon(spectrum.right), spectrum.right.shape[-1]
    sizes, cond = spectrum.norms / (scaling.units.x * scaling.metric), spectrum.cond
    # Rounding that passed for a new part would make a pivot of any huge or free column.
    pivots = choose_pivots(spectrum, sizes, spectrum.noise * cond)

    pivot_rows = xp.where(spectrum.kept.mT, pivots.mT @ spectrum.right, spectrum.padding)
    # LU keeps the digits of the tiny shares of a column far from zero, which QR would lose.
    to_pivots = ops.solve(pivot_rows, xp.broadcast_to(ops.eye(n, sizes), pivot_rows.shape))
    free = (total(pivots, -1) == 0) & spectrum.kept & spectrum.live
    shares = xp.where(free, spectrum.right @ to_pivots, pivots)
    growth = floored(largest(xp.abs(shares), -2), 1.0)
    most_growth = largest(growth)
    # How far a unit of rounding in a column can move its share in each pivot.
    gain = xp.minimum(spectrum.top * norm(to_pivots / spectrum.values.mT), cond * growth)

    ratios = sizes / or_one(times(sizes.mT, pivots))
    ratios = xp.where(spectrum.kept, capped(ratios, smallest_normal(sizes) ** -0.25), 0.0)
    # In an ill-conditioned problem real shares can be under the noise too, hence the cap.
    mere_rounding = xp.minimum(spectrum.noise * gain, xp.sqrt(spectrum.noise / RANK_CUTOFF))
    # Among integers, or if no direction was dropped, every share that can be measured is real.
    most = design.freedom(cond) if design.is_wide else float(design.columns)
    is_whole = largest(scaling.noise) == 0
    is_stream = design.y.shape[1] == 0  # which does not know how many rows it has had
    is_exact = is_whole | (
        spectrum.may_be_exact if is_stream else count(spectrum.kept, sizes) >= most
    )
    if design.is_wide and design.penalty is not None:  # the rank rule still holds for free columns
        is_exact = is_exact & (is_whole | (design.penalty > 0) | (scaling.penalty.alpha == 0))

    def judged(shares: Array, noise: Array, improving: Array) -> _Shares:
        limit = xp.where(is_exact, xp.minimum(mere_rounding, SHARE_MARGIN * noise), mere_rounding)
        cleared = free & (xp.abs(shares) <= limit) & (ratios > HARMLESS_RATIO)
        basis = xp.where(cleared, 0.0, shares * ratios * ratios)
        # A real share could hide under the noise, until that is under the others' rounding.
        settled = cleared & (~is_exact | (noise < eps * most_growth))
        doubt = xp.where(free & ~settled, noise, 0.0)
        # One that only ill-conditioning could have made from rounding may as well be real.
        is_large = spectrum.may_be_exact & (xp.abs(shares) > spectrum.noise * most_growth)
        doubt = xp.where(settled & is_large, xp.abs(shares), doubt)
        tilt = largest(doubt * ratios * ratios / floored(largest(xp.abs(basis), -2), 1.0))
        # Nearly parallel pivots magnify a tilt.
        return _Shares(shares, noise, basis, tilt * most_growth, improving)

    def beyond_norms(sizes: Array) -> Array:
        return floored(largest(xp.where(spectrum.live, sizes / spectrum.norms, 0.0)), 1.0)

    rough = STABLE_NOISE * eps * gain * beyond_norms(scaling.formed)
    noise = rough * most_growth
    found = judged(shares, noise, scaling.weight > 0)
    if leftover is not None:
        contraction = capped(largest(rough), 1.0)
        floor = rounding(sizes, FULL_DEPTH, n) * gain * beyond_norms(scaling.size)
        if not design.is_wide:  # its left vectors, good to `eps cond`, meet the input's rounding
            floor = floor + xp.where(is_whole, 0.0, contraction * noise)

        def corrected(now: _Shares) -> _Shares:
            misfit = leftover(design, scaling, spectrum, Dependence(pivots, now.shares))
            step = xp.where(free, (misfit / spectrum.values) @ to_pivots, 0.0)
            left = contraction * largest(xp.abs(step), -2) + floor
            improving = largest(left) < SLOWEST_CONTRACTION * largest(now.noise)
            return judged(now.shares + step, left, improving)

        found = ops.loop(
            lambda now: now.improving & (now.tilt > tolerance(design)), corrected, found
        )
    return found.basis, found.tilt, Dependence(pivots, found.shares)


def dependence_misfit(
    rows: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence
) -> Array:
    """Each weighted, centred, scaled column less its combination of pivots, computed precisely."""
    lift = 1 / power_of_two(spectrum.norms)
    norms, mean = spectrum.norms * lift, scaling.mean * lift
    terms, low, _, weights = ExactRows.of(rows, scaling.units._replace(x=scaling.units.x * lift))
    # Slices resolve a product by the largest entry of each factor, so only one may hold the means.
    xp, level = namespace(terms), power_of_two(floored(largest(abs(mean)), 1.0))

    def pivots_and_ones(columns: Array) -> Array:
        return xp.concat([columns[..., :-1] @ found.pivots, columns[..., -1:] * level], axis=-1)

    slopes = (found.shares * norms).mT / or_one(transposed_times(found.pivots, norms))
    intercepts = mean.mT - times(times(mean.mT, found.pivots), slopes)
    pivot_low = None if low is None else pivots_and_ones(low)
    pivots = Sliced.of(pivots_and_ones(terms), FULL_DEPTH, pivot_low)
    fitted = pivots.times(Pair.of(xp.concat([slopes, intercepts / level], axis=-2)))
    misfit = (terms[..., :-1] - fitted.high) - fitted.low
    misfit = misfit if low is None else misfit + low[..., :-1]
    return (misfit if weights is None else misfit * xp.sqrt(weights)) / norms.mT
