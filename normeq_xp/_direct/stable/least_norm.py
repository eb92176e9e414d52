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
from ..._design.rounding import negligible
from ..._design.scaling import Scaling
from ..._numerics.dense import (
    capped,
    epsilon,
    floored,
    largest,
    norm,
    pick_rows,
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


class Dependence(NamedTuple):
    """The columns, divided by their norms, are `columns @ pivots @ shares.mT`."""

    pivots: Array  #: (batch, p, n), with a single 1 in each column, so that its products are exact
    shares: Array  #: (batch, p, n)


#: `misfitᵀ @ left` for `dependence_misfit` over all the rows, `(batch, p, n)`.
Leftover: TypeAlias = Callable[[Design, Scaling, Spectrum, Dependence], Array]


def least_norm_basis(
    design: Design, scaling: Scaling, spectrum: Spectrum, leftover: Leftover | None
) -> tuple[Array, Array, Array]:
    """The basis, `(batch, p, n)` in the spectrum's scaling, its relative error, and its pivots.

    Given `leftover`, shares that are too rough are refined against the rows.
    """
    ops = backend_of(spectrum.right)
    xp, eps, (_, p, n) = ops.xp, epsilon(spectrum.right), spectrum.right.shape
    sizes = spectrum.norms / (scaling.units.x * scaling.metric)
    design_eps, cond = design.model.design_eps, spectrum.cond
    places = choose_pivots(spectrum, sizes, STABLE_NOISE * design_eps * cond)
    is_pivot = ops.arange(p, sizes)[:, None] == xp.astype(places, sizes.dtype).mT
    pivots = xp.astype(is_pivot, sizes.dtype)

    pivot_rows = xp.where(spectrum.kept.mT, pivots.mT @ spectrum.right, spectrum.padding)
    # LU keeps the digits of the tiny shares of a column far from zero, which QR would lose.
    to_pivots = ops.solve(pivot_rows, xp.broadcast_to(ops.eye(n, sizes), pivot_rows.shape))
    own = xp.where(spectrum.kept, pivots, 0.0)
    free = (total(own, -1) == 0) & spectrum.kept
    shares = xp.where(free, spectrum.right @ to_pivots, own)
    growth = floored(largest(xp.abs(shares), -2), 1.0)
    most_growth = largest(growth)
    # How far a unit of rounding in a column can move its share in each pivot.
    reach = floored(largest(spectrum.values), 1.0) * norm(to_pivots / spectrum.values.mT)
    reach = xp.minimum(reach, cond * growth)

    ratios = capped(sizes / pick_rows(sizes, places).mT, smallest_normal(sizes) ** -0.25)
    # In an ill-conditioned problem real shares can be under the noise too, hence the cap.
    mere_rounding = capped(negligible(reach, design_eps), design_eps**0.5)

    def basis_of(shares: Array, noise: Array) -> tuple[Array, Array]:
        cleared = free & (xp.abs(shares) <= mere_rounding) & (ratios > HARMLESS_RATIO)
        weights = xp.where(cleared, 0.0, ratios * ratios)
        basis = shares * weights
        exposure = largest(xp.where(free, weights, 0.0), -2)
        tilt = largest(noise * exposure / floored(largest(xp.abs(basis), -2), 1.0))
        return basis, tilt * most_growth  # nearly parallel pivots magnify a tilt

    contraction = STABLE_NOISE * eps * largest(reach)
    noise = STABLE_NOISE * eps * reach * most_growth
    if leftover is None:
        return *basis_of(shares, noise), pivots
    floor = rounding(sizes, FULL_DEPTH, n) * reach
    if not design.is_wide:  # its left vectors are rebuilt from the rows, to only `eps cond`
        floor = floor + contraction * noise

    def too_rough(state: tuple[Array, Array, Array]) -> Array:
        shares, noise, improving = state
        tilt = basis_of(shares, noise)[1] * spectrum.offset_ratio
        return improving & (tilt > tolerance(design))

    def corrected(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        shares, noise, _ = state
        misfit = leftover(design, scaling, spectrum, Dependence(pivots, shares))
        step = xp.where(free, (misfit / spectrum.values) @ to_pivots, 0.0)
        left = capped(contraction, 1.0) * largest(xp.abs(step), -2) + floor
        return shares + step, left, largest(left) < SLOWEST_CONTRACTION * largest(noise)

    shares, noise, _ = ops.loop(too_rough, corrected, (shares, noise, scaling.is_valid))
    return *basis_of(shares, noise), pivots


def dependence_misfit(
    rows: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence
) -> Array:
    """Each weighted, centred, scaled column less its combination of pivots, computed precisely."""
    lift = 1 / power_of_two(spectrum.norms)
    norms, mean = spectrum.norms * lift, scaling.mean * lift
    terms, low, _, weights = ExactRows.of(rows, scaling.units._replace(x=scaling.units.x * lift))
    xp = namespace(terms)

    def pivots_and_ones(columns: Array) -> Array:
        return xp.concat([columns[..., :-1] @ found.pivots, columns[..., -1:]], axis=-1)

    slopes = (found.shares * norms).mT / transposed_times(found.pivots, norms)
    intercepts = mean.mT - times(times(mean.mT, found.pivots), slopes)
    pivot_low = None if low is None else pivots_and_ones(low)
    pivots = Sliced.of(pivots_and_ones(terms), FULL_DEPTH, pivot_low)
    fitted = pivots.times(Pair.of(xp.concat([slopes, intercepts], axis=-2)))
    misfit = (terms[..., :-1] - fitted.high) - fitted.low
    misfit = misfit if low is None else misfit + low[..., :-1]
    return (misfit if weights is None else misfit * xp.sqrt(weights)) / norms.mT
