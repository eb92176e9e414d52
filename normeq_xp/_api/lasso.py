"""`lasso` and `lasso_cv`: from the caller's arguments to their results."""

from math import inf
from typing import Any

from .._active_set import derivative, precise
from .._active_set.lasso import solve
from .._active_set.path import Settings
from .._active_set.search import Outcome
from .._backends import Array, backend_of
from .._design.design import Design
from .._design.plane import parameters_of
from .._design.scaling import Scaling
from .._inputs.folds import Folds, check_folds
from .._inputs.options import real_number, whole_number
from .._inputs.problem import Problem, check_problem
from .._inputs.settings import as_grid, check_grid, check_held
from .._numerics.dense import epsilon, everywhere, largest
from .._selection.lasso_grid import DEFAULT_ALPHAS, score
from .outcome import linear_fields, report_iterative
from .results import IterativeFit, as_float
from .selection import Selection, raise_if_unscored

#: The default `tol`, for results of each width in bits.
TOLERANCE = {32: 1e-4, 64: 1e-9}

#: The default `max_iter` is this many steps for each column that can be active, and as many more.
STEPS_PER_COLUMN = 50


def lasso(
    X: Any,
    y: Any,
    alpha: Any,
    *,
    l1_ratio: float = 1.0,
    penalty: Any = None,
    bounds: Any = None,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
    max_iter: int | None = None,
    tol: float | None = None,
) -> IterativeFit:
    """The lasso or elastic net, solved to the end: zeros are exact, and so are the rest.

    Minimises scikit-learn's objective for each target, with `r` the residuals:

        sum(weights * r**2) / (2 * sum(weights))
        + alpha * l1_ratio * sum(abs(coef)) + alpha * (1 - l1_ratio) / 2 * sum(coef**2)

    The shapes, and the arguments not listed, are those of `ridge`.

    Args:
        l1_ratio: from 0, which is ridge, to 1, which is the lasso.
        penalty: `(p,)`, a factor for each term's part in both sums, or factors by name. 0 leaves
            a term free.
        max_iter: the most steps to take. The default grows with the size of the problem.
        tol: the largest `optimality` that is `ok`; by default 1e-9, or 1e-4 in float32. That is
            the worst breach of an optimality condition, relative to the norms of its centred
            column and target. A loose `tol` does not stop the search early, and 0 never warns.

    Warns:
        ConvergenceWarning: if the search does not end, or misses `tol`. `ok` is then false.

    >>> nq.lasso([[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5], alpha=1.0).coef
    array([2., 0.])
    """
    model: dict[str, Any] = {"intercept": intercept, "degree": degree, "standardize": standardize}
    problem = check_problem(
        X, y, weights=weights, alpha=alpha, penalty=penalty, bounds=bounds, **model
    )
    settings = checked_settings(problem, l1_ratio, max_iter, tol)
    fit, _ = backend_of(problem.X).call(_solve, problem, settings, False)
    return _fit(problem, settings, *fit)


def lasso_cv(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    cv: Any = 5,
    seed: int | None = None,
    l1_ratio: float = 1.0,
    penalty: Any = None,
    bounds: Any = None,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
    max_iter: int | None = None,
    tol: float | None = None,
) -> Selection:
    """Choose the alpha of `lasso` by cross-validation, one for all targets.

    `cv` and `seed` are those of `ridge_cv`, but for None, and the rest those of `lasso`. `fit.ok`
    and `fit.optimality` answer for every alpha in every fold.

    Args:
        alphas: `(n_alphas,)`. None is 100 values, from the least that brings every penalised
            coefficient to zero, or as near as its bounds allow, down to where the penalty holds
            back no column, whatever its units.

    >>> boston = nq.load_boston()
    >>> selection = nq.lasso_cv(boston.X, boston.y, [1, 0.1, 0.01], standardize=True)
    >>> float(selection.alpha), (selection.path != 0).sum(axis=1)
    (0.1, array([ 4, 11, 12]))
    """
    model = {"intercept": intercept, "degree": degree, "standardize": standardize}
    model |= {"penalty": penalty, "bounds": bounds}
    problem, alphas = check_grid(X, y, alphas, DEFAULT_ALPHAS, weights=weights, **model)
    settings = checked_settings(problem, l1_ratio, max_iter, tol)
    if alphas is None and settings.l1_ratio == 0:
        raise ValueError("With l1_ratio=0 no alpha zeroes the fit. Give alphas, or use ridge_cv.")
    if cv is None:
        raise ValueError("The lasso has no shortcut to leave-one-out. Give cv a number of folds.")
    folds = check_folds(cv, seed, problem, X, y)
    check_held(problem, alphas, DEFAULT_ALPHAS, folds.total)
    fields, fit = backend_of(problem.X).call(_select, problem, alphas, folds, settings)
    raise_if_unscored(problem, fields["alpha"])
    return Selection(**fields, fit=_fit(problem, settings, *fit))


