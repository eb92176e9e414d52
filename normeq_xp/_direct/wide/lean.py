"""The first rung of a small wide ridge problem: the dual equations, one correction, a certificate.

Like the tall one, it assumes that the problem is easy. An alpha of 0, overflow, very uneven columns
and any doubt about digits simply fail it. Costs `m² p`, in far fewer calls than `refine`.
"""

from ..._backends import Array, backend_of, namespace
from ..._design.design import Design
from ..._design.plane import Locations, Plane
from ..._design.rounding import negligible
from ..._design.scatter import Scatter
from ..._numerics.dense import (
    count,
    diagonal,
    epsilon,
    floored,
    largest,
    norm,
    or_one,
    spectral_norm,
    total,
    worst,
)
from ..convergence import trusted_contraction
from ..factor import GRAM_NOISE
from ..solution import Inverse, Solution, Verdict, code_of, constant_like
from .cond import CLOSE_BOUNDS, FEWEST_ROWS_ITERATED
from .products import Products, Stack, is_in_range


def is_worth_trying(design: Design) -> bool:
    model = design.model
    return model.penalised and model.degree == 1 and not design.has_metric and design.is_one_block


def solve(design: Design, alpha: Array, made: Products | None) -> tuple[Solution, Array, Products]:
    """The answer, whether its `error` can be trusted, and what was made on the way."""
    ops, model, p, block = backend_of(alpha), design.model, design.columns, design.block()
    made = made or Products.of(design, block, with_kernel=True)
    (terms, y, sums, kernel, _), xp = made, ops.xp
    weight, shift, offset = sums.mean
    roots, squares = xp.sqrt(block.with_weights().weights), diagonal(kernel)
    stack = Stack.of(terms, squares, roots, alpha, None, model)
    root = ops.cholesky(stack.matrix(kernel))
    whitener = ops.invert_upper(root)

    def centred(a: Array) -> Array:
        return a - roots * (total(roots * a) / weight) if model.intercept else a

    dual = centred(whitener @ ops.cross(whitener, y))
    first = ops.cross(terms, dual)
    whitened = ops.cross(whitener, centred(y - terms @ first - alpha * dual))
    coef = first + ops.cross(terms, centred(whitener @ whitened))
    level = shift[..., p:] + (offset[..., p:] - offset[..., :p] @ coef)

    # The error's norm: what the correction left, and the rounding of the misfit and of `first`.
    eps, gains = epsilon(alpha), xp.sqrt(xp.where(roots > 0, ops.row_squares(whitener), 0.0))
    gain, extent = norm(stack.lengths * gains), total(squares)
    off_centre = weight * total(offset[..., :p] ** 2, -1) / or_one(total(stack.cancelled**2))
    contraction = 2 * GRAM_NOISE * eps * gain * gain + off_centre
    energy = contraction * norm(whitened) + eps * (gain * norm(coef) / 2 + norm(gains * y))
    miss = energy * xp.sqrt(extent / (extent + alpha)) + eps * norm(xp.sqrt(squares) * dual)

    norms = xp.sqrt(sums.squares[..., :p] + alpha).mT
    error = _relative(miss, coef, norms, sums, model.result_eps)
    cond, is_close = _cond(terms, norms, alpha, count(roots > 0, alpha) + (1 - model.intercept))
    trusted = (contraction < trusted_contraction(alpha)) & (cond * negligible(1.0, eps) < 1)
    trusted &= is_close & is_in_range(design, alpha, sums, block.y)

    columns = Locations(shift[..., :p], offset[..., :p], None)
    verdict = Verdict(constant_like(alpha, p), cond, error, code_of("cholesky", alpha))
    inverse = Inverse(root, whitener, ops.full(root.shape, 0.0, root))
    plane = Plane(columns.centre, coef, level)
    return Solution(plane, verdict, columns, inverse, None), trusted, made


def _relative(miss: Array, coef: Array, norms: Array, sums: Scatter, result_eps: float) -> Array:
    """The `error`, of coefficients or intercept, when `coef` is off by a vector of this norm."""
    xp, p = namespace(coef), coef.shape[-2]
    levels = xp.sqrt(sums.mean.weight) * sums.mean.shift[..., :p].mT
    y_size = or_one(xp.sqrt(sums.raw_squares[..., p:]))
    size = floored(norm(norms * coef), result_eps * y_size)
    in_level = miss * norm(levels) + epsilon(coef) / 2 * size  # the means are rounded too
    return worst(
        xp.maximum(miss * largest(norms) / size, in_level / (y_size + norm(levels * coef)))
    )


def _cond(terms: Array, norms: Array, alpha: Array, needed: Array) -> tuple[Array, Array]:
    """An estimate, and whether the bounds behind it are close.

    Some null vector lies within any `needed` columns, and the penalty holds the largest least.
    So the columns are counted by octaves below the largest, and each octave that is `short` of so
    many lowers the estimate.
    """
    ops, most = backend_of(alpha), largest(norms)
    xp, octaves = ops.xp, CLOSE_BOUNDS.bit_length() - 1
    within = total(xp.astype(norms * 2 ** (1 + ops.arange(octaves, alpha)) >= most, alpha.dtype))
    short = count(within < needed, alpha)
    if (rows := terms.shape[1]) < FEWEST_ROWS_ITERATED:  # between Frobenius's, and that over √rows
        top = xp.sqrt(total(1 - alpha / (norms * norms))) / rows**0.25
    else:
        top = spectral_norm(terms, 1 / norms)
    return floored(top, 1.0) * most / xp.sqrt(alpha * 2 ** (short + 1)), short < octaves
