"""The lasso's path on all the rows and in each fold. Small problems are solved as one batch."""

from .._active_set import path
from .._active_set.columns import repeated
from .._active_set.normalised import Normalised
from .._active_set.path import Settings
from .._active_set.search import Outcome
from .._backends import Array, backend_of, map_arrays
from .._design.design import Design
from .._design.scaling import Scaling
from .._design.scatter import Scatter
from .._inputs.folds import Folds
from .scores import FoldErrors, cross_validate, held_out_errors


def solve(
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

    def squares_of(test: Design, scaling: Scaling, coef: Array) -> Array:
        return held_out_errors(test, scaling, y_unit, coef * y_unit[:, None, ...])

    def beside(of_all: Array, of_folds: Array) -> Array:
        return xp.concat([of_all[:, None, ...], of_folds], axis=1)

    def alone(train: Design, sums: Scatter, test: Design) -> tuple[Array, Outcome]:
        problem, scaling = Normalised.of(train, sums, whole.bounds)
        outcome = path.solve(problem, alphas, settings)
        return squares_of(test, scaling, outcome.coef), outcome._replace(coef=None)

    def for_later(train: Design, sums: Scatter, _: Design) -> tuple[None, tuple]:
        return None, Normalised.of(train, sums, whole.bounds)

    def scored(fold: tuple[Array, Scaling, Array]) -> Array:
        return squares_of(folds.split(design, fold[0])[1], *fold[1:])

    targets = y_unit.shape[-1]
    if design.is_wide or batch * count * targets > path.lanes_for(design.columns, alphas):
        errors, in_folds = cross_validate(design, sums, folds, y_unit, alone)
        outcome = path.solve(whole, alphas, settings)
        return errors, Outcome(outcome.coef, *map_arrays(beside, outcome[1:], in_folds[1:]))

    errors, (problems, scalings) = cross_validate(design, sums, folds, y_unit, for_later)
    problems = map_arrays(lambda *a: xp.reshape(beside(*a), (-1, *a[0].shape[1:])), whole, problems)
    outcome = path.solve(problems, repeated(alphas, count), settings)
    outcome = map_arrays(lambda a: xp.reshape(a, (batch, count, *a.shape[1:])), outcome)
    numbers = xp.astype(ops.arange(folds.total, alphas), xp.int32)
    by_fold = map_arrays(lambda a: xp.moveaxis(a, 1, 0), (scalings, outcome.coef[:, 1:, ...]))
    squares = xp.moveaxis(ops.map(scored, (numbers, *by_fold)), 0, 1)
    return errors._replace(squares=squares), outcome._replace(coef=outcome.coef[:, 0, ...])
