"""Errors of predictions.

Each takes `(m,)`, or `(..., m, k)` with `k` targets, and `weights` of `(..., m)`. It returns the
mean over the targets, as scikit-learn does: one number for each problem. The targets of two data
frames are matched by name.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.scaling import in_range
from .._inputs.arrays import as_arrays, common_backend, float_type, shape_of
from .._inputs.frames import by_target, check_aligned, column_names
from .._inputs.options import check_weights
from .._inputs.precision import Numbers
from .._numerics.dense import explained_share, finite, or_one, power_of_two, total

#: Arrays that add up to the caller's numbers, the largest first.
Pieces = tuple[Array, ...]


def mse(y_true: Any, y_pred: Any, *, weights: Any = None) -> Array:
    """The mean squared error of `(m,)` or `(..., m, k)` values, averaged over the `k` targets.

    >>> float(nq.mse([1, 2, 3, 4], [1, 2, 3, 8]))
    4.0
    """
    return _measure(_mean_square, y_true, y_pred, weights)


def rmse(y_true: Any, y_pred: Any, *, weights: Any = None) -> Array:
    """The root of each target's mean squared error, with the shapes of `mse`.

    >>> float(nq.rmse([1, 2, 3, 4], [1, 2, 3, 8]))
    2.0
    """
    return _measure(_root_mean_square, y_true, y_pred, weights)


def mae(y_true: Any, y_pred: Any, *, weights: Any = None) -> Array:
    """The mean absolute error, with the shapes of `mse`.

    >>> float(nq.mae([1, 2, 3, 4], [1, 2, 3, 8]))
    1.0
    """
    return _measure(_mean_absolute, y_true, y_pred, weights)


def r2(y_true: Any, y_pred: Any, *, weights: Any = None) -> Array:
    """The share of the variance explained, with the shapes of `mse`.

    A constant target scores 1 if it is predicted exactly, and otherwise 0.

    >>> float(nq.r2([0, 0, 4, 4], [1, 1, 3, 3]))
    0.75
    """
    return _measure(_explained, y_true, y_pred, weights)


def _mean_square(y: Array, errors: Array, shares: Array) -> Array:
    errors = _counted(errors, shares)
    return total(shares * errors * errors)


def _root_mean_square(y: Array, errors: Array, shares: Array) -> Array:
    xp = namespace(y)
    if (plain := _plain_square(y, errors, shares)) is not None:
        return xp.sqrt(plain)
    unit = _unit(_mean_absolute(y, errors, shares))
    square = _mean_square(y, errors / unit, shares)
    return xp.where(square == 0, 0.0, xp.sqrt(or_one(square))) * unit  # a finite gradient at 0


def _mean_absolute(y: Array, errors: Array, shares: Array) -> Array:
    return total(shares * namespace(y).abs(_counted(errors, shares)))


def _explained(y: Array, errors: Array, shares: Array) -> Array:
    xp = namespace(y)
    mean = total(shares * y)
    mean = mean + total(shares * (y - mean))  # exact for a constant target
    deviations = y - mean if _are_equal(shares) else xp.where(shares > 0, y - mean, 0.0)
    error, variance = (_plain_square(y, a, shares) for a in (errors, deviations))
    if error is not None and variance is not None:
        return explained_share(error, variance)
    error, spread = (_mean_absolute(y, a, shares) for a in (errors, deviations))
    unit = _unit(xp.where(spread == 0, error, spread))
    return explained_share(*(_mean_square(y, a / unit, shares) for a in (errors, deviations)))


def _plain_square(y: Array, errors: Array, shares: Array) -> Array | None:
    """The mean square, if it costs nothing to learn that it needs no `_unit`."""
    ops = backend_of(errors)
    if ops.reads_freely and ops.xp.all(in_range(square := _mean_square(y, errors, shares))):
        return square
    return None


def _counted(errors: Array, shares: Array) -> Array:
    """An absent row counts for nothing, even if its error would overflow when squared."""
    if _are_equal(shares):
        return errors
    xp = namespace(errors)
    return xp.where((shares == 0) & ~xp.isfinite(errors * errors), 0.0, errors)


def _are_equal(shares: Array) -> bool:
    """Without weights, one share stands for every row."""
    return bool(shares.shape[-2] == 1)


def _unit(size: Array) -> Array:
    """A divisor that rounds nothing, after which squares neither overflow nor vanish."""
    return power_of_two(or_one(finite(backend_of(size).stop_gradient(size))))


def _measure(formula: Callable[..., Array], y_true: Any, y_pred: Any, weights: Any) -> Array:
    check_aligned(y_true=y_true, y_pred=y_pred, weights=weights)
    y_pred = by_target(y_pred, column_names(y_true), "y_pred")
    true, pred = Numbers.of(y_true, "y_true"), Numbers.of(y_pred, "y_pred")
    y_true, y_pred, weights = as_arrays(y_true=true.values, y_pred=pred.values, weights=weights)
    ops = common_backend(y_true, y_pred, weights)
    *both, weights = ops.paired((_pieces(true, y_true), _pieces(pred, y_pred), weights))
    shapes = [tuple(pieces[0].shape) for pieces in both]
    both = [tuple(y[:, None] if y.ndim == 1 else y for y in pieces) for pieces in both]
    y_true, y_pred = (pieces[0] for pieces in both)
    if shape_of(y_true) != shape_of(y_pred) or y_true.ndim == 0 or 0 in y_true.shape:
        raise ValueError(
            f"y_true has shape {shapes[0]} and y_pred has shape {shapes[1]}, "
            "but they need the same shape, with at least one row."
        )
    if weights is not None:
        check_weights(weights, shape_of(y_true)[:-1], values=y_true.ndim == 2)
    return ops.computed(ops.call(_average, formula, *both, weights))


def _pieces(given: Numbers, converted: Array) -> Pieces:
    """More than one only if a float would round the numbers, such as times in nanoseconds."""
    is_long = converted.ndim and given.need_shift(converted, 0, weighted=True)
    return given.pieces(converted) if is_long else (converted,)


def _average(formula: Callable[..., Array], true: Pieces, pred: Pieces, weights: Array) -> Array:
    ops, dtype = backend_of(true[0]), float_type(true[0], pred[0])
    xp, wide = ops.xp, ops.widest_float(true[0])
    true, pred = map_arrays(lambda a: xp.astype(a, wide, copy=False), (true, pred))
    y, errors = true[0], true[0] - pred[0]
    for a, b in zip_longest(true[1:], pred[1:], fillvalue=0.0):  # large parts cancel first
        errors = errors + a - b
    shares = 1 / total(xp.ones_like(y[..., :1]))  # a lazy array may not know its length
    if weights is not None:
        weights = xp.astype(weights, wide)[..., None]
        weights = weights / _unit(total(shares * weights))  # so that their sum cannot overflow
        shares = weights / or_one(total(weights))
    y = sum(true[1:], y - total(shares * y)) if true[1:] else y  # only its deviations count
    per_target = formula(y, errors, shares)
    if weights is not None:  # no rows have no mean, and their NaN stays out of the gradient
        per_target = xp.where(total(weights) == 0, xp.nan, per_target)
    return xp.mean(xp.astype(per_target, dtype), axis=(-2, -1))
