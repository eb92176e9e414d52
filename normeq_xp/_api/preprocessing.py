"""Polynomial features and scaling, for callers who want the transformed columns themselves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations
from math import ceil, floor, prod
from typing import Any, NamedTuple

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._design.design import Block, Design
from .._design.extent import Extent
from .._design.plane import from_origin
from .._design.polynomial import expand, term_names
from .._design.rounding import input_rounding, least_spread
from .._design.scaling import in_range
from .._design.scatter import scatter
from .._inputs.arrays import as_arrays, float_type, known_to_fail, to_host
from .._inputs.diagnose import raise_for_bad_values
from .._inputs.frames import Names, column_names, frame_like, wants_frame
from .._inputs.options import check_expansion_fits, checked_columns, flag, whole_number
from .._inputs.problem import Problem, check_problem
from .._numerics.dense import may_hold, or_one, power_of_two, with_one_batch_axis
from .prediction import given_shape, new_rows, without_row_axis
from .results import STATIC, Result


def polynomial_features(
    X: Any, degree: int, *, interaction_only: bool = False, as_frame: bool = False
) -> Array:
    """All products of the columns up to `degree`, in scikit-learn's order, without the constant.

    To fit them, `degree=` on the solvers is leaner and more accurate.

    Args:
        X: `(..., m, features)`, or `(m,)` for one column. Integers become floats first.
        interaction_only: leave out products that repeat a column.
        as_frame: return a data frame like `X`, with columns named as in `Fit.terms`.

    Returns:
        `(..., m, columns)`.

    >>> nq.polynomial_features([[2, 3]], 2)
    array([[2., 3., 4., 6., 9.]])
    """
    frame = X if wants_frame(flag("as_frame", as_frame), X) else None
    degree, X = whole_number("degree", degree, 1), _as_columns(X)
    interaction_only = flag("interaction_only", interaction_only)
    columns = checked_columns(X.shape[-1], degree, interaction_only)
    check_expansion_fits(degree, columns, prod(X.shape[:-1]))
    terms = backend_of(X).call(_expand, X, degree, interaction_only)
    if frame is None:
        return terms
    names = column_names(frame) or ()
    if not interaction_only:
        return frame_like(frame, terms, term_names(X.shape[-1], names, degree))
    orders = range(1, min(degree, len(names)) + 1)
    return frame_like(frame, terms, ["*".join(t) for n in orders for t in combinations(names, n)])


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

    def transform(self, X: Any, *, as_frame: bool = False) -> Array:
        """`(X - center) / scale`, in the shape of `X`. Named columns come in the fitted order.

        With `as_frame`, a data frame stays one, and keeps its names and index.
        """
        return self._apply(X, as_frame, inverse=False)

    def inverse_transform(self, Z: Any, *, as_frame: bool = False) -> Array:
        """`Z * scale + center`, in the shape of `Z`."""
        return self._apply(Z, as_frame, inverse=True)

    def _apply(self, X: Any, as_frame: bool, inverse: bool) -> Array:
        about = _Placed(self.center[..., None, :], None, self.scale[..., None, :])
        pieces, about = new_rows(X, about, self.feature_names, self.center.shape[-1])
        moved, center = backend_of(pieces[0]).call(_move, pieces, about, inverse), self.center
        if wants_frame(flag("as_frame", as_frame), X):
            return frame_like(X, to_host(moved), self.feature_names or column_names(X) or ())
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
    ops, dtype = backend_of(pieces[0]), float_type(pieces[0], about.scale)
    center, low, scale = map_arrays(lambda a: namespace(a).astype(a, dtype), about)

    def moved(pieces: tuple[Array, ...]) -> Array:
        if inverse:
            return from_origin(pieces, ops.xp.zeros_like(center), None) * scale + center
        rows = from_origin(pieces, center, low)
        rows /= scale
        return rows

    is_table = ops is host and pieces[0].ndim == center.ndim == 2
    if not (is_table and pieces[0].size > ops.block_elements(center)):
        return moved(pieces)
    # In blocks, the rows are read once, and on threads.
    center, low, scale = with_one_batch_axis((center, low, scale), ())
    return ops.map_rows(moved, with_one_batch_axis(pieces, ()), scale.shape[-1])[0, ...]


def _learn(problem: Problem, robust: bool) -> tuple[Array, Array, Array]:
    design = problem.design()
    design = design._replace(y=design.X[..., :1])  # y is not used
    found = None if robust else _plainly(design)
    center, scale, finite = found or _carefully(design, robust)
    center = center + (design.base.low + design.base.high) if design.base else center
    return problem.layout.per_target(center), problem.layout.per_target(scale), finite


def _plainly(design: Design) -> tuple[Array, Array, Array] | None:
    """From one pass, if that shows that every column varies, and is of a safe size."""
    center, variance = _mean_and_variance(design)
    xp, rounding = namespace(center), least_spread(design, center)
    deviation, is_safe = xp.sqrt(variance), in_range(variance)
    varies = deviation > rounding * xp.abs(center)
    return None if may_hold(~(is_safe & varies)) else (center, deviation, xp.all(is_safe))


def _carefully(design: Design, robust: bool) -> tuple[Array, Array, Array]:
    ops, p = backend_of(design.X), design.columns
    xp, ends = ops.xp, Extent.of(map_arrays(ops.stop_gradient, design))
    top, minus_bottom, extent = (a[..., :p] for a in ends[:3])
    is_safe = in_range(or_one(extent) ** 2)
    unit = xp.where(is_safe, 1.0, power_of_two(extent))  # or squares would overflow or vanish
    needs_unit = may_hold(~is_safe)

    def scaled(block: Block) -> Block:
        return block._replace(terms=block.terms / unit) if needs_unit else block

    if robust:
        ordered = xp.sort(scaled(design.block()).terms, axis=-2)
        lower, center, upper = (_quantile(ordered, q) for q in (0.25, 0.5, 0.75))
        variance, ranges = (upper - lower) ** 2, upper - lower
    else:
        center, variance = _mean_and_variance(design, scaled)
        ranges = top / unit + minus_bottom / unit
    varies = ranges > input_rounding(design, unit) * xp.abs(center)
    scale = xp.where(varies, xp.sqrt(xp.where(varies, variance, 1.0)) * unit, 1.0)
    return center * unit, scale, xp.all(xp.isfinite(extent))


def _mean_and_variance(
    design: Design, transform: Callable[[Block], Block] | None = None
) -> tuple[Array, Array]:
    (rows, shift, offset), squares, *_ = scatter(design, transform, centred=True, products=False)
    return (shift + offset)[..., : design.columns], squares[..., : design.columns] / rows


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
