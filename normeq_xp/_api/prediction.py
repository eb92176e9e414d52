"""Apply fitted coefficients to new rows."""

from math import prod
from operator import add, iadd
from typing import Any, TypeVar

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._backends.sparse import is_sparse
from .._design.plane import Local, from_origin
from .._design.polynomial import expand
from .._inputs import frames
from .._inputs.arrays import as_arrays, float_type, move
from .._inputs.precision import Numbers
from .._inputs.problem import scalar_if_empty
from .._numerics.dense import finite, may_hold, total, with_one_batch_axis

#: Rows are multiplied as they are if the origin's terms add up to at most this many times the
#: fit's value there. What then cancels costs no more than 4 bits of that value.
HARMLESS_ORIGIN = 16

#: Terms are added in float32 only if they are at most this many times the predictions, by their
#: root mean squares. What cancels then costs less than the 1e-5 that `coef` is held to.
HARMLESS_TERMS = 64

#: Up to this `cond` they cannot be much more. Otherwise NumPy judges by some rows of the table.
HARMLESS_COND = 64
SAMPLED_ROWS = 8

#: Up to this many numbers, it costs less to multiply in float64 than to judge.
FEW_NUMBERS = 2**13

Placed = TypeVar("Placed", bound=Any)

#: A sparse column that stores this share of its entries may be filled in.
FILLED_SHARE = 0.25


def new_rows(
    X: Any, about: Placed, names: frames.Names | None, features: int
) -> tuple[tuple[Array, ...], Placed]:
    """`X` as pieces `(..., n, features)` of the fitted columns; and `about` in the same library.

    `about` is a named tuple of arrays, with the `origin` and `origin_low` to take from X.
    """
    given = Numbers.of(frames.select(X, names) if names else X, "X")
    X, _ = as_arrays(X=given.values, fit=about.origin)
    about = beside(about, X)
    rows_axis = max(X.ndim - 2, 0)
    pieces = given.pieces(X) if given.need_shift(X, rows_axis, weighted=True) else (X,)
    if X.ndim < 2:
        pieces = tuple(_as_rows(piece, features) for piece in pieces)
    if pieces[0].ndim == 2:
        pieces = backend_of(X).paired(pieces)  # which refuses lazy rows with masks
    if pieces[0].shape[-1:] != (features,):
        raise ValueError(
            f"X has shape {tuple(pieces[0].shape)}, but {features} columns were fitted."
        )
    return pieces, about


def _as_rows(X: Array, features: int) -> Array:
    if X.ndim == 0:
        return X[None, None] if features == 1 else X
    return X[:, None] if features == 1 else X[None, :]


def beside(about: Placed, X: Array) -> Placed:
    ops, origin = backend_of(X), about.origin
    if backend_of(origin) is ops or ops.is_lazy:
        return about
    if ops.widest_float(X) == ops.xp.float32:  # there, the origin takes two numbers
        low = (
            origin
            - origin.astype("float32")
            + (0.0 if about.origin_low is None else about.origin_low)
        )
        about = about._replace(origin_low=low)
    return map_arrays(lambda a: move(a, X), about)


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
    pieces: tuple[Array, ...], local: Local, coef: Array, degree: int, cond: Array | None = None
) -> Array:
    """`(..., n, k)`, from the results of `new_rows`. `coef` has the float type of the fit."""
    X, fitted_batch = pieces[0], tuple(local.coef.shape[:-2])
    try:
        batch = host.xp.broadcast_shapes(tuple(X.shape[:-2]), fitted_batch)
    except ValueError:
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit is a batch of shape {fitted_batch}."
        ) from None
    is_single = float_type(coef) == namespace(coef).float32
    if batch and is_sparse(X):
        raise TypeError("X is sparse, and the fit is a batch. A batch predicts dense rows alone.")
    may_cancel = is_single and (cond is None or may_hold(cond > HARMLESS_COND))
    return backend_of(X).call(_evaluate, pieces, local, degree, batch, is_single, may_cancel)


