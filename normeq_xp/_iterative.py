"""`gradient_descent` and `conjugate_gradient`: from the caller's arguments to an `IterativeFit`."""

from math import prod
from numbers import Real
from typing import Any

from ._backends import Array, backend_of, namespace
from ._errors import ConvergenceWarning, warn
from ._inputs.arrays import as_arrays
from ._inputs.diagnose import raise_for_bad_values
from ._inputs.frames import Names, column_names
from ._inputs.options import broadcasts, check_expansion_fits, check_not_negative, whole_number
from ._inputs.problem import Problem, check_problem
from ._numerics.dense import everywhere
from ._regression import WORST_OK_ERROR
from ._results import IterativeFit
from ._rows.polynomial import column_count
from ._solvers import iterative
from ._solvers.iterative import Settings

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
    learning_rate: Any = None,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
) -> IterativeFit:
    """Minimise what `ridge` does, by gradient descent. Shapes and other arguments are the same.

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
    alpha = as_arrays(alpha=alpha, learning_rate=learning_rate)[0]
    model: dict[str, Any] = {"intercept": intercept, "degree": degree, "standardize": standardize}
    problem = check_problem(X, y, weights=weights, alpha=alpha, **model)
    return _fit(problem, column_names(X), False, max_iter, tol, learning_rate)


def conjugate_gradient(
    X: Any,
    y: Any,
    *,
    alpha: Any = 0.0,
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
    problem = check_problem(X, y, weights=weights, alpha=alpha, **model)
    return _fit(problem, column_names(X), True, max_iter, tol, None)


def _fit(
    problem: Problem, names: Names | None, conjugate: bool, max_iter: int, tol: Any, rate: Any
) -> IterativeFit:
    problem.check_in_memory("An iterative solver")
    ops, layout, degree = backend_of(problem.X), problem.layout, problem.model.degree
    rows_held = DESIGNS_HELD * prod(layout.batch) * layout.rows
    check_expansion_fits(degree, column_count(layout.features, degree), rows_held)
    max_iter = min(whole_number("max_iter", max_iter, 1), MOST_STEPS)
    with ops.scope(problem.X):
        settings = Settings(
            conjugate,
            ops.asarray(max_iter, problem.X, ops.xp.int32),
            _checked_setting(problem, "tol", tol),
            _checked_setting(problem, "learning_rate", rate),
        )
    fields, failure = ops.call(_solve, problem, settings)
    fit = IterativeFit(**fields, feature_names=names, n_features=layout.features, degree=degree)
    if not ops.is_traced(fit.ok) and not ops.xp.all(fit.ok):
        _report_failure(problem, settings, fit, *failure)
    return fit


def _checked_setting(problem: Problem, name: str, value: Any) -> Array | None:
    """A number, or one for each problem, as `(batch, 1, 1)` in the working type."""
    if value is None:
        return None
    xp, batch = namespace(problem.X), problem.layout.batch
    (value,) = as_arrays(**{name: value})
    check_not_negative(name, value)
    if not broadcasts(value.shape, batch):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, but must be a number, or broadcast to one "
            f"for each problem: {batch}."
        )
    value = xp.astype(as_arrays(X=problem.X, **{name: value})[1], problem.model.dtype)
    return xp.reshape(xp.broadcast_to(value, batch), (prod(batch), 1, 1))


def _solve(problem: Problem, settings: Settings) -> tuple[dict[str, Array], tuple[Array, ...]]:
    xp, layout = namespace(problem.X), problem.layout
    outcome = iterative.solve(problem.table(), problem.penalties(), settings)
    coef, intercept = layout.rounded(outcome.coef), layout.rounded(outcome.intercept)
    finite = everywhere(xp.isfinite(coef)) & everywhere(xp.isfinite(intercept))
    if settings.tol is None:
        converged = outcome.error <= WORST_OK_ERROR[xp.finfo(layout.dtype).bits]
    else:
        converged = outcome.optimality <= settings.tol
    fields = {
        "coef": layout.coefficients(coef),
        "intercept": layout.per_target(intercept),
        "ok": layout.per_problem(converged & finite),
        "n_iter": layout.per_problem(outcome.n_iter),
        "optimality": layout.per_problem(layout.rounded(outcome.optimality)),
    }
    return fields, (outcome.valid & (finite | outcome.diverged), outcome.diverged)


def _report_failure(
    problem: Problem, settings: Settings, fit: IterativeFit, sound: Array, diverged: Array
) -> None:
    """Raise if a lone problem's data are at fault. Otherwise warn, unless `tol` is 0."""
    xp = namespace(sound)
    if not problem.layout.batch and not xp.all(sound):
        raise_for_bad_values(problem, fit.feature_names)
        raise ValueError("The coefficients, or powers of X, overflow. Rescale the data.")
    if settings.tol is not None and xp.all(sound & (settings.tol == 0)):
        return
    if problem.layout.batch:
        message = (
            f"{int(xp.sum(xp.astype(~fit.ok, xp.int32)))} of the problems in this batch failed: "
            "each has ok false, and NaN coefficients if it has no answer. Fit one alone to learn "
            "the cause."
        )
    elif xp.any(diverged):
        message = (
            f"Gradient descent diverged at step {int(fit.n_iter)}, so the coefficients are NaN. "
            "Lower learning_rate, or leave it out to have a safe step chosen."
        )
    elif fit.n_iter == settings.max_iter:
        rival = "ridge" if settings.conjugate else "conjugate_gradient or ridge"
        message = (
            f"The iteration did not converge in {int(fit.n_iter):,} steps: optimality is "
            f"{float(fit.optimality):.1e}. Raise max_iter or alpha, or use {rival}."
        )
    else:
        cause = "the problem is too ill-conditioned" if settings.tol is None else "tol is too small"
        message = (
            f"The iteration did not converge: rounding stopped it at an optimality of "
            f"{float(fit.optimality):.1e}, and {cause} for that to be enough. Use ols or ridge."
        )
    warn(message, ConvergenceWarning)
