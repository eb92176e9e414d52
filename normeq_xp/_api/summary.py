"""`summary`: from the caller's arguments to a `Summary`."""

from dataclasses import replace
from math import prod
from typing import Any

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._backends.sparse import is_sparse
from .._design.plane import Local
from .._design.scatter import Scatter
from .._inputs.arrays import as_arrays, known_to_fail
from .._inputs.frames import Names, check_aligned, index_of
from .._inputs.labels import Groups, Labels, check_labels
from .._inputs.options import MAX_ELEMENTS, check_choice, check_weights, flag, whole_number
from .._inputs.problem import Problem, check_problem
from .._inputs.sparse import check_side
from .._selection.lean import shared_with_fit
from .._stats.absorb import Absorbed, Grouping, Means, within
from .._stats.inference import infer
from .._stats.robust import COVARIANCES, Choice
from .outcome import reported_fit
from .prediction import given_shape
from .regression import resumed_fields, solved_fields
from .summary_result import Summary

#: A summary holds and factors `p × p` matrices. Past this width that takes minutes, which is
#: never worth it for a table that has more columns than rows.
MOST_WIDE_COLUMNS = 2000

FEW_CLUSTERS = "groups has only one cluster that counts, and clustered errors need two or more."


def summary(
    X: Any,
    y: Any,
    *,
    cov: str = "classical",
    groups: Any = None,
    lags: int | None = None,
    absorb: Any = None,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
) -> Summary:
    """Fit by `ols`, and add standard errors, tests and diagnostics. Print the result for a table.

    Args:
        X: `(..., m, p)`, or `(m,)` for one column. Leading dimensions are separate problems.
            With no columns, the model is the intercept alone.
        y: `(..., m)`, or `(..., m, k)` for `k` targets, each with its own table.
        cov: `"classical"` assumes that the errors have equal variance, and `"HC0"` to `"HC3"`
            do not. `"HC3"` is the safest of those in small samples. `"cluster"` also allows any
            correlation within `groups`, and `"HAC"` allows it between rows up to `lags` apart.
        groups: `(m,)` labels of the clusters.
        lags: by default `floor(4 * (n / 100) ** (2 / 9))` for `n` observations.
        absorb: `(m,)` labels. Each group gets an intercept of its own, with no dummies made.
        weights: `(..., m)` precisions, as in R's `lm`: a row's variance is `σ² / weight`. A row
            of weight 0 is not an observation.
        intercept: whether to fit one.
        degree: fit all products of the columns up to this degree.

    >>> import normeq_xp as nq
    >>> table = nq.summary([0, 1, 2, 3, 4], [1, 3, 4, 8, 9])
    >>> table.params, table.stderr.round(3), table.pvalues.round(3)
    (array([0.8, 2.1]), array([0.616, 0.252]), array([0.285, 0.004]))
    """
    row_names = _row_names(X, y, weights)
    intercept = flag("intercept", intercept) or absorb is not None
    has_no_terms = intercept and given_shape(X)[1:][-1:] == (0,)
    if has_no_terms or groups is not None or absorb is not None:
        check_aligned(X=X, y=y, weights=weights, groups=groups, absorb=absorb)
    if has_no_terms:
        if given_shape(X) == (0, 0):  # a Polars frame loses its rows with its last column
            X = host.xp.empty((*given_shape(y)[:1], 0))
        (X,), degree = as_arrays(X=X), 1
        X = namespace(X).sum(X, axis=-1, keepdims=True)  # zeros, which fit nothing
    problem = check_problem(X, y, weights=weights, intercept=intercept, degree=degree)
    problem.check_in_memory("summary")
    _check_size(problem, cov)
    choice = _checked_choice(problem, cov, groups, lags)
    labels = None if absorb is None else check_labels(absorb, "absorb", problem.layout.rows)
    problem, absorbed, means = _absorbing(problem, labels) if labels else (problem, None, None)

    ops, sums = backend_of(problem.X), _shared_sums(problem)
    solved = ops.call(resumed_fields, problem, sums) if sums else solved_fields(problem)
    fit = reported_fit(problem, solved)
    fields = ops.call(
        _summarise, problem, fit._local, fit.coef, fit.intercept, choice, absorbed, means, sums
    )
    if choice.clusters and not problem.layout.batch and known_to_fail(fields["n_clusters"] > 1):
        raise ValueError(FEW_CLUSTERS)
    table = Summary(
        fit=fit,
        cov=cov,
        target_names=problem.layout.target_names,
        has_intercept=problem.model.intercept,
        has_weights=weights is not None,
        row_names=row_names,
        _labels=Labels(labels.labels) if labels else None,
        **fields,
    )
    return _without_terms(table) if has_no_terms else table


