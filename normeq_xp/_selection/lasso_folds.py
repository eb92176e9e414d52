"""The lasso's path on all the rows and in each fold. Small problems are solved as one batch."""

from typing import Any, NamedTuple

from .._active_set import path, precise, unpenalised
from .._active_set.columns import repeated
from .._active_set.face import only
from .._active_set.lasso import doubted
from .._active_set.normalised import Normalised
from .._active_set.path import Settings
from .._active_set.search import Box, Outcome
from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.plane import Local
from .._design.scaling import Scaling
from .._design.scatter import Scatter
from .._design.sparse import CentredTable, block_of
from .._direct.doubt import where_doubted
from .._inputs.folds import Folds
from .._numerics.dense import smallest
from .._numerics.pair import Pair
from .choice import Scores, deviations_of
from .scores import FoldErrors, by_runs, cross_validate, held_out_errors, misfits, squares_of


class Task(NamedTuple):
    """All that scoring needs but the grid."""

    design: Design
    folds: Folds
    settings: Settings
    sums: Scatter
    whole: Normalised
    scaling: Scaling


class Scored(NamedTuple):
    scores: Scores
    outcome: Outcome  #: the fit of all rows at the best alpha, which answers for every search made
    in_decimals: Array  #: whether the scores had to be found so, as the fit then should be too


def on_grid(task: Task, alphas: Array) -> Scored:
    design, folds, settings, sums, whole, scaling = task
    xp, y_unit = namespace(alphas), scaling.units.y
    errors, paths = _paths(design, sums, whole, y_unit, folds, alphas, settings)
    path = paths.coef
    scores = Scores(alphas, errors.mse, errors, y_unit, path, deviations_of(scaling))
    _, steps, optimality, finished = paths
    each = (1, 2)  # fold and alpha
    worst = xp.max(steps, axis=each), xp.max(optimality, axis=each), xp.all(finished, axis=each)
    outcome = Outcome(_best_coef(scores), *worst)
    # Not at the best alpha: a search that is blind to a signal makes a larger one look best.
    alpha, coef = smallest(alphas), _coef_at(path, xp.argmin(alphas, axis=1, keepdims=True))
    blind = unpenalised.blind_spots(design, alpha, settings.l1_ratio, whole, scaling, coef)
    if blind is not None:
        outcome = outcome._replace(finished=outcome.finished & ~blind)
    outcome = doubted(design, outcome)
    wanted, problem = precise.is_doubted(outcome), (design, whole.bounds, folds, settings)
    current = scores, xp.zeros_like(wanted)
    scores, in_decimals = where_doubted(wanted, current, _rescored, *problem)
    return Scored(scores, outcome._replace(coef=_best_coef(scores)), in_decimals)


def _coef_at(path: Array, place: Array) -> Array:
    xp = namespace(path)
    place = xp.broadcast_to(place[..., None], path[:, :1, ...].shape)
    return xp.take_along_axis(path, place, axis=1)[:, 0, ...]


def _best_coef(scores: Scores) -> Array:
    xp, coef = namespace(scores.path), _coef_at(scores.path, scores.best_place(per_target=False))
    return xp.where(xp.isnan(scores.best_alpha(per_target=False)), xp.nan, coef)


def _rescored(
    current: tuple[Scores, Array],
    design: Design,
    bounds: Box | None,
    folds: Folds,
    settings: Settings,
) -> tuple[Scores, Array]:
    """One problem's path and errors by the precise search, unless that would take too long."""
    scores, xp = current[0], namespace(current[1])
    guess, (_, length, p, k) = xp.max(xp.abs(scores.path), axis=1), scores.path.shape
    problem, numbers = (
        (scores.alphas, bounds, settings, guess, folds.total + 1),
        folds.numbers(guess),
    )
    if (whole := precise.solve(design, *problem)) is None:
        return current
    squares = []
    for i in range(folds.total):
        train, test = folds.split(design, numbers[i, ...])
        if (found := precise.solve(train, *problem)) is None:
            return current
        squares.append(_errors_about(test, found.parameters.local, scores.y_unit))
    errors = scores.folds._replace(squares=xp.stack(squares, axis=1))  # type: ignore[union-attr]
    path = xp.moveaxis(xp.reshape(whole.parameters.coef, (1, p, length, k)), 2, 1)
    return scores._replace(mse=errors.mse, folds=errors, path=path), ~current[1]


