"""A regression problem with its shapes checked, and the way back to the caller's shapes."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design, Model
from .._design.polynomial import column_count
from .._design.rounding import design_eps
from .._numerics.dense import float_limits
from . import frames
from .arrays import as_arrays, common_backend, float_type, shape_of
from .options import (
    check_alpha_shape,
    check_expansion_solvable,
    check_not_negative,
    check_weights,
    checked_columns,
    flag,
    whole_number,
)


@dataclass(frozen=True)
class Layout:
    """How the caller's arrays map to the solvers' `(batch, rows, columns)`, and back."""

    batch: tuple[int, ...]
    rows: int  #: infinite if it is not known until the rows are read
    features: int
    targets: tuple[int, ...]  #: `(k,)`, or `()` if y has no axis for targets
    dtype: Any  #: of the results

    # Compiled code reads no names, so new ones compile nothing.
    feature_names: frames.Names | None = field(default=None, compare=False)
    target_names: frames.Names | None = field(default=None, compare=False)
    arguments: tuple[str, str] = field(default=("X", "y"), compare=False)  #: as messages call them
    flat: bool = field(default=False, compare=False)  #: whether X is 1-D

    def per_problem(self, a: Array) -> Array:
        """From `(batch, 1, 1)`, in its own type."""
        return scalar_if_empty(namespace(a).reshape(a, self.batch))

    def per_target(self, a: Array) -> Array:
        """From `(batch, 1, k)`, in the results' type."""
        return scalar_if_empty(namespace(a).reshape(self.rounded(a), self.batch + self.targets))

    def coefficients(self, a: Array) -> Array:
        """From `(batch, n, k)`, in the results' type."""
        return namespace(a).reshape(self.rounded(a), (*self.batch, a.shape[1], *self.targets))

    def rounded(self, a: Array) -> Array:
        return a if a.dtype == self.dtype else namespace(a).astype(a, self.dtype)


