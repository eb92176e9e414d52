"""`ols` and `ridge`: from the caller's arguments to a `Fit`."""

from typing import Any

from ._backends import Array, backend_of
from ._errors import AccuracyWarning, SingularError, warn
from ._inputs.diagnose import raise_for_bad_values
from ._inputs.frames import Names, column_names
from ._inputs.options import check_choice
from ._inputs.problem import Layout, Problem, check_problem
from ._numerics.dense import everywhere
from ._results import Fit
from ._solvers import per_target
from ._solvers.methods import METHODS
from ._solvers.solution import Answer

#: A fit is `ok` up to this estimated error: a third or so of the digits of each type.
WORST_OK_ERROR = {32: 1e-2, 64: 1e-6}


def ols(
    X: Any,
    y: Any,
    *,
    method: str = "auto",
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
) -> Fit:
    """Least squares: minimise `sum(weights * (y - X @ coef - intercept)**2)`.

    If several `coef` do that, the one of least norm is returned.

    Args:
        X: `(..., m, p)`, or `(m,)` for one column. Leading dimensions are separate problems.
        y: `(..., m)`, or `(..., m, k)` for `k` targets.
        method: `"auto"` refines a Cholesky solution, and moves to a stabler factorisation when it
            must. `"cholesky"`, `"lu"`, `"qr"` and `"svd"` do neither.
        weights: `(..., m)`. A row of weight 0 is absent.
        intercept: whether to fit one.
        degree: fit all products of the columns up to this degree, formed block by block.

    Raises:
        SingularError: if a named method other than `"svd"` meets dependent columns.

    >>> fit = nq.ols([0, 1, 2, 3], [1, 3, 5, 7])
    >>> fit.coef, float(fit.intercept)
    (array([2.]), 1.0)
    """
    return ridge(X, y, 0.0, method=method, weights=weights, intercept=intercept, degree=degree)


def ridge(
    X: Any,
    y: Any,
    alpha: Any,
    *,
    method: str = "auto",
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
) -> Fit:
    """Ridge regression: minimise the sum that `ols` does, plus `alpha * |coef|**2`.

    The intercept is not penalised. The other arguments are those of `ols`.

    Args:
        alpha: a number, or one for each problem `(...)` or target `(..., k)`.
        standardize: penalise the coefficients of columns scaled to unit variance. They are still
            returned in the caller's units.

    >>> nq.ridge([0, 1, 2, 3], [1, 3, 5, 7], alpha=5.0).coef
    array([1.])
    """
    check_choice("method", method, METHODS)
    problem = check_problem(
        X,
        y,
        weights=weights,
        alpha=alpha,
        intercept=intercept,
        degree=degree,
        standardize=standardize,
    )
    return fit_problem(problem, method, column_names(X))


def fit_problem(problem: Problem, method: str, feature_names: Names | None) -> Fit:
    """Solve a checked problem, and raise or warn if that fails."""
    fit = Fit(
        **backend_of(problem.X).call(_solve, problem, method),
        feature_names=feature_names,
        n_features=problem.layout.features,
        degree=problem.model.degree,
    )
    report_failure(problem, method, fit.ok, fit.error, feature_names)
    return fit


def _solve(problem: Problem, method: str) -> dict[str, Array]:
    return fit_fields(
        per_target.solve(problem.table(), problem.penalties(), method), problem.layout
    )


def fit_fields(answer: Answer, layout: Layout) -> dict[str, Array]:
    """The arrays of a `Fit`, in the caller's shapes and float type."""
    xp = backend_of(answer.coef).xp
    coef, intercept = layout.rounded(answer.coef), layout.rounded(answer.intercept)
    representable = everywhere(xp.isfinite(coef)) & everywhere(xp.isfinite(intercept))
    # An estimate is relative to the answer found, so it bounds nothing once it reaches 1.
    error = xp.where(answer.error < 1, answer.error, xp.inf)
    error = layout.rounded(xp.where(representable, error, xp.nan))
    return {
        "coef": layout.coefficients(coef),
        "intercept": layout.per_target(intercept),
        "ok": layout.per_problem(error <= WORST_OK_ERROR[xp.finfo(layout.dtype).bits]),
        "rank": layout.per_problem(xp.astype(answer.rank, xp.int32)),
        "cond": layout.per_problem(layout.rounded(answer.cond)),
        "error": layout.per_problem(error),
        "factorisation": layout.per_problem(xp.astype(answer.factorisation, xp.int32)),
    }


def report_failure(
    problem: Problem,
    method: str,
    ok: Array,
    error: Array,
    feature_names: Names | None,
    names: tuple[str, str] = ("X", "y"),
) -> None:
    """Outside tracing, raise if a lone problem has no answer, and warn of any other failure."""
    ops = backend_of(ok)
    xp = ops.xp
    if ops.is_traced(ok) or xp.all(ok):
        return
    if problem.layout.batch:
        failed = int(xp.sum(xp.astype(~ok, xp.int32)))
        warn(
            f"{failed} of the problems in this batch failed: each has ok false, and NaN "
            "coefficients if it has no answer. Fit one alone to learn the cause.",
            AccuracyWarning,
        )
    elif not xp.isnan(error):
        remedy = "Drop nearly dependent columns, or add a penalty."
        harm = f"a relative error of {float(error):.1g}" if error < 1 else "no correct digit"
        warn(
            f"The coefficients may have {harm}, because the problem is ill-conditioned. "
            + (remedy if method == "auto" else 'Use method="auto".'),
            AccuracyWarning,
        )
    else:
        raise_for_bad_values(problem, feature_names, names)
        if method in ("auto", "svd"):
            raise ValueError(
                f"The coefficients, or powers of {names[0]}, overflow. Rescale the data."
            )
        raise SingularError(
            f"The problem is singular to method={method!r}: it has dependent, or nearly "
            'dependent, columns or rows. Use method="auto", which gives the least-norm solution.'
        )
