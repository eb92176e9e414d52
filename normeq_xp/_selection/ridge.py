"""The scores of a ridge grid by the cheapest route that holds, and the default grid."""

from functools import partial
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.normal import MOST_WORK
from .._design.scaling import centred_rows
from .._design.scatter import Scatter, all_sums
from .._direct.doubt import where_doubted
from .._direct.factor import GRAM_NOISE
from .._inputs.folds import Folds
from .._inputs.problem import Layout
from .._numerics.dense import (
    anywhere,
    diagonal,
    epsilon,
    finite,
    floored,
    largest,
    or_one,
    smallest,
)
from . import careful, lean, parallel, sparse
from .anchor import Training, against_penalty
from .choice import Scores, deviations_of, log_grid

#: The size of the default grid: about five values a decade for a well-conditioned table.
DEFAULT_ALPHAS = 50

#: The default grid starts at this share of the least eigenvalue, where ridge is least squares.
LEAST_SHRINKAGE = 1e-5

#: It ends at this multiple of the largest, where the fit is the mean.
MOST_SHRINKAGE = 1e3


def score(
    design: Design,
    alphas: Array | None,
    folds: Folds | None,
    layout: Layout,
    rotates: bool,
    made: lean.Shared = None,
) -> Scores:
    if sparse.is_needed(design):
        return sparse.score(design, alphas, folds, partial(score, layout=layout, rotates=rotates))
    settings, easy = (alphas, folds, layout, rotates), lean.start(design, folds, made)
    if easy is None:
        return _score_carefully(design, all_sums(design), *settings)
    sums, p = easy.sums, design.columns
    grid = _spanning(easy.spectrum(), layout.dtype) if alphas is None else alphas
    if (attempt := easy.score(grid)) is None:
        return _score_carefully(design, sums, *settings)
    ((mse, errors, path), trusted), ops = attempt, backend_of(grid)
    term_sd = ops.xp.sqrt(floored(sums.squares[..., :p], 0.0) / sums.mean.weight).mT
    scores = Scores(
        grid, mse, errors, ops.full((mse.shape[0], 1, mse.shape[2]), 1.0, mse), path, term_sd
    )
    return ops.patch(~trusted, scores, _score_carefully, design, sums, *settings)


def _score_carefully(
    design: Design,
    sums: Scatter,
    alphas: Array | None,
    folds: Folds | None,
    layout: Layout,
    rotates: bool,
) -> Scores:
    """Unless it `rotates`, scores that would need that are NaN."""
    xp, is_default = namespace(sums.squares), alphas is None
    alphas = _spanning(_spectrum(design, sums), layout.dtype) if alphas is None else alphas
    training = Training.of(design, sums, alphas)
    scores, noise = careful.score(training, sums, alphas, folds)
    doubtful = None if noise is None else careful.is_doubtful(design, noise, folds)
    if doubtful is not None and rotates and not design.has_penalty_matrix:
        scores = careful.rescored(training, alphas, folds, scores, doubtful)
    elif doubtful is not None:
        scores = scores._replace(mse=xp.where(doubtful, xp.nan, scores.mse))
    (mse, errors, path), scaling = scores, training.scaling
    found = Scores(alphas, mse, errors, scaling.units.y, path, deviations_of(scaling))
    if noise is None or design.has_metric or alphas.dtype == xp.float32:
        return found
    lost = (alphas > 0) & (noise > careful.ROUGH_NOISE)
    redo = partial(_if_parallel, layout, is_default)
    return where_doubted(anywhere(lost), found, redo, design, folds, lost)


def _if_parallel(
    layout: Layout, is_default: bool, old: Scores, design: Design, folds: Folds | None, lost: Array
) -> Scores:
    """One problem on terms rotated in decimals. If too large, it goes without the `lost` alphas."""
    xp, alphas = namespace(lost), old.alphas
    is_small = design.y.shape[1] * design.columns**2 <= MOST_WORK
    if is_small and parallel.needs_decimals(design):
        design, to_raw = parallel.rotated(design, alphas)
        new = _score_carefully(design, all_sums(design), alphas, folds, layout, True)
        # Alpha 0 keeps its score, since `ols` drops terms that are dependent to their rounding.
        held, ratio, errors = alphas > 0, (old.y_unit / new.y_unit) ** 2, old.folds
        if errors and new.folds:
            squares = xp.where(held, new.folds.squares * ratio, errors.squares)
            errors = errors._replace(squares=squares)
        path = xp.where(held[..., None], to_raw @ new.path, old.path)
        return old._replace(mse=xp.where(held, new.mse * ratio, old.mse), folds=errors, path=path)
    if is_small or parallel.product_loss(design) < parallel.WORST_LOSS:
        return old
    if not is_default or xp.all(lost[:, -1, :]):
        return old._replace(mse=xp.where(lost, xp.nan, old.mse))
    first = smallest(xp.where(alphas > largest(xp.where(lost, alphas, 0.0)), alphas, xp.inf))
    alphas = log_grid(first, largest(alphas), DEFAULT_ALPHAS, layout.dtype)
    return _score_carefully(design, all_sums(design), alphas, folds, layout, True)


def _spectrum(design: Design, sums: Scatter) -> tuple[Array, Array | None]:
    """The eigenvalues that the penalty meets; if tall, also the squares of varying columns."""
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


def _spanning(spectrum: tuple[Array, Array | None], dtype: Any) -> Array:
    """The default grid: from well under the least of the `values` to well over the largest."""
    values, squares = spectrum
    xp, top = namespace(values), or_one(largest(values))
    resolved = values > GRAM_NOISE * values.shape[1] * epsilon(top) * top
    least = smallest(xp.where(resolved, values, top))
    if squares is not None:  # a small column's eigenvalue is lost in the rounding of large ones
        least = xp.minimum(smallest(xp.where(squares > 0, squares, least)), least)
    return log_grid(LEAST_SHRINKAGE * least, MOST_SHRINKAGE * top, DEFAULT_ALPHAS, dtype)
