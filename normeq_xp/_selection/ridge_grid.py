"""The default grid of `ridge_cv`: from well under the least eigenvalue to well over the largest."""

from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.scaling import centred_rows
from .._design.scatter import Scatter
from .._direct.factor import GRAM_NOISE
from .._numerics.dense import (
    anywhere,
    count,
    diagonal,
    epsilon,
    finite,
    largest,
    or_one,
    smallest,
    total,
)
from .anchor import Training, against_penalty, allowed_error, anchor_at, stiffness_of
from .choice import Scores, log_grid

#: Its size: about five values a decade for a well-conditioned table.
DEFAULT_ALPHAS = 50

#: It starts at this share of the least eigenvalue, where ridge is least squares.
LEAST_SHRINKAGE = 1e-5

#: It ends at this multiple of the largest, where the fit is the mean.
MOST_SHRINKAGE = 1e3

#: The hidden directions of a wide table count up to this share of the rows. Beyond it
#: a fit nears interpolation, where leave-one-out would have to refit most rows.
MOST_FITTED = 0.5

#: If the least alpha has this many times the best error, a wide table overfits, and would at a
#: lesser one. In a tall table, that error may be all due to a hidden direction.
OVERFITTED = 2

#: The eigenvalues that the penalty meets; if tall, also the squares of the varying columns.
Spectrum = tuple[Array, Array | None]


def spanning(design: Design, spectrum: Spectrum, dtype: Any) -> tuple[Array, Array]:
    """The grid, and whether the Gram matrix's rounding may have hidden a lesser eigenvalue."""
    values, squares = spectrum
    xp, top = namespace(values), or_one(largest(values))
    resolved = values > GRAM_NOISE * values.shape[1] * epsilon(top) * top
    least = smallest(xp.where(resolved, values, top))
    if squares is not None:  # a small column's eigenvalue is lost in the rounding of large ones
        least = xp.minimum(smallest(xp.where(squares > 0, squares, least)), least)
    most = design.freedom(top) if squares is None else count(squares != 0, top)
    grid = log_grid(LEAST_SHRINKAGE * least, MOST_SHRINKAGE * top, DEFAULT_ALPHAS, dtype)
    return grid, count(resolved, top) < most


def may_gain_below(design: Design, scores: Scores) -> Array:
    is_near_best = anywhere(scores.mse[:, :1, :] < OVERFITTED * smallest(scores.mse, -2))
    return is_near_best | (not design.is_wide)


def first_by_rows(design: Design, sums: Scatter) -> Array:
    """Where the grid should start. To a Gram matrix, nearly parallel columns look dependent."""
    ops, one = backend_of(sums.squares), namespace(sums.squares).ones_like(sums.mean.weight)
    xp, training = ops.xp, Training.of(design, sums, one)
    scaling, anchor = training.scaling, anchor_at(training, 0 * one, one > 0, False)
    stiffness, axes, _ = stiffness_of(scaling.metric * anchor.basis, scaling.penalty.form, one)
    gains = anchor._replace(basis=anchor.basis @ axes).gains(scaling)
    has_digits = gains < allowed_error(one) ** -2
    order = total(xp.sign(stiffness), -1) - ops.arange(stiffness.shape[-1], one)
    most = MOST_FITTED if design.is_wide else 1.0
    counts = has_digits & (order <= most * design.freedom(one))
    return LEAST_SHRINKAGE / largest(xp.where(counts, stiffness, 0.0))


def spectrum_of(design: Design, sums: Scatter) -> Spectrum:
    """In safe units, and with those of `standardize`."""
    ops = backend_of(sums.squares)
    xp = ops.xp
    _, (scaling, matrix, _) = Training.of(design, sums, xp.ones_like(sums.mean.weight))
    unit, squares = scaling.metric_unit, None
    if design.is_wide:
        terms = centred_rows(design, scaling).terms / scaling.metric.mT
        terms = terms if design.penalty is None else terms * xp.sign(design.penalty).mT
        matrix = ops.gram(terms.mT)
    elif form := scaling.penalty.form:
        matrix = against_penalty(
            xp.where(scaling.varies & scaling.varies.mT, matrix / unit / unit.mT, 0.0), form
        )
        squares = diagonal(matrix)
    else:
        matrix = matrix / unit / unit.mT
        squares = xp.where(scaling.varies, (scaling.spread / unit) ** 2, 0.0)
    return xp.linalg.eigvalsh(finite(matrix))[..., None], squares
