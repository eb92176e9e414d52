"""A wide sparse table of any condition, as a tall problem in a few of its own columns.

In the penalty's units each column is a combination of those pivots, `X = X_P Hᵀ`. The pivots take
all the ill conditioning, and are the caller's own numbers, so the dense ladder can solve for the
totals `u = Hᵀ coef` under the penalty `(HᵀH)⁻¹`. Then `coef = H (HᵀH)⁻¹ u`.

The rank and the pivots are chosen as a dense table's are. `H` is made by blocks of columns, with
exact products, and never held. Costs `m² p`, and the memory of some `m × m`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ..._backends import Array, backend_of, map_arrays, namespace
from ..._design.design import Design
from ..._design.rounding import RANK_CUTOFF, negligible
from ..._design.scaling import Scaling, sparse_rows
from ..._design.sparse import block_of, exact_product
from ..._design.triangle import square_factor
from ..._numerics.dense import (
    arbitrary_column,
    capped,
    count,
    epsilon,
    finite,
    floored,
    largest,
    norm,
    or_one,
    power_of_two,
    smallest,
    smallest_normal,
    svd,
    total,
    unit_for,
    worst,
)
from ..._numerics.pair import Pair
from ..._numerics.sliced import FULL_DEPTH, Sliced
from ..solution import Solution, Verdict
from ..stable.least_norm import HARMLESS_RATIO
from ..stable.pivots import Vectors, greedily
from ..stable.rank import LEFTOVER_MARGIN

Solver = Callable[[Design, Array], Solution]

#: A block has as many columns as there are rows, or this many if that is more, to repay its calls.
FEWEST_COLUMNS = 1024


def dense_part(design: Design, columns: Array) -> Design:
    """Those columns as a dense problem."""
    origin = map_arrays(lambda a: a[..., columns], design.origin)
    penalty = map_arrays(lambda a: a[:, columns, :], design.penalty)
    return Design(design.X[..., columns].dense(), *design[1:4], origin=origin, penalty=penalty)


def solve(design: Design, scaling: Scaling, dense: Solver) -> tuple[Array, Verdict]:
    """The coefficients, for a `scaling` that is folded. `cond` is that without the penalty."""
    alpha, metric, k = scaling.penalty.alpha, scaling.metric, design.y.shape[-1]
    ops, xp, shares = backend_of(alpha), namespace(alpha), _Shares.of(design, scaling)
    coef, (gram, overlap, tilt) = xp.zeros_like(scaling.mean * scaling.y_size), [0 * alpha] * 3
    for columns, block, outside, doubt in shares.blocks():
        gram, overlap = gram + ops.gram(block), overlap + block.mT @ outside
        if alpha > 0:  # to first order, as the doubt allows for
            coef[:, columns, :] = outside @ shares.residual / alpha
            doubt += xp.sum(outside * outside) / alpha
        tilt = xp.maximum(tilt, doubt)
    root = ops.invert_upper(ops.cholesky(gram))

    lift, (terms, y, weights) = unit_for(metric[:, shares.pivots, :]), shares.part.block()
    scales, penalty = lift * metric[:, shares.pivots, :], None
    if alpha > 0:  # what lies outside the pivots' span moves the centre of their penalty
        y = xp.concat([y, terms @ (lift / scales * (overlap @ shares.residual) / alpha)], axis=-1)
        penalty = ops.gram((scales * root).mT)
    else:  # the best fit to the columns as they are stored
        terms = terms + shares.rest @ (overlap.mT @ root @ root.mT)
    model = replace(design.model, standardize=False, rounding=0.0)
    (_, totals, _), verdict = dense(
        Design(terms * lift.mT, y, weights, model, penalty=penalty), alpha
    )[:2]
    totals = scales * (totals[..., :k] - totals[..., k:] if alpha > 0 else totals)

    # A small pivot's error may pass to large columns. A last target measures by how much.
    norms = scaling.norms / scaling.units.x * scaling.units.y / metric
    probe = arbitrary_column(len(shares.pivots), alpha)
    left = xp.concat([totals, probe / norm(probe) / norms[:, shares.pivots, :1]], axis=-1)
    found = xp.concat([coef, 0 * coef[..., :1]], axis=-1)
    for _ in range(2):  # the second pass corrects for the rounding of `gram`
        dual, step = root @ (root.mT @ left), xp.zeros_like(found)
        for columns, block, *_ in shares.blocks():
            step[:, columns, :] = block @ dual
            left = left - block.mT @ step[:, columns, :]
        found += step
    coef, step, left = (a[..., :k] for a in (found, step, left))
    gain = floored(norm(norms[..., :1] * found[..., k:]), 1.0)
    size = or_one(xp.maximum(norm(norms * coef), model.result_eps * scaling.y_size))
    of_totals, of_left = (
        worst(norm(norms[:, shares.pivots, :] * a) / size) for a in (totals, left)
    )
    error = (verdict.error + epsilon(alpha)) * floored(gain * of_totals, 1.0)
    error += gain * of_left + tilt
    if alpha > 0:  # the penalty has that rounding too
        error += worst(norm(norms * step) / size)
    rank = xp.full_like(error, len(shares.pivots))
    error = xp.where(verdict.rank == rank, error, xp.inf)
    return coef / metric, Verdict(rank, shares.cond, error, verdict.factorisation)


def _blocks(columns: Array, rows: int) -> list[Array]:
    width = max(rows, FEWEST_COLUMNS)
    return [columns[start : start + width] for start in range(0, len(columns), width)]


def _pivots(design: Design, scaling: Scaling, is_live: Array) -> tuple[Array, Array, Array]:
    """Also the `cond` and `noise` of a `rank.Spectrum`, whose right vectors stay a product here."""
    xp, m, eps = namespace(is_live), design.y.shape[1], epsilon(scaling.weight)
    unit = xp.where(is_live, 1 / or_one(scaling.spread), 0.0)
    terms, blocks = sparse_rows(design, scaling, unit)[0], _blocks(xp.flatnonzero(is_live), m)
    terms = terms._replace(table=terms.table.transposed.mT)  # stored by columns
    rows = (terms.columns(block).dense().mT for block in blocks)
    _, values, left = svd(reduce(square_factor, rows, xp.zeros((1, 1, m))))
    top = floored(largest(values), 1.0)
    kept = values > negligible(top, eps)

    def right(whitener: Array) -> Iterator[tuple[Array, Array]]:
        return ((block, terms.columns(block).cross(whitener)) for block in blocks)

    if not scaling.penalty.alpha > 0:
        parts, noise = right(xp.where(kept, left / or_one(values), 0.0)), scaling.noise * unit
        kept &= values**2 > sum(total((noise[:, block, :] * part) ** 2) for block, part in parts)
    whitener = (left / or_one(values))[..., kept[0, 0]]

    def lengths(matrix: Array) -> Array:
        found = xp.zeros_like(unit)
        for block, part in right(whitener @ matrix):
            found[:, block, :] = norm(part, -1)
        return found

    vectors = Vectors(
        whitener.shape[-1],
        lambda best: terms.columns(best[0, 0]).cross(whitener),
        lambda axis: terms.cross(whitener @ axis),
        lengths,
    )
    cond = top / smallest(xp.where(kept, values, top))
    noise = xp.maximum(negligible(top, eps), LEFTOVER_MARGIN * largest(xp.where(kept, 0.0, values)))
    log_sizes = finite(xp.log(scaling.spread / scaling.metric_unit))
    is_pivot = greedily(vectors, count(kept, top), log_sizes, noise * cond)
    return xp.flatnonzero(is_pivot), cond, noise


class _Shares(NamedTuple):
    """The columns in a square basis: the pivots, the intercept's, and the rest of the space."""

    scaling: Scaling
    live: Array  #: the columns that are not constant
    pivots: Array
    cond: Array
    rounding: Array  #: how much of a column may be rounding
    part: Design  #: of the pivots
    table: Array  #: the transpose, sparse, in powers of two that bring each column near norm 1
    is_exact: Array  #: for each column, whether every share that can be measured is real
    inverse: Array  #: of the basis, transposed
    polish: Array  #: takes the rounding of that out of an exact product with it
    rest: Array  #: the last part of the basis, orthonormal under the caller's weights
    residual: Array  #: y in that part

    @staticmethod
    def of(design: Design, scaling: Scaling) -> "_Shares":
        (terms, y, weights), alpha = block_of(design, scaling.units), scaling.penalty.alpha
        xp, is_live = namespace(y), (scaling.spread > 0) & (scaling.varies | (alpha > 0))
        pivots, cond, rounding = _pivots(design, scaling, is_live)
        present = xp.flatnonzero(weights)
        rows = power_of_two(roots := xp.sqrt(weights[:, present, :]))
        table = terms[:, present, :].scaled(rows, unit_for(scaling.size)).transposed
        basis = xp.concat([table[:, pivots, :].dense().mT, *[rows] * design.model.intercept], -1)
        first, rest = basis.shape[-1], xp.linalg.qr(basis * (roots / rows), mode="complete")[0]
        basis = xp.concat([basis, rest[..., first:] * (rows / roots)], axis=-1)
        inverse = xp.linalg.inv(basis.mT)
        images, targets = (
            Sliced.of(a.mT, FULL_DEPTH).times(Pair.of(inverse)).high
            for a in (basis, y[:, present, :] * rows)
        )
        polish, rest = xp.linalg.inv(images), xp.zeros((1, y.shape[1], len(present) - first))
        rest[:, present, :] = basis[..., first:] / rows * scaling.units.row
        residual = (targets @ polish[..., first:]).mT / scaling.units.weighted_y

        is_whole, is_free = largest(scaling.noise) == 0, xp.zeros_like(is_live)
        is_free = is_free if design.penalty is None else design.penalty == 0
        is_exact = is_whole | xp.where(alpha > 0, ~is_free, not rest.size)
        chosen = xp.flatnonzero(is_live), pivots, cond, rounding, dense_part(design, pivots)
        return _Shares(scaling, *chosen, table, is_exact, inverse, polish, rest, residual)

    def blocks(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Columns, their rows of `H`, their parts in `rest`, and the relative doubt in `H`.

        A share that is only rounding is cleared, since a ratio of sizes would magnify it.
        """
        scaling, pivots, units = self.scaling, self.pivots, unit_for(self.scaling.size)
        xp, eps, n = namespace(units), epsilon(units), len(pivots)
        sizes, gains = 1 / (units * scaling.metric_unit), norm(self.inverse)
        mere = xp.minimum(self.rounding * gains, xp.sqrt(self.rounding / RANK_CUTOFF))
        first = gains.shape[-1] - self.rest.shape[-1]
        for columns in _blocks(self.live, gains.shape[-1]):
            shares = exact_product(self.table[:, columns, :], self.inverse) @ self.polish
            noise = negligible(eps * gains * floored(total(abs(shares), -1), 1.0), eps)
            is_real = abs(shares) > xp.where(self.is_exact[:, columns, :], noise, mere)

            ratios = sizes[:, columns, :] / sizes[:, pivots, :].mT
            ratios = capped(ratios, smallest_normal(sizes) ** -0.25)
            ratios = xp.where(is_real[..., :n] | (ratios <= HARMLESS_RATIO), ratios, 0.0)
            block = shares[..., :n] * ratios
            doubt = largest(noise[..., :n] * ratios * ratios / floored(abs(block * ratios), 1.0))
            counts = is_real if scaling.penalty.alpha > 0 else abs(shares) > noise
            outside = xp.where(counts, shares, 0.0)[..., first:] * sizes[:, columns, :]
            yield columns, block, outside, doubt
