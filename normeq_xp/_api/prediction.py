"""Apply fitted coefficients to new rows."""

from math import prod
from typing import Any

from .._backends import Array, backend_of, host, namespace
from .._design.polynomial import expand
from .._inputs import frames
from .._inputs.arrays import as_arrays, float_type
from .._inputs.problem import scalar_if_empty


def new_rows(X: Any, like: Array, names: frames.Names | None, features: int) -> tuple[Array, Array]:
    """`X` as `(..., n, features)` with the fitted columns, and `like` in the same library."""
    X, like = as_arrays(X=frames.select(X, names) if names else X, fit=like)
    if X.ndim == 0 and features == 1:
        X = X[None]
    if X.ndim == 1:
        X = X[:, None] if features == 1 else X[None, :]
    if X.ndim == 2:
        X = backend_of(X).paired(X)  # which refuses lazy rows with masks
    if X.shape[-1:] != (features,):
        raise ValueError(f"X has shape {tuple(X.shape)}, but {features} columns were fitted.")
    return X, like


def given_shape(X: Any) -> tuple[int, ...]:
    return tuple(X.shape if hasattr(X, "shape") else as_arrays(X=X)[0].shape)


def is_one_row(X: Any, names: frames.Names | None, features: int, flat: bool) -> bool:
    """Whether `X`, which `new_rows` takes, has no axis for rows. `flat` if the fitted X was 1-D."""
    shape = given_shape(X)
    if len(shape) != 1 or features > 1:
        return len(shape) < 2
    if frames.is_labelled(X):
        return names is not None and frames.is_row(X, names)
    return shape == (1,) and not flat


def without_row_axis(values: Array, axes_after: int) -> Array:
    return scalar_if_empty(values[(..., 0, *[slice(None)] * axes_after)])


def predict(
    X: Any,
    coef: Array,
    intercept: Array,
    has_targets: bool,
    names: frames.Names | None,
    features: int,
    degree: int,
) -> Array:
    X, coef = new_rows(X, coef, names, features)
    intercept, _ = as_arrays(intercept=intercept, X=X)
    fitted_batch = tuple(coef.shape[: -1 - has_targets])
    try:
        batch = host.xp.broadcast_shapes(tuple(X.shape[:-2]), fitted_batch)
    except ValueError:
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit is a batch of shape {fitted_batch}."
        ) from None
    return backend_of(X).call(_evaluate, X, coef, intercept, has_targets, degree, batch)


def _evaluate(
    X: Array, coef: Array, intercept: Array, has_targets: bool, degree: int, batch: tuple[int, ...]
) -> Array:
    ops, dtype = backend_of(X), float_type(X, coef)
    xp = ops.xp
    if not has_targets:
        coef, intercept = coef[..., None], intercept[..., None]
    # A failed fit's NaN goes into its predictions, but not into the gradient in X.
    own = namespace(coef)  # NumPy, if X is lazy
    answered = ~own.any(own.isnan(coef), axis=-2, keepdims=True)
    coef = own.astype(own.where(answered, coef, 0.0), dtype)

    def stacked(a: Array) -> Array:
        a = xp.broadcast_to(a, (*batch, *a.shape[-2:])) if batch else a
        return backend_of(a).stacked(a, (prod(batch), *a.shape[-2:]))

    if degree == 1:
        linear = xp.astype(X, dtype, copy=False) @ coef
    else:
        slopes = stacked(coef)
        linear = ops.map_rows(
            lambda rows: expand(own.astype(rows, dtype), degree) @ slopes,
            stacked(X),
            coef.shape[-2],
        )
        linear = xp.reshape(linear, (*batch, *linear.shape[-2:])) if batch else linear[0, ...]
    predicted = xp.where(answered, linear + xp.astype(intercept, dtype)[..., None, :], xp.nan)
    return predicted if has_targets else predicted[..., 0]