def _shared_sums(problem: Problem) -> Any:
    """The `Scatter` of the rows, if one can serve both the fit and its table."""
    if backend_of(problem.X).compiles or problem.base or problem.layout.rows <= problem.columns:
        return None
    return shared_with_fit(problem.design(), None)


def _check_size(problem: Problem, cov: str) -> None:
    rows, columns = problem.layout.rows, problem.columns
    if columns > max(rows, MOST_WIDE_COLUMNS):
        raise ValueError(
            f"X gives {columns:,} columns but has only {rows:,} rows, which cannot identify so "
            "many coefficients. Use fewer columns, or fit with ridge_cv or lasso_cv."
        )
    check_side(problem.X, "summary", "Use fewer columns, or fit with ols.")
    holds_terms = problem.model.degree > 1 and not is_sparse(problem.X)
    scores = prod(problem.layout.batch) * rows * columns
    if cov in ("cluster", "HAC") and holds_terms and scores > MAX_ELEMENTS:
        raise ValueError(
            f"cov={cov!r} holds a number for each row and term, which makes {scores:,}, and the "
            f"limit is {MAX_ELEMENTS:,}. Use fewer columns or rows, or a lower degree."
        )


def _checked_choice(problem: Problem, cov: str, groups: Any, lags: int | None) -> Choice:
    check_choice("cov", cov, COVARIANCES)
    rows, clusters = problem.layout.rows, None
    if (cov == "cluster") != (groups is not None):
        raise ValueError('cov="cluster" and groups go together: pass both or neither.')
    if groups is not None:
        clusters = _grouping(check_labels(groups, "groups", rows), problem)
        if clusters.size < 2:
            raise ValueError(FEW_CLUSTERS)
    if lags is not None:
        if cov != "HAC":
            raise ValueError(f'lags is for cov="HAC", but cov is {cov!r}.')
        if (lags := whole_number("lags", lags, 0)) >= rows:
            raise ValueError(f"lags is {lags:,}, but must be under the number of rows, {rows:,}.")
    return Choice(cov, clusters, lags)


def _grouping(groups: Groups, problem: Problem) -> Grouping:
    ops, shape = backend_of(problem.X), (prod(problem.layout.batch), problem.layout.rows, 1)
    with ops.scope(problem.X):
        codes = ops.xp.broadcast_to(ops.asarray(groups.codes[:, None], problem.X), shape)
    return Grouping(codes, len(groups.labels))


def _absorbing(problem: Problem, labels: Groups) -> tuple[Problem, Absorbed, Means]:
    """The problem within the groups."""
    model, layout = problem.model, problem.layout
    if is_sparse(problem.X):
        raise ValueError(
            "A sparse X does not combine with absorb, which would fill it in. Make it dense, or "
            "add the groups' dummies to it."
        )
    if model.degree > 1:
        raise ValueError("absorb takes no degree. Expand X with polynomial_features first.")
    if problem.weights is not None and not layout.batch:
        check_weights(problem.weights, (layout.rows,), values=True)
    groups = _grouping(labels, problem)
    X, y, absorbed, means = backend_of(problem.X).call(_within, problem, groups)
    model = replace(model, intercept=False)
    problem = problem._replace(X=X, y=y, model=model, base=None, y_base=None)
    return problem, absorbed._replace(groups=groups), means


