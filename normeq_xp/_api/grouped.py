"""`grouped`: a fit for each group of rows. Groups of like size are padded into one batch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._backends.sparse import is_sparse
from .._design.plane import Local, from_origin
from .._inputs.arrays import as_arrays, float_type
from .._inputs.frames import by_target, check_aligned, index_of
from .._inputs.labels import Labels, check_labels, on_host
from .._inputs.options import check_alpha_shape, check_not_negative
from .._inputs.precision import shifted
from .._inputs.problem import Problem
from .._inputs.table import Table, check_table
from .outcome import report_batch
from .prediction import new_rows, without_row_axis
from .regression import solved_fields
from .results import STATIC, Fit, Result, read_only

np = host.xp

#: Padding may lengthen a batch by this factor, and by this share of a block, which costs less than
#: the calls for another batch.
MOST_PADDING, FREE_PADDING = 1.5, 1 / 8


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(Result):
    """A fit for each group.

    Attributes:
        fit: a batch, with a problem for each of `labels`. `fit[i]` is that of `labels[i]`.

    >>> result = nq.grouped([0, 1, 0, 1], [0, 2, 5, 4], ["b", "b", "a", "a"])
    >>> result.labels.tolist(), result.predict([2, 2], ["a", "b"])
    (['a', 'b'], array([3., 4.]))
    """

    fit: Fit
    _labels: Labels = field(repr=False, metadata=STATIC)

    @property
    def labels(self) -> Array:
        """The distinct labels, sorted, as a NumPy array."""
        return read_only(self._labels.values)

    def __repr__(self) -> str:
        return f"GroupedFit(groups={len(self.labels)}, fit={self.fit!r})"

    def predict(self, X: Any, groups: Any) -> Array:
        """As `Fit.predict`, each row by the fit of its own label. A lone label serves all rows."""
        fit = self.fit
        check_aligned(X=X, groups=groups)
        pieces, local = new_rows(X, fit._local, fit.feature_names, fit.n_features)
        ops, shape = backend_of(pieces[0]), tuple(pieces[0].shape)
        if len(shape) > 2 or ops.is_lazy or is_sparse(pieces[0]):
            raise TypeError("X must be one dense table in memory: not a batch, sparse or lazy.")
        if isinstance(groups, str | bytes) or _is_scalar(groups):
            groups = np.broadcast_to(on_host(groups, "groups"), shape[:1])
        places = ops.asarray(self._labels.places_of(groups, "groups", shape[0]), pieces[0])
        is_single = float_type(fit.coef) == namespace(fit.coef).float32
        predicted = ops.call(_predict, pieces, local, places, is_single)
        predicted = predicted if fit._has_targets else predicted[:, 0]
        return without_row_axis(predicted, fit._has_targets) if fit._is_one_row(X) else predicted


def grouped(
    X: Any, y: Any, groups: Any, *, alpha: Any = 0.0, weights: Any = None, intercept: bool = True
) -> GroupedFit:
    """For each group of rows, the fit that `ridge` gives it alone.

    A group that has no answer gets NaN and `ok` false, and disturbs no other.

    Args:
        X: `(m, p)`, or `(m,)` for one column.
        groups: `(m,)`, a number, string or category for each row, in any order.
        alpha: a number, or one for each group `(G,)` or group and target `(G, k)`, in the order of
            the sorted labels. The other arguments are those of `ridge`.

    >>> nq.grouped([0, 1, 0, 1], [0, 2, 5, 4], ["b", "b", "a", "a"]).fit.coef
    array([[-1.],
           [ 2.]])
    """
    check_aligned(X=X, y=y, weights=weights, groups=groups)
    is_shared = _is_scalar(alpha)
    table = check_table(
        "grouped", X, y, weights=weights, alpha=alpha if is_shared else 1.0, intercept=intercept
    )
    problem, ops, layout = table.problem, backend_of(table.problem.X), table.problem.layout
    if layout.batch:
        raise ValueError(f"grouped takes one table, but X is a batch of shape {layout.batch}.")
    labels, codes = check_labels(groups, "groups", layout.rows)
    if not is_shared:
        table = table._replace(problem=_with_alphas(problem, alpha, labels))

    free = FREE_PADDING * ops.block_elements(problem.X) / (layout.features + prod(layout.targets))
    batches, fields = list(_batches(codes, free)), []
    for batch in batches:
        members, rows, real = (ops.asarray(a, problem.X) for a in batch)
        shape = replace(layout, batch=(rows.shape[0],), rows=rows.shape[1])
        arrays = ops.call(_gathered, table, members, rows, real)
        fields.append(solved_fields(problem._replace(layout=shape, **arrays)))
    order = ops.asarray(np.argsort(np.concat([members for members, *_ in batches])), problem.X)
    fit = Fit(**ops.call(_in_order, tuple(fields), order), **problem.labels())
    report_batch(fit.ok)
    return GroupedFit(fit, Labels(labels))


def _predict(pieces: tuple[Array, ...], local: Local, places: Array, is_single: bool) -> Array:
    ops = backend_of(places)
    origin, low, coef, level = map_arrays(lambda a: ops.xp.take(a, places, axis=0), local)
    rows = from_origin(tuple(a[:, None, :] for a in pieces), origin, low)
    dtype = float_type(pieces[0]) if is_single else ops.widest_float(rows)
    return ops.xp.astype((rows @ coef + level)[:, 0, :], dtype)


def _is_scalar(value: Any) -> bool:
    return value.shape == () if hasattr(value, "shape") else not hasattr(value, "__len__")


def _with_alphas(problem: Problem, alpha: Any, labels: Array) -> Problem:
    count, index = len(labels), index_of(alpha)
    if index is not None and not np.array_equal(index, labels):
        raise ValueError(
            "The index of alpha must be the sorted labels. Sort it, or use to_numpy()."
        )
    alpha = (
        by_target(alpha, problem.layout.target_names, "alpha")
        if getattr(alpha, "ndim", 0) == 2
        else alpha
    )
    alpha, _ = as_arrays(alpha=alpha, X=problem.X)
    check_not_negative("alpha", alpha)
    check_alpha_shape(tuple(alpha.shape), (count,), problem.layout.targets)
    return problem._replace(
        alpha=backend_of(alpha).xp.broadcast_to(alpha, (count, *alpha.shape[1:]))
    )


def _batches(codes: Array, free_rows: float) -> Iterator[tuple[Array, Array, Array]]:
    """Groups of like size; the numbers of their rows; and which of those are not padding."""
    sizes = np.bincount(codes)
    ordered = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    starts, waiting = np.cumsum(sizes) - sizes, np.argsort(-sizes, kind="stable")
    while waiting.size:
        longest = sizes[waiting[0]]
        excess = np.cumsum(longest - MOST_PADDING * sizes[waiting])
        members, waiting = np.split(waiting, [np.count_nonzero(excess <= free_rows)])
        real = np.arange(longest) < sizes[members, None]
        # A group is padded with its own first row, so that it meets no other's NaN.
        yield members, ordered[starts[members, None] + np.arange(longest) * real], real


def _gathered(table: Table, members: Array, rows: Array, real: Array) -> dict[str, Any]:
    """The arrays of the `Problem` of one batch."""
    problem, xp = table.problem, backend_of(rows).xp

    def gathered(a: Array) -> Array:
        return xp.reshape(xp.take(a, xp.reshape(rows, (-1,)), axis=0), (*rows.shape, *a.shape[1:]))

    weights = xp.astype(real, problem.model.dtype)
    if problem.weights is not None:
        weights = weights * xp.astype(gathered(problem.weights), weights.dtype)
    present = backend_of(rows).stop_gradient(weights)[..., None]
    (X, base), (y, y_base) = (
        shifted(pieces, present, rows.shape[:1], problem.model) if pieces[1:] else (pieces[0], None)
        for pieces in map_arrays(gathered, (table.X, table.y))
    )
    alpha = xp.take(problem.alpha, members, axis=0) if problem.alpha.ndim else problem.alpha
    return {"X": X, "y": y, "weights": weights, "alpha": alpha, "base": base, "y_base": y_base}


def _in_order(fields: tuple[dict[str, Array], ...], order: Array) -> dict[str, Array]:
    xp = backend_of(order).xp
    return map_arrays(lambda *parts: xp.take(xp.concat(parts), order, axis=0), *fields)
