"""The scores of a ridge grid, by the cheapest route that holds."""

from functools import partial
from math import nan
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.normal import MOST_WORK
from .._design.scatter import Scatter, all_sums
from .._direct import methods
from .._direct.doubt import where_doubted
from .._inputs.folds import Folds
from .._inputs.problem import Layout
from .._numerics.dense import (
    anywhere,
    capped,
    floored,
    largest,
    may_hold,
    smallest,
    smallest_normal,
)
from . import careful, lean, parallel, sparse
from .anchor import SCORE_MARGIN, Training, allowed_error
from .choice import Scores, deviations_of, log_grid
from .lean.tall import Tall
from .lean.wide import Wide
from .ridge_grid import DEFAULT_ALPHAS, first_by_rows, may_gain_below, spanning, spectrum_of
from .ridge_path import only

#: A grid, and which of its alphas floats cannot score.
Grid = tuple[Array, Array]

#: A default grid that starts too high by less than this still gets within 1% of least squares.
WORTH_RESCORING = 1e3

#: With fewer rows than this for each term, the training rows of a fold may be wide.
ROWS_FOR_TALL_FOLDS = 2


class _Settings(NamedTuple):
    layout: Layout
    rotates: bool  #: if not, scores that would need that are NaN
    is_default: bool  #: whether the grid is ours to change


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
    easy, settings = lean.start(design, folds, made), _Settings(layout, rotates, alphas is None)
    sums, may_hide = easy.sums if easy else all_sums(design), None
    if alphas is None:
        spectrum = easy.spectrum() if easy else spectrum_of(design, sums)
        alphas, may_hide = spanning(design, spectrum, layout.dtype)
    scores = (
        _easily(easy, alphas, folds, settings)
        if easy
        else _carefully(design, sums, alphas, folds, settings)
    )
    if may_hide is None or not may_hold(may_hide):
        return scores
    work = _further_down, scores, design, sums, folds, settings
    needed = may_hide & may_gain_below(design, scores)
    return backend_of(alphas).patch_seldom(needed, scores, work, work)


def _easily(easy: Tall | Wide, alphas: Array, folds: Folds | None, settings: _Settings) -> Scores:
    design, sums, ops = easy.design, easy.sums, backend_of(alphas)
    problem = design, sums, None if settings.is_default else alphas, folds, settings
    if (attempt := easy.score(alphas)) is None:
        return _carefully(*problem)
    (mse, errors, path), trusted = attempt
    term_sd = ops.xp.sqrt(floored(sums.squares[..., : design.columns], 0.0) / sums.mean.weight).mT
    y_unit = ops.full((mse.shape[0], 1, mse.shape[2]), 1.0, mse)
    scores = Scores(alphas, mse, errors, y_unit, path, term_sd)
    return ops.patch(~trusted, scores, _carefully, *problem)


def _further_down(
    scores: Scores, design: Design, sums: Scatter, folds: Folds | None, settings: _Settings
) -> Scores:
    """On a default grid that starts lower, if the rows show that it should."""
    first, old = first_by_rows(design, sums), scores.alphas
    alphas = log_grid(first, largest(old), DEFAULT_ALPHAS, settings.layout.dtype)
    is_lower = WORTH_RESCORING * first < smallest(old)
    problem = design, sums, alphas, folds, settings
    return backend_of(old).patch(is_lower, scores, _carefully, *problem)