def _within(problem: Problem, groups: Grouping) -> tuple[Array, Array, Absorbed, Means]:
    ops, layout, given = backend_of(problem.X), problem.layout, problem.design()
    found = ops.solve_batch(within, given, problem.y_base, groups)
    X, y, absorbed, means = ops.without_derivatives(found, given, "summary", whole=True)
    return (
        layout.unstacked(X),
        layout.unstacked(y if layout.targets else y[..., 0]),
        absorbed,
        means,
    )


def _row_names(*values: Any) -> Names | None:
    """The first pandas index, which the others match, unless it only counts the rows."""
    index = next((index for index in map(index_of, values) if index is not None), None)
    if index is None or (index.dtype.kind in "iu" and (index == host.xp.arange(len(index))).all()):
        return None
    return tuple(map(str, index if index.nlevels > 1 else index.astype(str)))


def _summarise(
    problem: Problem,
    local: Local,
    coef: Array,
    intercept: Array,
    choice: Choice,
    absorbed: Absorbed | None,
    means: Means | None,
    sums: Scatter | None,
) -> dict[str, Any]:
    (design, slopes, level), ops, layout = problem.about(local), backend_of(coef), problem.layout
    xp, first = ops.xp, 0 if design.model.intercept else 1
    sums = sums.less(design.origin.high) if sums and design.origin else sums
    found = ops.solve_batch(infer, design, slopes, level, choice, absorbed, sums)
    shape = design.y.shape[0], -1, design.y.shape[-1]
    params = xp.concat([xp.reshape(a, shape) for a in (intercept, coef)[first:]], axis=1)
    y = xp.astype(design.y, design.model.dtype, copy=False)
    columns = {
        "params": params,
        "stderr": found.stderr[:, first:, :],
        "residuals": found.residuals,
        "fitted": y - found.residuals,
    }
    if base := problem.y_base:
        columns["fitted"] = columns["fitted"] + base.low + base.high
    if absorbed and means:
        columns["effects"] = means.y - means.X @ slopes
        columns["fitted"] = columns["fitted"] + absorbed.groups.by_row(means.y)
    columns, evidence, covariance = ops.without_derivatives(
        (columns, found.evidence, found.covariance), design, "summary", whole=True
    )

    def whole(count: Array | None) -> Array | None:
        return None if count is None else layout.per_problem(xp.astype(count, xp.int32))

    leverage = xp.where(evidence.fitted.is_valid, evidence.rows.leverage, xp.nan)
    return {
        **{name: layout.coefficients(a) for name, a in columns.items()},
        **{name: whole(count) for name, count in evidence.counts._asdict().items()},
        "residual_sd": layout.per_target(covariance.scale / evidence.fitted.units.row),
        "is_exact": xp.reshape(evidence.is_exact, layout.batch + layout.targets),
        "leverage": layout.rounded(layout.unstacked(leverage[..., 0])),
        "_covariance": map_arrays(layout.unstacked, covariance),
        "_diagnostics": map_arrays(layout.unstacked, evidence) if layout.batch else evidence,
    }


def _without_terms(table: Summary) -> Summary:
    """Drop the column of zeros that stood in for none."""
    fit, basis, moves = table.fit, table._covariance.basis, table._covariance.moves
    local, found, q = fit._local, table._all_diagnostics(), int(table.has_intercept)

    def first(count: int, a: Array) -> Array:
        return a[..., :count, :] if table._has_targets else a[..., :count]

    local = local._replace(
        origin=local.origin[..., :0], origin_low=None, coef=local.coef[..., :0, :]
    )
    basis = basis._replace(
        unit=basis.unit[..., :0],
        mean=basis.mean[..., :0],
        whitener=basis.whitener[..., :1, :],
        null=basis.null[..., :1, :0],
        raw=basis.raw[..., :1, :1],
    )
    moves = None if moves is None else moves[..., :1, :]
    found["importance"], found["vif"] = first(0, found["importance"]), found["vif"][..., :0]
    found["correlation"] = found["correlation"][..., :0, :0]
    return replace(
        table,
        fit=replace(fit, coef=first(0, fit.coef), n_features=0, _local=local),
        params=first(q, table.params),
        stderr=first(q, table.stderr),
        _covariance=table._covariance._replace(basis=basis, moves=moves),
        _diagnostics=found,
    )