def _errors_about(test: Design, local: Local, y_unit: Array) -> Array:
    """`held_out_errors` of a path that has a column for each alpha and target."""
    xp, (origin, low, coef, level) = namespace(y_unit), local
    origin = Pair(origin, low).minus(test.base).high if test.base else origin
    if test.model.degree == 1:
        test, chosen = only(test, precise.in_play(coef))
        origin, coef = xp.take(origin, chosen, axis=2), xp.take(coef, chosen, axis=1)

    def kernel(rows: Design) -> Array:
        terms, y, weights = rows.block().with_weights()
        fitted = xp.reshape(terms @ coef + level, (*y.shape[:2], -1, y.shape[-1]))
        return squares_of((fitted - y[:, :, None, :]) * (xp.sqrt(weights) * y_unit)[:, :, None, :])

    return test._replace(origin=Pair.of(origin)).sum(kernel)


def _paths(
    design: Design,
    sums: Scatter,
    whole: Normalised,
    y_unit: Array,
    folds: Folds,
    alphas: Array,
    settings: Settings,
) -> tuple[FoldErrors, Outcome]:
    """The outcome has the `coef` of all rows, and the rest for those and each fold, on axis 1."""
    ops, batch, count = backend_of(alphas), alphas.shape[0], folds.total + 1
    xp = ops.xp

    def beside(of_all: Array, of_folds: Array) -> Array:
        return xp.concat([of_all[:, None, ...], of_folds], axis=1)

    def alone(train: Design, sums: Scatter, test: Design) -> tuple[Array, Outcome]:
        problem, scaling = Normalised.of(train, whole.bounds, sums)
        outcome = path.solve(problem, alphas, settings)
        return errors_in(test, scaling, y_unit, outcome.coef), outcome._replace(coef=None)

    def for_later(train: Design, sums: Scatter, _: Design) -> tuple[None, Any]:
        return None, Normalised.of(train, whole.bounds, sums)

    def scored(fold: tuple[Array, Scaling, Array]) -> Array:
        number, scaling, coef = fold
        return errors_in(folds.split(design, number)[1], scaling, y_unit, coef)

    targets = y_unit.shape[-1]
    if sums.gram is None or batch * count * targets > path.lanes_for(design.columns, alphas):
        errors, in_folds = cross_validate(design, sums, folds, y_unit, alone)
        outcome = path.solve(whole, alphas, settings)
        return errors, Outcome(outcome.coef, *map_arrays(beside, outcome[1:], in_folds[1:]))

    errors, (problems, scalings) = cross_validate(design, sums, folds, y_unit, for_later)
    problems = map_arrays(lambda *a: xp.reshape(beside(*a), (-1, *a[0].shape[1:])), whole, problems)
    outcome = path.solve(problems, repeated(alphas, count), settings)
    outcome = map_arrays(lambda a: xp.reshape(a, (batch, count, *a.shape[1:])), outcome)
    by_fold = map_arrays(lambda a: xp.moveaxis(a, 1, 0), (scalings, outcome.coef[:, 1:, ...]))
    squares = xp.moveaxis(ops.map(scored, (folds.numbers(alphas), *by_fold)), 0, 1)
    return errors._replace(squares=squares), outcome._replace(coef=outcome.coef[:, 0, ...])


def errors_in(test: Design, scaling: Scaling, y_unit: Array, coef: Array) -> Array:
    errors_of = _sparse_errors if test.is_sparse else held_out_errors
    return errors_of(test, scaling, y_unit, coef * y_unit[:, None, ...])


def _sparse_errors(test: Design, scaling: Scaling, y_unit: Array, coef: Array) -> Array:
    """`held_out_errors`, at the cost of the stored entries."""
    block, (high, low) = block_of(test), scaling.column_means
    terms = CentredTable.of(block, test.model.intercept)
    terms = terms._replace(mean=(high - terms.shift) + low)
    y = (block.y * y_unit - scaling.y_mean.high * (y_unit / scaling.units.y)) * terms.roots
    y = y - scaling.y_mean.low * (y_unit / scaling.units.y) * terms.roots
    return by_runs(lambda run: squares_of(misfits(terms, run, y)), y.shape[-1], coef)