class Problem(NamedTuple):
    """Arrays of one library and device, still in the caller's shapes and types.

    Reshaping copies in some libraries, so `table` is best called inside `Backend.call`.
    """

    X: Array
    y: Array
    weights: Array | None
    alpha: Array
    model: Model
    layout: Layout

    @property
    def columns(self) -> int:
        """`p`, the width of the design."""
        return column_count(self.layout.features, self.model.degree)

    @property
    def result_bits(self) -> int:
        return int(namespace(self.X).finfo(self.layout.dtype).bits)

    def labels(self) -> dict[str, Any]:
        """The fields of a `LinearFit` that describe its columns."""
        return {
            "feature_names": self.layout.feature_names,
            "target_names": self.layout.target_names,
            "n_features": self.layout.features,
            "degree": self.model.degree,
            "_flat": self.layout.flat,
        }

    def design(self) -> Design:
        ops, batch, rows = backend_of(self.X), self.layout.batch, self.layout.rows

        def stacked(a: Array, columns: int) -> Array:
            return ops.stacked(a, (prod(batch), rows, columns))

        X, y = stacked(self.X, self.layout.features), stacked(self.y, prod(self.layout.targets))
        if self.weights is None:
            return Design(X, y, None, self.model)
        weights = ops.xp.broadcast_to(self.weights, (*batch, rows)) if batch else self.weights
        return Design(X, y, stacked(weights, 1), self.model)

    def parameters(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """A fit's own, back in the solvers' shapes and float type."""
        xp, shape = namespace(coef), (prod(self.layout.batch), -1, prod(self.layout.targets))
        coef, intercept = (xp.astype(a, self.model.dtype) for a in (coef, intercept))
        return xp.reshape(coef, shape), xp.reshape(intercept, shape)

    def check_in_memory(self, what: str) -> None:
        if backend_of(self.X).is_lazy:
            raise TypeError(
                f"{what} needs all rows in memory, but was given a Dask array. Call its compute(), "
                "or use ols, ridge or ridge_cv, which read it chunk by chunk."
            )

    def penalties(self) -> Array:
        """alpha in the working type: `(batch, 1, 1)`, or `(batch, 1, k)` if it is per target."""
        xp, batch = namespace(self.alpha), self.layout.batch
        shape = batch if self.alpha.ndim <= len(batch) else batch + self.layout.targets
        alpha = xp.broadcast_to(xp.astype(self.alpha, self.model.dtype), shape)
        return xp.reshape(alpha, (prod(batch), 1, prod(shape[len(batch) :])))


def check_problem(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    alpha: Any = 0.0,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
    arguments: tuple[str, str] = ("X", "y"),
    feature_names: frames.Names | None = None,
    allow_empty: bool = False,
    counted: bool = False,
) -> Problem:
    """Check all that can be checked without reading the rows. `diagnose` does the rest.

    If `counted`, rows that a lazy array cannot count without reading them are read. Give
    `feature_names` if X has already been taken out of its frame.
    """
    degree = whole_number("degree", degree, 1)
    data = dict(zip(arguments, (X, y), strict=True))
    frames.check_aligned(**data, weights=weights)
    feature_names, target_names = feature_names or frames.column_names(X), frames.column_names(y)
    (alpha,) = as_arrays(alpha=frames.by_target(alpha, target_names, "alpha"))
    alpha = backend_of(alpha).computed(alpha)
    check_not_negative("alpha", alpha)
    X, y, weights, alpha = as_arrays(**data, weights=weights, alpha=alpha)
    ops = common_backend(X, y, weights)
    X, y, weights = ops.paired((X, y, weights), counted=counted)

    layout = replace(
        _layout(X, y, arguments), feature_names=feature_names, target_names=target_names
    )
    batch, rows = layout.batch, layout.rows
    if rows == 0 and not allow_empty:
        raise ValueError(f"{arguments[0]} has no rows: its shape is {tuple(X.shape)}.")
    if weights is not None:
        check_weights(weights, (*batch, rows), values=False)
    check_alpha_shape(tuple(alpha.shape), batch, layout.targets)
    columns = checked_columns(layout.features, degree)
    check_expansion_solvable(degree, columns, prod(batch), rows)
    if rows <= columns:  # the wide solvers need all rows at once, and those are smaller than p × p
        X, y, weights = ops.computed((X, y, weights))

    input_eps, working_eps, result_eps = (
        float_limits(ops.xp, dtype)[0]
        for dtype in (float_type(X), ops.widest_float(X), layout.dtype)
    )
    model = Model(
        intercept=flag("intercept", intercept),
        degree=degree,
        standardize=flag("standardize", standardize),
        dtype=ops.widest_float(X),
        design_eps=design_eps(input_eps, working_eps),
        result_eps=result_eps,
    )
    return Problem(X, y, weights, alpha, model, layout)


def _layout(X: Array, y: Array, arguments: tuple[str, str]) -> Layout:
    (x_name, y_name), x_shape, y_shape = arguments, shape_of(X), shape_of(y)
    if not x_shape:
        raise ValueError(f"{x_name} is a single number, but needs the shape (rows, columns).")
    *batch, rows, features = x_shape if len(x_shape) > 1 else (*x_shape, 1)
    leading = (*batch, rows)
    if y_shape[: len(leading)] != leading or len(y_shape) > len(leading) + 1:
        raise ValueError(
            f"{x_name} has shape {x_shape} and {y_name} has shape {y_shape}, but their rows must "
            f"match: {y_name} needs the shape {leading}, with one more axis for several targets."
        )
    targets = y_shape[len(leading) :]
    sizes = {"columns": features, "problems in its batch": prod(batch)}
    for what, size in sizes.items():
        if size == 0:
            raise ValueError(f"{x_name} has no {what}: its shape is {x_shape}.")
    if targets == (0,):
        raise ValueError(f"{y_name} has no targets: its shape is {y_shape}.")
    dtype, flat = float_type(X, y), len(x_shape) == 1
    return Layout(tuple(batch), rows, features, targets, dtype, arguments=arguments, flat=flat)


def scalar_if_empty(a: Array) -> Array:
    """NumPy's scalars print, round and format as numbers, which its 0-d arrays do not."""
    return a[()] if a.ndim == 0 else a