def _evaluate(
    pieces: tuple[Array, ...],
    local: Local,
    degree: int,
    batch: tuple[int, ...],
    is_single: bool,
    may_cancel: bool,
) -> Array:
    ops, own = backend_of(pieces[0]), namespace(local.coef)  # NumPy's, if X is lazy
    xp, given = ops.xp, float_type(pieces[0])
    dtype = given if is_single else ops.widest_float(pieces[0])
    work = given if local.coef.dtype == own.float32 else local.coef.dtype
    # A failed fit's NaN goes into its predictions, but not into the gradient in X.
    answered = ~own.any(own.isnan(local.coef), axis=-2, keepdims=True)
    coef = own.where(answered, local.coef, 0.0)

    level, is_linear = local.level, degree == len(pieces) == 1 and local.origin_low is None
    is_linear &= pieces[0].dtype == dtype or not ops.reads_freely  # or convert it in blocks
    safe = work if may_cancel and given == xp.float32 else dtype
    product = _product_type(pieces[0], local, dtype, safe) if is_linear else None
    if is_sparse(pieces[0]) and degree == 1:
        about = map_arrays(finite, local)
        linear = _sparse_product(pieces, about.origin, about.origin_low, coef)
    elif product is not None:
        level = level - local.origin @ coef
        linear = xp.astype(pieces[0], product, copy=False) @ own.astype(coef, product, copy=False)
    else:
        parts = map_arrays(lambda a: own.astype(finite(a), work), (*local[:2], coef))
        *origin, slopes = with_one_batch_axis(parts, batch)
        linear = ops.map_rows(
            lambda rows: expand(from_origin(rows, *origin), degree) @ slopes,
            with_one_batch_axis(pieces, batch),
            coef.shape[-2],
        )
        linear = xp.reshape(linear, (*batch, *linear.shape[-2:])) if batch else linear[0, ...]
    plus: Any = iadd if linear.dtype == level.dtype else add
    values = plus(linear, level)
    values = xp.where(answered, values, xp.nan) if may_hold(~answered) else values
    return xp.astype(values, dtype, copy=False)


def _product_type(X: Array, local: Local, dtype: Any, safe: Any) -> Any:
    """The float type in which the rows can be multiplied as they are, or None if in neither."""
    if is_sparse(X) or may_hold(_is_far(local)):
        return None
    # Other rows may be lazy, or under a `vmap`, and cannot be judged.
    if dtype == safe or not backend_of(X).reads_freely or prod(X.shape) <= FEW_NUMBERS:
        return safe
    return None if may_hold(_cancels(X, local)) else dtype


def _cancels(X: Array, local: Local) -> Array:
    """Whether large terms leave small predictions, as those of nearly parallel columns do."""
    xp, coef = namespace(X), local.coef
    rows = xp.astype(X[..., :: max(X.shape[-2] // SAMPLED_ROWS, 1), :], coef.dtype)
    values = (rows - local.origin) @ coef + local.level
    return ~(total(rows * rows) @ (coef * coef) <= HARMLESS_TERMS**2 * total(values * values))


def _is_far(local: Local) -> Array:
    terms = abs(local.origin) @ abs(local.coef)
    return ~(terms <= HARMLESS_ORIGIN * abs(local.level))


def _sparse_product(
    pieces: tuple[Array, ...], origin: Array, origin_low: Array | None, coef: Array
) -> Array:
    """`(X - origin) @ coef`. A column that is mostly zero is not far from it, and stays sparse."""
    xp, first = namespace(coef), pieces[0]
    near = xp.where(first.counts[0] > FILLED_SHARE * first.shape[0], origin, 0.0)
    rest = origin - near if origin_low is None else origin - near + origin_low
    return sum(pieces[1:], first - near) @ coef - rest @ coef