def _carefully(
    design: Design, sums: Scatter, alphas: Array | None, folds: Folds | None, settings: _Settings
) -> Scores:
    xp, (layout, rotates, _) = namespace(sums.squares), settings
    if alphas is None:
        alphas, _ = spanning(design, spectrum_of(design, sums), layout.dtype)
    if design.model.degree == 1 or design.has_metric or alphas.dtype == xp.float32:
        return _in_floats(design, sums, alphas, folds, rotates)
    grid, survey = (alphas, xp.zeros_like(alphas, dtype=xp.bool)), partial(_surveyed, settings)
    alphas, lost = where_doubted(parallel.is_lossy(design), grid, survey, design, sums)
    # At a lost alpha, leave-one-out would take every leverage for 1, and refit every row.
    harmless = capped(largest(sums.squares), 1 / smallest_normal(alphas))
    found = _in_floats(design, sums, xp.where(lost, harmless, alphas), folds, rotates)
    found = found._replace(alphas=alphas, mse=xp.where(lost, xp.nan, found.mse))
    return where_doubted(anywhere(lost), found, _in_decimals, design, folds, lost)


def _in_floats(
    design: Design, sums: Scatter, alphas: Array, folds: Folds | None, rotates: bool
) -> Scores:
    training = Training.of(design, sums, alphas)
    scores, noise = careful.score(training, sums, alphas, folds)
    doubtful = None if noise is None else careful.is_doubtful(design, noise, folds)
    if doubtful is not None and rotates and not design.has_penalty_matrix:
        # The wide training rows of a fold mix terms of all sizes, so a doubt reaches every alpha.
        if folds is not None and design.y.shape[1] < ROWS_FOR_TALL_FOLDS * design.columns:
            doubtful = doubtful | anywhere(doubtful)
        scores = careful.rescored(training, alphas, folds, scores, doubtful)
    elif doubtful is not None:
        scores = scores._replace(mse=namespace(alphas).where(doubtful, nan, scores.mse))
    (mse, errors, path), scaling = scores, training.scaling
    return Scores(alphas, mse, errors, scaling.units.y, path, deviations_of(scaling))


def _fits_decimals(design: Design) -> bool:
    return int(design.y.shape[1]) * design.columns**2 <= MOST_WORK


def _surveyed(settings: _Settings, grid: Grid, design: Design, sums: Scatter) -> Grid:
    """For one problem. If it is too large for decimals, its default grid starts above the lost."""
    alphas, xp, is_small = grid[0], namespace(sums.squares), _fits_decimals(design)
    if not is_small and parallel.product_loss(design) < parallel.WORST_LOSS:
        return grid
    noise = careful.path_noise(Training.of(design, sums, alphas), alphas)
    if is_small:
        wanted = alphas > 0
        if xp.any(alphas == 0):  # which keeps its score if `ols` drops terms for their rounding
            rank = methods.solve(design, 0 * alphas[:, :1, :], "auto")[0].verdict.rank
            wanted |= (alphas == 0) & (rank == capped(design.freedom(rank), design.columns))
        return alphas, wanted & anywhere(wanted & (noise > SCORE_MARGIN * allowed_error(noise)))
    lost = (alphas > 0) & (noise > careful.ROUGH_NOISE)
    if not (settings.is_default and xp.any(lost)) or xp.all(lost[:, -1, :]):
        return alphas, lost
    first = smallest(xp.where(alphas > largest(xp.where(lost, alphas, 0.0)), alphas, xp.inf))
    return log_grid(first, largest(alphas), DEFAULT_ALPHAS, settings.layout.dtype), grid[1]


def _in_decimals(old: Scores, design: Design, folds: Folds | None, lost: Array) -> Scores:
    """One problem's `lost` alphas, on terms rotated in decimals."""
    if not _fits_decimals(design):
        return old
    xp, (design, to_raw) = namespace(lost), parallel.rotated(design, old.alphas)
    new = _in_floats(design, all_sums(design), only(lost, old.alphas), folds, True)
    ratio, errors = (old.y_unit / new.y_unit) ** 2, old.folds
    if errors and new.folds:
        errors = errors._replace(squares=xp.where(lost, new.folds.squares * ratio, errors.squares))
    path = xp.where(lost[..., None], to_raw @ new.path, old.path)
    return old._replace(mse=xp.where(lost, new.mse * ratio, old.mse), folds=errors, path=path)
