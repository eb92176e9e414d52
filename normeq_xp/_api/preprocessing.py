"""Polynomial features and scaling, for callers who want the transformed columns themselves."""

from dataclasses import dataclass, field
from math import ceil, floor, prod
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.polynomial import expand
from .._design.rounding import negligible
from .._inputs.arrays import as_arrays, float_type, known_to_fail
from .._inputs.diagnose import raise_for_bad_values
from .._inputs.frames import Names, column_names
from .._inputs.options import check_expansion_fits, checked_columns, flag, whole_number
from .._inputs.problem import Problem, check_problem
from .._numerics.dense import largest, or_one, power_of_two, total
from .prediction import given_shape, new_rows, without_row_axis
from .results import STATIC, Result


def polynomial_features(X: Any, degree: int, *, interaction_only: bool = False) -> Array:
    """All products of the columns up to `degree`, in scikit-learn's order, without the constant.

    To fit them, `degree=` on the solvers is leaner and more accurate.

    Args:
        X: `(..., m, features)`, or `(m,)` for one column. Integers become floats first.
        interaction_only: leave out products that repeat a column.

    Returns:
        `(..., m, columns)`.

    >>> nq.polynomial_features([[2, 3]], 2)
    array([[2., 3., 4., 6., 9.]])
    """
    degree, X = whole_number("degree", degree, 1), _as_columns(X)
    interaction_only = flag("interaction_only", interaction_only)
    columns = checked_columns(X.shape[-1], degree, interaction_only)
    check_expansion_fits(degree, columns, prod(X.shape[:-1]))
    return backend_of(X).call(_expand, X, degree, interaction_only)


def _expand(X: Array, degree: int, interaction_only: bool) -> Array:
    return expand(namespace(X).astype(X, float_type(X)), degree, interaction_only)


@dataclass(frozen=True, eq=False, repr=False)
class Scaler(Result):
    """A centre and a scale for each column, learned from some rows and applied to any.

    Attributes:
        center: `(..., p)`, the mean or the median.
        scale: `(..., p)`, the standard deviation (ddof 0) or the interquartile range. It is 1
            where that is only rounding.
        feature_names: the names of the columns, or None if they had none.

    >>> scaler = nq.Scaler.of([[0, 10], [2, 30]])
    >>> scaler.transform([[1, 40]])
    array([[0., 2.]])
    """

    center: Array
    scale: Array
    feature_names: Names | None = field(repr=False, metadata=STATIC)

    @staticmethod
    def of(X: Any, *, robust: bool = False) -> "Scaler":
        """Learn from `(..., m, p)` or `(m,)`; if `robust`, by quartiles, which ignore outliers."""
        names, X = column_names(X), _as_columns(X)
        problem, ops = check_problem(X, X, feature_names=names), backend_of(X)
        center, scale, finite = ops.computed(ops.call(_learn, problem, flag("robust", robust)))
        if not problem.layout.batch and known_to_fail(finite):
            raise_for_bad_values(problem)
        return Scaler(center, scale, names)

    def transform(self, X: Any) -> Array:
        """`(X - center) / scale`, in the shape of `X`. Named columns come in the fitted order."""
        return self._apply(X, inverse=False)

    def inverse_transform(self, Z: Any) -> Array:
        """`Z * scale + center`, in the shape of `Z`."""
        return self._apply(Z, inverse=True)

    def _apply(self, X: Any, inverse: bool) -> Array:
        rows, center = new_rows(X, self.center, self.feature_names, self.center.shape[-1])
        scale, _ = as_arrays(scale=self.scale, X=rows)
        moved = backend_of(rows).call(_move, rows, center, scale, inverse)
        axes = len(given_shape(X))
        if axes > 1:
            return moved
        if center.shape[-1] > 1:
            return without_row_axis(moved, 1)
        return moved[..., 0] if axes else without_row_axis(moved[..., 0], 0)


def _move(X: Array, center: Array, scale: Array, inverse: bool) -> Array:
    xp, dtype = namespace(X), float_type(X, center)
    X, center, scale = (xp.astype(a, dtype) for a in (X, center[..., None, :], scale[..., None, :]))
    return X * scale + center if inverse else (X - center) / scale


def _learn(problem: Problem, robust: bool) -> tuple[Array, Array, Array]:
    ops, model = backend_of(problem.X), problem.model
    xp, X = ops.xp, problem.design().block().terms
    extent = largest(xp.abs(ops.stop_gradient(X)), -2)
    unit = power_of_two(or_one(extent))  # so that squares neither overflow nor vanish
    X = X / unit
    if robust:
        lower, center, upper = (_quantile(xp.sort(X, axis=-2), q) for q in (0.25, 0.5, 0.75))
        variance = (upper - lower) ** 2
    else:
        center = total(X) / X.shape[-2]
        center = center + total(X - center) / X.shape[-2]  # exact for a constant column
        variance = total((X - center) ** 2) / X.shape[-2]
    varies = variance > negligible(center, model.design_eps) ** 2
    scale = xp.where(varies, xp.sqrt(xp.where(varies, variance, 1.0)) * unit, 1.0)
    finite = xp.all(xp.isfinite(extent))
    return problem.layout.per_target(center * unit), problem.layout.per_target(scale), finite


def _quantile(ordered: Array, share: float) -> Array:
    place = share * (ordered.shape[-2] - 1)
    below, above = (ordered[:, i : i + 1, :] for i in (floor(place), ceil(place)))
    return below + (place - floor(place)) * (above - below)


def _as_columns(X: Any) -> Array:
    (X,) = as_arrays(X=X)
    if X is None or X.ndim == 0:
        raise ValueError(f"X is {X}, but needs the shape (rows, columns).")
    X = backend_of(X).paired(X, counted=True)
    return X[:, None] if X.ndim == 1 else X