def lasso_and_gaps(problem: Problem, l1_ratio: float) -> tuple[IterativeFit, Array]:
    """The fit of one table, which never warns, and the duality gap of each target."""
    settings = checked_settings(problem, l1_ratio, None, 0)
    fit, gaps = backend_of(problem.X).call(_solve, problem, settings, True)
    return _fit(problem, settings, *fit), gaps


def checked_settings(problem: Problem, l1_ratio: Any, max_iter: Any, tol: Any) -> Settings:
    if problem.penalty is not None and problem.penalty.ndim > 1:
        raise ValueError(
            "The lasso takes no penalty matrix. Give a factor for each term, or use ridge."
        )
    if max_iter is None:
        max_iter = STEPS_PER_COLUMN * (min(problem.columns, problem.layout.rows) + STEPS_PER_COLUMN)
    tol = TOLERANCE[problem.result_bits] if tol is None else tol
    return Settings(
        real_number("l1_ratio", l1_ratio, 1),
        whole_number("max_iter", max_iter, 1),
        real_number("tol", tol, inf),
    )


def _solve(
    problem: Problem, settings: Settings, with_gaps: bool
) -> tuple[tuple[dict[str, Array], Array], Array]:
    design, alpha = problem.design(), problem.stacked_alpha()
    arguments = design, alpha, problem.box(), settings, with_gaps
    outcome, scaling, gaps = backend_of(alpha).solve_batch(solve, *arguments)
    doubted = precise.is_doubted(outcome)
    fields, answered = _fit_fields(problem, design, alpha, settings, outcome, scaling, doubted)
    if with_gaps:  # those of floats say nothing of an answer that was found again in decimals
        xp = backend_of(alpha).xp
        is_exact = doubted & (fields["optimality"] <= epsilon(alpha))
        gaps = problem.layout.rounded(xp.where(is_exact, 0.0, gaps)[0, 0, :])
    return (fields, answered), gaps


def _select(
    problem: Problem, alphas: Array | None, folds: Folds, settings: Settings
) -> tuple[dict[str, Array], tuple[dict[str, Array], Array]]:
    design, layout, given = problem.design(), problem.layout, as_grid(alphas, problem)
    ops, folds = backend_of(design.X), folds.for_batch(design.X.shape[0])
    arguments = design, given, problem.box(), folds, settings, layout
    scores, outcome, rescored, scaling = ops.solve_batch(score, *arguments)
    alpha = scores._replace(alphas=scores.alphas if given is None else given).best_alpha(False)
    fields = scores.fields(layout, per_target=False)
    fields = ops.without_derivatives(fields, (problem, alphas), "A score or path of lasso_cv")
    return fields, _fit_fields(problem, design, alpha, settings, outcome, scaling, rescored)


def _fit_fields(
    problem: Problem,
    design: Design,
    alpha: Array,
    settings: Settings,
    outcome: Outcome,
    scaling: Scaling,
    doubted: Array,
) -> tuple[dict[str, Array], Array]:
    """The arrays of the fit, and whether there is an answer at all."""
    ops, layout, plane = backend_of(alpha), problem.layout, scaling.plane(outcome.coef)
    xp = ops.xp
    if ops.differentiates:
        plane = derivative.of_lasso(design, plane, scaling, alpha, settings.l1_ratio, problem.box())
    found, again = parameters_of(design, plane, scaling.columns), (alpha, problem.box(), settings)
    found, outcome = precise.improved(found, outcome, doubted, design, *again)
    fields, representable = linear_fields(found, problem)
    optimality = xp.where(representable, largest(outcome.optimality), xp.nan)
    optimality = ops.without_derivatives(optimality, plane.coef, "A fit's optimality")
    fields |= {
        "ok": layout.per_problem(everywhere(outcome.finished) & (optimality <= settings.tol)),
        "n_iter": layout.per_problem(xp.astype(largest(outcome.steps), xp.int32)),
        "optimality": layout.per_problem(layout.rounded(optimality)),
    }
    return fields, ~xp.isnan(optimality)


def _fit(
    problem: Problem, settings: Settings, fields: dict[str, Array], answered: Array
) -> IterativeFit:
    fit = IterativeFit(**fields, **problem.labels())

    def why() -> str:
        remedy = "max_iter or alpha" if fit.n_iter >= settings.max_iter else "tol or alpha"
        return (
            f"The lasso did not converge: after {int(fit.n_iter):,} steps, optimality is "
            f"{as_float(fit.optimality):.1e}. Raise {remedy}, or drop nearly dependent columns."
            + (" If a column lies far from zero, centre it." if fit.degree > 1 else "")
        )

    report_iterative(problem, fit.ok, answered, settings.tol, why)
    return fit
