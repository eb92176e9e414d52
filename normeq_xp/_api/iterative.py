"""`gradient_descent` and `conjugate_gradient`: from the caller's arguments to an `IterativeFit`."""

from math import prod
from numbers import Real
from typing import Any

from .._backends import Array, backend_of, namespace
from .._direct.solution import WORST_OK_ERROR
from .._inputs.arrays import as_arrays
from .._inputs.frames import by_target, column_names
from .._inputs.options import check_expansion_fits, whole_number
from .._inputs.problem import Problem, check_problem
from .._inputs.settings import check_setting
from .._inputs.sparse import check_unexpanded
from .._iterative import expansion
from .._iterative.run import Settings
from .outcome import linear_fields, report_iterative
from .results import IterativeFit, as_float

#: Enough for gradient descent up to `cond` 30, and for conjugate gradients up to 1,000 at least.
MAX_ITER = 10_000

#: Steps are counted in 32 bits, and no run reaches this many.
MOST_STEPS = 2**31 - 1

#: The expanded design and its centred copy are both in memory for a moment.
DESIGNS_HELD = 2


def gradient_descent(
    X: Any,
    y: Any,
    *,
    alpha: Any = 0.0,
    penalty: Any = None,
    learning_rate: Any = None,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
) -> IterativeFit:
    """Minimise what `ridge` does, by gradient descent. Shapes and other arguments are the same.

    Derivatives are those of the exact minimiser, not of the steps taken.

    Args:
        learning_rate: by default the columns are centred and scaled, and each step goes to the
            lowest point along the gradient, which cannot diverge. A number, or one for each
            problem `(...)`, takes the textbook step instead: that multiple of the gradient of the
            objective over `sum(weights)`, from zero, in the caller's units, intercept included.
        max_iter: the most steps to take.
        tol: stop once `optimality`, the gradient's norm relative to the first, is this small.
            By default it is chosen from the conditioning, so that `ok` vouches for the
            coefficients as it does in `ridge`. 0 takes exactly `max_iter` steps, and never warns.

    Warns:
        ConvergenceWarning: if the iteration diverges or stops short. `ok` is then false.

    >>> fit = nq.gradient_descent([0, 100, 200, 300], [4, 54, 104, 154])
    >>> fit.coef.round(9), float(fit.intercept.round(9)), bool(fit.ok)
    (array([0.5]), 4.0, True)
    """
    if isinstance(learning_rate, Real) and learning_rate == 0:
        raise ValueError(
            "learning_rate is 0, so no step would move. Leave it out to have it chosen."
        )
    # The data join the library of alpha, so a traced rate can meet NumPy data by way of it.
    alpha = by_target(alpha, column_names(y), "alpha")
    alpha = as_arrays(alpha=alpha, learning_rate=learning_rate)[0]
    model: dict[str, Any] = {"intercept": intercept, "degree": degree, "standardize": standardize}
    problem = check_problem(X, y, weights=weights, alpha=alpha, penalty=penalty, **model)
    return _fit(problem, max_iter, tol, conjugate=False, rate=learning_rate)


def conjugate_gradient(
    X: Any,
    y: Any,
    *,
    alpha: Any = 0.0,
    penalty: Any = None,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
) -> IterativeFit:
    """Minimise what `ridge` does, by conjugate gradients. See `gradient_descent` for the rest.

    A step costs as much as one of gradient descent, and about the square root as many are needed.

    >>> fit = nq.conjugate_gradient([[0, 1], [1, 0], [2, 2], [3, 1]], [2, 3, 7, 8])
    >>> fit.coef.round(9), int(fit.n_iter)
    (array([2., 1.]), 2)
    """
    model: dict[str, Any] = {"intercept": intercept, "degree": degree, "standardize": standardize}
    problem = check_problem(X, y, weights=weights, alpha=alpha, penalty=penalty, **model)
    return _fit(problem, max_iter, tol, conjugate=True)


def _fit(
    problem: Problem, max_iter: int, tol: Any, *, conjugate: bool, rate: Any = None
) -> IterativeFit:
    problem.check_in_memory("An iterative solver")
    check_unexpanded(problem.X, problem.model.degree, "in an iterative solver")
    ops, layout = backend_of(problem.X), problem.layout
    rows_held = DESIGNS_HELD * prod(layout.batch) * layout.rows
    check_expansion_fits(problem.model.degree, problem.columns, rows_held)
    max_iter = min(whole_number("max_iter", max_iter, 1), MOST_STEPS)
    with ops.scope(problem.X):
        steps = ops.asarray(max_iter, problem.X, ops.xp.int32)
        settings = Settings(
            conjugate,
            ops.xp.broadcast_to(steps, (prod(layout.batch), 1, 1)),
            check_setting(problem, "tol", tol),
            check_setting(problem, "learning_rate", rate),
        )
    fields, sound, diverged = ops.call(_solve, problem, settings)
    fit = IterativeFit(**fields, **problem.labels())
    report_iterative(problem, fit.ok, sound, settings.tol, lambda: _why(fit, settings, diverged))
    return fit


def _solve(problem: Problem, settings: Settings) -> tuple[dict[str, Array], Array, Array]:
    """The arrays of the fit; whether the data are sound; and whether the iteration diverged."""
    layout = problem.layout
    parameters, outcome = expansion.solve(problem.design(), problem.stacked_alpha(), settings)
    fields, finite = linear_fields(parameters, problem)
    if settings.tol is None:
        converged = outcome.error <= WORST_OK_ERROR[problem.result_bits]
    else:
        converged = outcome.optimality <= settings.tol
    optimality = backend_of(finite).without_derivatives(outcome.optimality, problem, "optimality")
    fields |= {
        "ok": layout.per_problem(converged & finite),
        "n_iter": layout.per_problem(outcome.n_iter),
        "optimality": layout.per_problem(layout.rounded(optimality)),
    }
    return fields, outcome.valid & (finite | outcome.diverged), outcome.diverged


def _why(fit: IterativeFit, settings: Settings, diverged: Array) -> str:
    if namespace(diverged).any(diverged):
        return (
            f"Gradient descent diverged at step {int(fit.n_iter)}, so the coefficients are NaN. "
            "Lower learning_rate, or leave it out to have a safe step chosen."
        )
    if fit.n_iter == settings.max_iter[0, 0, 0]:
        rival = "ridge" if settings.conjugate else "conjugate_gradient or ridge"
        return (
            f"The iteration did not converge in {int(fit.n_iter):,} steps: optimality is "
            f"{as_float(fit.optimality):.1e}. Raise max_iter or alpha, or use {rival}."
        )
    cause = "the problem is too ill-conditioned" if settings.tol is None else "tol is too small"
    return (
        f"The iteration did not converge: rounding stopped it at an optimality of "
        f"{as_float(fit.optimality):.1e}, and {cause} for that to be enough. Use ols or ridge."
    )
