"""`summary`: from the caller's arguments to a `Summary`."""

from typing import Any

from .._backends import Array, backend_of, map_arrays
from .._design.plane import Local
from .._inputs.frames import Names, index_of
from .._inputs.options import check_choice
from .._inputs.problem import Problem, check_problem
from .._stats.covariance import COVARIANCES
from .._stats.inference import infer
from .regression import fit_problem
from .summary_result import Summary

#: A summary holds and factors `p × p` matrices. Past this width that takes minutes, which is
#: never worth it for a table that has more columns than rows.
MOST_WIDE_COLUMNS = 2000


def summary(
    X: Any,
    y: Any,
    *,
    cov: str = "classical",
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
) -> Summary:
    """Fit by `ols`, and add standard errors, tests and diagnostics. Print the result for a table.

    Args:
        X: `(..., m, p)`, or `(m,)` for one column. Leading dimensions are separate problems.
        y: `(..., m)`, or `(..., m, k)` for `k` targets, each with its own table.
        cov: `"classical"` assumes that the errors have equal variance, and `"HC0"` to `"HC3"`
            do not. `"HC3"` is the safest of those in small samples.
        weights: `(..., m)` precisions, as in R's `lm`: a row's variance is `σ² / weight`. A row
            of weight 0 is not an observation.
        intercept: whether to fit one.
        degree: fit all products of the columns up to this degree.

    >>> import normeq_xp as nq
    >>> table = nq.summary([0, 1, 2, 3, 4], [1, 3, 4, 8, 9])
    >>> table.params, table.stderr.round(3), table.pvalues.round(3)
    (array([0.8, 2.1]), array([0.616, 0.252]), array([0.285, 0.004]))
    """
    check_choice("cov", cov, COVARIANCES)
    problem = check_problem(X, y, weights=weights, intercept=intercept, degree=degree)
    rows, columns = problem.layout.rows, problem.columns
    if columns > max(rows, MOST_WIDE_COLUMNS):
        raise ValueError(
            f"X gives {columns:,} columns but has only {rows:,} rows, which cannot identify so "
            "many coefficients. Use fewer columns, or fit with ridge_cv or lasso_cv."
        )
    problem.check_in_memory("summary")
    fit = fit_problem(problem)
    fields = backend_of(problem.X).call(
        _summarise, problem, fit._local, fit.coef, fit.intercept, cov
    )
    return Summary(
        fit=fit,
        cov=cov,
        target_names=problem.layout.target_names,
        has_intercept=bool(intercept),
        has_weights=weights is not None,
        row_names=_row_names(X, y, weights),
        **fields,
    )


def _row_names(*values: Any) -> Names | None:
    """The first pandas index, which the others match, unless it only counts the rows."""
    index = next((index for index in map(index_of, values) if index is not None), None)
    if index is None or (index.dtype.kind in "iu" and list(index) == list(range(len(index)))):
        return None
    return tuple(map(str, index if index.nlevels > 1 else index.astype(str)))


def _summarise(
    problem: Problem, local: Local, coef: Array, intercept: Array, kind: str
) -> dict[str, Any]:
    (design, *near), ops, layout = problem.about(local), backend_of(coef), problem.layout
    xp, unstacked, shape = ops.xp, layout.unstacked, (design.y.shape[0], -1, design.y.shape[-1])
    params = xp.concat([xp.reshape(a, shape) for a in (intercept, coef)], axis=1)
    found = ops.solve_batch(infer, design, *near, xp.astype(params, design.model.dtype), kind)
    found = ops.without_derivatives(found, design, "summary", whole=True)
    if base := problem.y_base:
        fitted = found.columns.fitted + base.low + base.high
        found = found._replace(columns=found.columns._replace(fitted=fitted))

    counts = map_arrays(lambda a: layout.per_problem(xp.astype(a, xp.int32)), found.counts)
    return {
        **counts._asdict(),
        **map_arrays(layout.per_target, found.per_target)._asdict(),
        **map_arrays(layout.coefficients, found.columns)._asdict(),
        "is_exact": xp.reshape(found.is_exact, layout.batch + layout.targets),
        "leverage": layout.rounded(unstacked(found.leverage[..., 0])),
        "vif": layout.rounded(unstacked(found.vif[..., 0])),
        "correlation": layout.rounded(unstacked(found.correlation)),
        "_covariance": map_arrays(unstacked, found.covariance),
    }
