"""The first rung of a small wide ridge problem: the dual equations, one correction, a certificate.

Like the tall one, it assumes that the problem is easy. An alpha of 0, overflow, very uneven columns
and any doubt about digits simply fail it. Costs `m² p`, in a third of the calls of `refine`.
"""

from ..._backends import Array, backend_of
from ..._design.design import Design
from ..._design.plane import Columns, Plane
from ..._design.rounding import negligible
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
from .cond import CLOSE_BOUNDS
from .dual import Products, _is_in_range


def is_worth_trying(design: Design) -> bool:
    model = design.model
    return model.penalised and model.degree == 1 and not design.has_metric and design.is_one_block


def solve(design: Design, alpha: Array, made: Products | None) -> tuple[Solution, Array, Products]:
    """The answer, whether its `error` can be trusted, and what was made on the way."""
    ops, model, p, block = backend_of(alpha), design.model, design.columns, design.block()
    terms, y, sums, kernel = made or Products.of(block, model.intercept)
    xp, (weight, shift, offset), unit = ops.xp, sums.mean, epsilon(alpha) / 2
    kernel = ops.gram(terms.mT) if kernel is None else kernel
    roots = xp.ones_like(y[..., :1]) if block.weights is None else xp.sqrt(block.weights)
    squares = diagonal(kernel)
    typical = or_one(total(squares) / count(roots > 0, roots) + alpha)
    ridge = xp.where(roots > 0, alpha, typical)
    lengths = xp.sqrt(xp.where(squares + ridge > 0, squares + ridge, typical))
    cancelled = roots / norm(roots / lengths) * float(model.intercept)
    root = ops.cholesky(ops.plus_diagonal(kernel, ridge) + cancelled * cancelled.mT)
    whitener = ops.invert_upper(root)

    def centred(a: Array) -> Array:
        return a - roots * (total(roots * a) / weight) if model.intercept else a

    def solved(misfit: Array) -> tuple[Array, Array]:
        whitened = ops.cross(whitener, misfit)
        return centred(whitener @ whitened), norm(whitened)

    dual, _ = solved(y)
    coef = ops.cross(terms, dual)
    step, energy = solved(centred(y - terms @ coef - alpha * dual))
    coef = coef + ops.cross(terms, step)
    level = shift[..., p:] + (offset[..., p:] - offset[..., :p] @ coef)

    # The error of `coef`: what the correction left, and the rounding of the misfit and of `coef`.
    gains = xp.where(roots > 0, ops.row_squares(whitener), 0.0)
    gain, extent = xp.sqrt(total(lengths * lengths * gains)), total(squares)
    uncentred = weight * total(offset[..., :p] ** 2, -1) / or_one(total(cancelled * cancelled))
    contraction = 4 * GRAM_NOISE * unit * gain * gain + uncentred
    noise = unit * (gain * norm(coef) + 2 * norm(xp.sqrt(gains) * y))
    miss = (contraction * energy + noise) * xp.sqrt(extent / (extent + alpha))
    miss = miss + 2 * unit * norm(xp.sqrt(squares) * dual)

    norms, levels = xp.sqrt(sums.squares[..., :p] + alpha).mT, xp.sqrt(weight) * shift
    y_size = or_one(xp.sqrt(sums.squares[..., p:] + levels[..., p:] ** 2))
    size = floored(norm(norms * coef), model.result_eps * y_size)
    on_level = miss * norm(levels[..., :p], -1) + unit * size
    error = xp.maximum(
        miss * largest(norms) / size, on_level / (y_size + norm(levels[..., :p].mT * coef))
    )
    cond, is_close = _cond(terms, norms, alpha, count(roots > 0, alpha) + (1 - model.intercept))
    trusted = (contraction < trusted_contraction(alpha)) & is_close & (alpha > 0)
    trusted &= _is_in_range(design, alpha, sums, block.y) & (cond * negligible(1.0, 2 * unit) < 1)

    plane, columns = Plane(shift[..., :p], coef, level), Columns(shift[..., :p], offset[..., :p], None)
    verdict = Verdict(constant_like(alpha, p), cond, worst(error), code_of("cholesky", alpha))
    inverse = Inverse(root, whitener, ops.full(root.shape, 0.0, root))
    return Solution(plane, verdict, columns, inverse, None), trusted, Products(terms, y, sums, kernel)


def _cond(terms: Array, norms: Array, alpha: Array, needed: Array) -> tuple[Array, Array]:
    """An estimate, and whether the bounds behind it are close.

    Some null vector lies within any `needed` columns, and the penalty holds the largest least.
    """
    ops, most = backend_of(alpha), largest(norms)
    xp, octaves = ops.xp, CLOSE_BOUNDS.bit_length() - 1
    within = total(xp.astype(norms * 2 ** (1 + ops.arange(octaves, alpha)) >= most, alpha.dtype))
    short = count(within < needed, alpha)
    top = floored(spectral_norm(terms, 1 / norms), 1.0)
    return top * most / xp.sqrt(alpha * 2 ** (short + 1)), short < octaves
