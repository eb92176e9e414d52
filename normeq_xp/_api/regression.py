"""`ols` and `ridge`: from the caller's arguments to a `Fit`."""

from typing import Any

from .._active_set import bounded
from .._backends import Array, backend_of
from .._backends.tree import arrays_in
from .._design.sparse import is_too_large
from .._direct import ladder, per_target
from .._direct.methods import EASY, METHODS
from .._inputs.arrays import known_to_fail
from .._inputs.options import check_choice
from .._inputs.penalty import for_named_method
from .._inputs.problem import NO_PENALTY, Problem, check_problem
from .._inputs.sparse import check_side
from .._iterative import sparse
from .outcome import fit_fields, reported_fit
from .results import Fit


def ols(
    X: Any,
    y: Any,
    *,
    method: str = "auto",
    bounds: Any = None,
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
        bounds: `(lower, upper)` on the coefficients, each a number, `(p,)`, or values by name. They
            may be infinite or equal. `rank` and `cond` are then those of the free columns.
        weights: `(..., m)`. A row of weight 0 is absent.
        intercept: whether to fit one.
        degree: fit all products of the columns up to this degree, formed block by block.

    Raises:
        SingularError: if a named method other than `"svd"` meets dependent columns.

    >>> fit = nq.ols([0, 1, 2, 3], [1, 3, 5, 7])
    >>> fit.coef, float(fit.intercept)
    (array([2.]), 1.0)
    """
    return ridge(
        X,
        y,
        NO_PENALTY,
        method=method,
        bounds=bounds,
        weights=weights,
        intercept=intercept,
        degree=degree,
    )


def ridge(
    X: Any,
    y: Any,
    alpha: Any,
    *,
    penalty: Any = None,
    method: str = "auto",
    bounds: Any = None,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
) -> Fit:
    """Ridge regression: minimise the sum that `ols` does, plus `alpha * |coef|**2`.

    The intercept is not penalised. The other arguments are those of `ols`.

    Args:
        alpha: a number, or one for each problem `(...)` or target `(..., k)`.
        penalty: factors `(p,)` for `alpha * sum(penalty * coef**2)`, where 0 leaves a term free;
            a mapping of term names to factors, with 1 for the rest; or a symmetric positive
            semidefinite `(p, p)` for `alpha * coef @ penalty @ coef`. A batch shares it.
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
        penalty=penalty,
        bounds=bounds,
        intercept=intercept,
        degree=degree,
        standardize=standardize,
    )
    if problem.penalty is not None and method not in ("auto", "svd"):
        problem = problem._replace(penalty=for_named_method(problem.penalty, problem.layout.rows))
    return reported_fit(problem, solved_fields(problem, method), method)


def solved_fields(problem: Problem, method: str = "auto") -> dict[str, Array]:
    ops = backend_of(problem.X)
    if method != "auto":
        check_side(problem.X, f"method={method!r}", 'Use method="auto".', may_be_wide=True)
    if problem.bounds is not None:
        _check_bounded(problem, method)
        return ops.call(_solve_bounded, problem)
    # An eager call can read the certificate, and so need not compile the rungs that it never runs.
    if ops.compiles and method == "auto" and not any(map(ops.is_traced, arrays_in(problem))):
        fields = ops.call(_solve, problem, EASY)
        if not (ops.is_traced(fields["ok"]) or known_to_fail(fields["ok"])):
            return fields
    return ops.call(_solve, problem, method)


def _solve(problem: Problem, method: str) -> dict[str, Array]:
    design, alpha = problem.design(), problem.stacked_alpha()
    if method == "auto" and is_too_large(design):
        return fit_fields(sparse.solve(design, alpha), problem)
    return fit_fields(per_target.solve(design, alpha, method), problem)


def resumed_fields(problem: Problem, made: Any) -> dict[str, Array]:
    """`solved_fields`, from the products of `shared_with_fit`. It is run by `Backend.call`."""
    design = problem.design()
    solution = backend_of(design.X).solve_batch(
        ladder.resume, design, problem.stacked_alpha(), made
    )
    return fit_fields(solution.answer(design), problem)


def _solve_bounded(problem: Problem) -> dict[str, Array]:
    box: Any = problem.box()
    return fit_fields(bounded.solve(problem.design(), problem.stacked_alpha(), box), problem)


def _check_bounded(problem: Problem, method: str) -> None:
    if method != "auto":
        raise ValueError(f'bounds do not combine with method={method!r}. Use method="auto".')
    if problem.model.degree > 1:
        raise ValueError(
            "In ols and ridge, bounds do not combine with degree. Pass polynomial_features(X, "
            "degree) in place of X."
        )
