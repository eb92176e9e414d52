"""A wide problem with a few free columns, by block elimination.

The dual form fits the penalised columns to y and to each free column, with coefficients `C`. Then
the free coefficients `b` minimise `|E (1, -b)|`, where `E` stacks the residuals of those fits on
their penalty rows. `C` is a minimum, so its own error reaches `b` only squared.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

from ..._backends import Array, backend_of
from ..._design.design import Design
from ..._design.scaling import centred_rows, survey
from ..._design.scatter import scatter
from ..._numerics.dense import (
    epsilon,
    everywhere,
    floored,
    frobenius,
    may_hold,
    norm,
    or_one,
    spectral_norm,
    total,
    worst,
)
from ..convergence import TRUSTED_CONTRACTION
from ..factor import STABLE_NOISE
from ..solution import Solution


def is_worth_trying(design: Design, alpha: Array) -> bool:
    """A compiled program cannot count the free columns, and leaves them to the SVD."""
    if design.penalty is None or not design.is_wide or design.model.degree > 1 or design.origin:
        return False
    ops = backend_of(alpha)
    if ops.compiles or ops.is_traced(design.penalty) or may_hold(~(alpha > 0)):
        return False
    is_free = design.penalty == 0
    count = int(ops.xp.sum(ops.xp.astype(is_free[0, ...], alpha.dtype)))
    return 0 < count < design.y.shape[1] / 2 and not may_hold(is_free != is_free[:1, ...])


def solve(
    dual: Callable[[Design, Array], Solution], design: Design, alpha: Array, _: None
) -> tuple[Solution, Array, None]:
    """A rung, given the `dual` solver. Its `inverse` is that of the penalised columns alone."""
    ops, k, factors = backend_of(alpha), design.y.shape[-1], cast(Array, design.penalty)
    xp, (X, y, weights), is_free = ops.xp, design.block(), factors == 0
    columns = ops.arange(design.columns, alpha)
    places = xp.astype(columns[:, None] == columns[is_free[0, :, 0]], alpha.dtype)
    targets, ones = xp.concat([y, X @ places], axis=-1), xp.astype(is_free, alpha.dtype)
    inner = dual(
        Design(X * (1 - ones.mT), targets, weights, design.model, penalty=factors + ones), alpha
    )

    scaling = survey(design, alpha, partial(scatter, products=False))[0]
    unit, (terms, y, _) = scaling.units.weighted_x, centred_rows(design, scaling)
    # Each column of `moves` is a way to change the coefficients: to fit y, or by one free column.
    first, moves = inner.plane.coef[..., :k], places - inner.plane.coef[..., k:]
    roots, norms = scaling.penalty.roots / unit, scaling.norms / unit
    seen, missed = terms @ moves, y - terms @ first
    basis, root = xp.linalg.qr(xp.concat([seen, roots * moves], axis=1))
    inverse, target = ops.invert_upper(root), xp.concat([missed, -roots * first], axis=1)
    free = inverse @ (basis.mT @ target)
    coef, whitener = first + moves @ free, moves @ inverse

    y_spread, y_size = (a / scaling.units.weighted_y for a in (scaling.y_spread, scaling.y_size))
    levels, lengths = xp.sqrt(scaling.weight) * scaling.mean / unit, norm(norms * moves)
    size = or_one(xp.maximum(norm(norms * coef), design.model.result_eps * y_size))
    parts = y_spread + norm(norms * first) + lengths @ abs(free)  # which may cancel in `coef`
    gain, eps = spectral_norm(lengths.mT * inverse), epsilon(alpha)
    # Rounding: of the residuals, where they meet those of the answer and of the fit; and of QR.
    energy = eps * (gain * norm(missed - seen @ free) + spectral_norm(seen @ inverse) * parts)
    energy = energy + STABLE_NOISE * eps * spectral_norm(norm(root).mT * inverse) * norm(target)
    top = floored(spectral_norm(terms, 1 / or_one(norms)), 1.0)
    energy = energy + (inner.verdict.error * top) ** 2 * gain * parts
    of_level = norm(levels.mT @ whitener, -1) / or_one(y_size + total(abs(levels * coef)))
    error = energy * xp.maximum(gain / size, of_level) + (inner.verdict.error + eps) * parts / size
    error = worst(error) + scaling.metric_error(design.model)

    trusted = frobenius(ones * scaling.noise / unit * whitener) < TRUSTED_CONTRACTION
    trusted &= everywhere(scaling.varies | ~is_free) & (inner.verdict.rank == design.columns)
    cond = xp.maximum(inner.verdict.cond, top * frobenius(norms * whitener))
    verdict = inner.verdict._replace(cond=cond, error=error)
    return (
        Solution(scaling.plane(coef), verdict, scaling.columns, inner.inverse, None),
        trusted,
        None,
    )
