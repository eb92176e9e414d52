"""`ridge_cv`: from the caller's arguments to a `Selection`."""

from dataclasses import replace
from typing import Any

from .._backends import Array, backend_of
from .._design.design import Design
from .._design.scaling import centred_rows
from .._design.scatter import Scatter
from .._direct.factor import GRAM_NOISE
from .._errors import AccuracyWarning, warn
from .._inputs.arrays import known_to_fail
from .._inputs.folds import Folds, check_folds
from .._inputs.options import flag
from .._inputs.problem import Layout, Problem
from .._inputs.settings import as_grid, check_grid, check_held
from .._numerics.dense import epsilon, finite, largest, or_one, smallest
from .._selection import leave_one_out
from .._selection.ridge_path import (
    Anchor,
    Training,
    along_grid,
    can_be_scored,
    errors_on,
    product_noise,
)
from .._selection.scores import all_sums, cross_validate
from .regression import fit_problem
from .selection import Scores, Selection, deviations_of, log_grid, raise_if_unscored

#: The size of the default grid: about five values a decade for a well-conditioned table.
DEFAULT_ALPHAS = 50

#: The default grid starts at this share of the least eigenvalue, where ridge is least squares.
LEAST_SHRINKAGE = 1e-5

#: It ends at this multiple of the largest, where the fit is the mean.
MOST_SHRINKAGE = 1e3


def ridge_cv(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    cv: Any = None,
    seed: int | None = None,
    per_target: bool = False,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
) -> Selection:
    """Choose the alpha of `ridge` by cross-validation, for the cost of a few fits.

    The arguments not listed are those of `ridge`. Derivatives pass through `fit` at the chosen
    alpha, and not through the scores or the path.

    Args:
        alphas: `(n_alphas,)`, each zero or more. None spans the spectrum of the data.
        cv: None is leave-one-out: exact, or with `standardize` within 5% of refitting. Otherwise a
            number of contiguous folds, a label for each row, a scikit-learn splitter, or pairs of
            training and test row numbers. A fold takes its means and scales from its training rows.
        seed: shuffle the rows before cutting them into `cv` folds.
        per_target: choose an alpha for each target, in place of one for all.

    Warns:
        AccuracyWarning: if, with `degree`, columns lie so far from zero that their raw powers
            cannot score the smallest alphas. `fit.ok` is then false.

    >>> boston = nq.load_boston()
    >>> selection = nq.ridge_cv(boston.X, boston.y, [0, 3, 100], standardize=True)
    >>> float(selection.alpha), selection.mse.round(2)
    (3.0, array([23.73, 23.71, 24.99]))
    """
    per_target = flag("per_target", per_target)
    options = {"intercept": intercept, "degree": degree, "standardize": standardize}
    problem, alphas = check_grid(X, y, alphas, DEFAULT_ALPHAS, weights=weights, **options)
    if cv is None and seed is None:
        if problem.layout.rows < 2:
            raise ValueError("Leave-one-out needs at least two rows, and X has one.")
        folds = None
    else:
        folds = check_folds(cv, seed, problem, X, y)
        check_held(problem, alphas, DEFAULT_ALPHAS, folds.total)
    alpha, fields, scored = backend_of(problem.X).call(_select, problem, alphas, folds, per_target)
    raise_if_unscored(problem, alpha)
    fit = fit_problem(problem._replace(alpha=alpha))
    if scored is not None:
        fit = replace(fit, ok=fit.ok & scored)
        if known_to_fail(scored):
            warn(
                "The scores of the smallest alphas may be wrong, because the powers of a column "
                "far from zero differ by little more than rounding. Centre the columns, or raise "
                "those alphas.",
                AccuracyWarning,
            )
    return Selection(**fields, fit=fit)


def _select(
    problem: Problem, alphas: Array | None, folds: Folds | None, per_target: bool
) -> tuple[Array, dict[str, Array], Array | None]:
    """The best alpha, unrounded; the arrays of the `Selection`; and whether the scores hold."""
    design, layout = problem.design(), problem.layout
    folds = folds and folds.for_batch(design.X.shape[0])
    scores, scored = backend_of(design.X).solve_batch(
        _score, design, as_grid(alphas, problem), folds, layout
    )
    alpha, fields = scores.best_alpha(per_target), scores.fields(layout, per_target)
    ops = backend_of(alpha)
    fields = ops.without_derivatives(fields, (problem, alphas), "ridge_cv, but for its fit,")
    alpha = ops.without_derivatives(alpha, alphas, "The choice of alpha")
    scored = None if scored is None else layout.per_problem(scored)
    return ops.xp.reshape(alpha, fields["alpha"].shape), fields, scored


def _score(
    design: Design, alphas: Array | None, folds: Folds | None, layout: Layout
) -> tuple[Scores, Array | None]:
    sums = all_sums(design)
    alphas = _default_grid(design, sums, layout.dtype) if alphas is None else alphas
    training, p, k = Training.of(design, sums, alphas), design.columns, design.y.shape[-1]
    scaling, y_unit = training.scaling, training.scaling.units.y
    is_expanded = design.model.degree > 1

    def evaluate(anchor: Anchor, alphas: Array) -> tuple[Array, ...]:
        found = [anchor.path(alphas)]
        if folds is None:
            found.append(leave_one_out.errors(training, anchor, alphas))
        if is_expanded:
            found.append(product_noise(training, anchor, alphas))
        return tuple(found)

    def errors_of(train: Design, sums: Scatter, test: Design) -> tuple[Array, None]:
        return errors_on(test, Training.of(train, sums, alphas), alphas, y_unit), None

    shapes = [(p, k), *[(k,)] * (folds is None), *[(1,)] * is_expanded]
    path, *others = along_grid(training, alphas, evaluate, shapes)
    scored = can_be_scored(design, others.pop()) if is_expanded else None
    if folds is None:
        errors, mse = None, others.pop() * scaling.units.row * scaling.units.row / scaling.weight
    else:
        errors, _ = cross_validate(design, sums, folds, y_unit, errors_of)
        mse = errors.mse
    return Scores(alphas, mse, errors, y_unit, path, deviations_of(scaling)), scored


def _default_grid(design: Design, sums: Scatter, dtype: Any) -> Array:
    """From well under the least eigenvalue that the penalty meets to well over the largest."""
    ops = backend_of(sums.squares)
    xp = ops.xp
    _, (scaling, matrix, _) = Training.of(design, sums, xp.ones_like(sums.mean.weight))
    unit = scaling.metric_unit
    if design.is_wide:
        matrix = ops.gram((centred_rows(design, scaling).terms / scaling.metric.mT).mT)
    else:
        matrix = matrix / unit / unit.mT
    values = xp.linalg.eigvalsh(finite(matrix))[..., None]
    top = or_one(largest(values))
    resolved = values > GRAM_NOISE * matrix.shape[-1] * epsilon(top) * top
    least = smallest(xp.where(resolved, values, top))
    if not design.is_wide:  # a small column's eigenvalue is lost in the rounding of large ones
        squares = xp.where(scaling.varies, (scaling.spread / unit) ** 2, least)
        least = xp.minimum(smallest(squares), least)
    return log_grid(LEAST_SHRINKAGE * least, MOST_SHRINKAGE * top, DEFAULT_ALPHAS, dtype)
