"""Polynomial features and scaling, for callers who want the transformed columns themselves."""

from dataclasses import dataclass, field
from math import ceil, floor, prod
from typing import Any, NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.polynomial import expand
from .._design.rounding import input_rounding
from .._inputs.arrays import as_arrays, float_type, known_to_fail
from .._inputs.diagnose import raise_for_bad_values
from .._inputs.frames import Names
from .._inputs.options import check_expansion_fits, checked_columns, flag, whole_number
from .._inputs.problem import Problem, check_problem
from .._numerics.dense import largest, or_one, power_of_two, smallest, total
from .prediction import from_origin, given_shape, new_rows, without_row_axis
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
        columns = _as_columns(X)
        problem = check_problem(columns if backend_of(columns).is_lazy else X, columns)
        ops, names = backend_of(columns), problem.layout.feature_names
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
        about = _Placed(self.center[..., None, :], None, self.scale[..., None, :])
        pieces, about = new_rows(X, about, self.feature_names, self.center.shape[-1])
        moved, center = backend_of(pieces[0]).call(_move, pieces, about, inverse), self.center
        axes = len(given_shape(X))
        if axes > 1:
            return moved
        if center.shape[-1] > 1:
            return without_row_axis(moved, 1)
        return moved[..., 0] if axes else without_row_axis(moved[..., 0], 0)


class _Placed(NamedTuple):
    origin: Array
    origin_low: Array | None
    scale: Array


def _move(pieces: tuple[Array, ...], about: _Placed, inverse: bool) -> Array:
    xp, dtype = namespace(pieces[0]), float_type(pieces[0], about.scale)
    center, low, scale = map_arrays(lambda a: namespace(a).astype(a, dtype), about)
    if inverse:
        return from_origin(pieces, xp.zeros_like(center), None) * scale + center
    return from_origin(pieces, center, low) / scale


def _learn(problem: Problem, robust: bool) -> tuple[Array, Array, Array]:
    ops, design = backend_of(problem.X), problem.design()
    xp, X = ops.xp, design.block().terms
    top, bottom = largest(ops.stop_gradient(X), -2), smallest(ops.stop_gradient(X), -2)
    extent = xp.maximum(top, -bottom)
    unit = power_of_two(or_one(extent))  # so that squares neither overflow nor vanish
    X = X / unit
    if robust:
        lower, center, upper = (_quantile(xp.sort(X, axis=-2), q) for q in (0.25, 0.5, 0.75))
        variance, ranges = (upper - lower) ** 2, upper - lower
    else:
        center = total(X) / X.shape[-2]
        center = center + total(X - center) / X.shape[-2]  # exact for a constant column
        variance, ranges = total((X - center) ** 2) / X.shape[-2], top / unit - bottom / unit
    varies = ranges > input_rounding(design, X) * xp.abs(center)
    scale = xp.where(varies, xp.sqrt(xp.where(varies, variance, 1.0)) * unit, 1.0)
    center = center * unit + (design.base.low + design.base.high if design.base else 0.0)
    finite = xp.all(xp.isfinite(extent))
    return problem.layout.per_target(center), problem.layout.per_target(scale), finite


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
