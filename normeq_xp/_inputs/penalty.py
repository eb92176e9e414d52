"""The `penalty` argument: a factor for each term, factors by name, or a matrix."""

from collections.abc import Mapping
from math import nan
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.polynomial import term_names
from .._numerics.dense import diagonal, diagonal_matrix, float_limits, may_hold, or_one
from . import frames
from .arrays import as_arrays, float_type, known_to_fail
from .options import COPIES_HELD, MAX_ELEMENTS, check_not_negative, checked_columns

#: A computed matrix of unit diagonal may miss symmetry, or have a negative eigenvalue, by this many
#: eps for each of its columns.
MATRIX_ROUNDING = 16


def checked_penalty(penalty: Any, features: int, names: frames.Names | None, degree: int) -> Array:
    """`(p,)` or `(p, p)`, in its own library. Traced values that would be refused become NaN."""
    p = checked_columns(features, degree)
    (penalty,) = as_arrays(penalty=in_order(penalty, features, names, degree))
    penalty = backend_of(penalty).computed(penalty)
    if tuple(penalty.shape) not in ((p,), (p, p)):
        raise ValueError(
            f"penalty has shape {tuple(penalty.shape)}, but needs a factor for each term, {(p,)}, "
            f"or a matrix, {(p, p)}. The intercept is not one of the terms."
        )
    ops = backend_of(penalty)
    penalty = ops.xp.astype(penalty, float_type(penalty))
    if penalty.ndim == 1:
        check_not_negative("penalty", penalty)
        valid = ops.xp.all(penalty >= 0)
    else:
        valid = _check_matrix(ops.stop_gradient(penalty))
    return ops.xp.where(valid, penalty, nan) if ops.is_traced(valid) else penalty


def in_order(penalty: Any, features: int, names: frames.Names | None, degree: int) -> Any:
    """With the terms that it names in their places."""
    if not (isinstance(penalty, Mapping) or frames.is_labelled(penalty)):
        return penalty
    return _by_name(penalty, term_names(features, names, degree))


def stacked_penalty(penalty: Array, problems: int, dtype: Any) -> Array:
    """As `Design.penalty`: factors `(batch, p, 1)`, or a matrix `(batch, p, p)`."""
    xp = namespace(penalty)
    penalty = xp.astype(penalty, dtype)
    penalty = penalty[:, None] if penalty.ndim == 1 else penalty + (penalty.mT - penalty) / 2
    return xp.broadcast_to(penalty, (problems, *penalty.shape))


def for_named_method(penalty: Array, rows: int) -> Array:
    """Free columns of a wide problem as a matrix: the dual form divides by every factor."""
    p = penalty.shape[0]
    if penalty.ndim == 2 or p < rows:
        return penalty
    ops = backend_of(penalty)
    if not (ops.is_traced(penalty) or may_hold(penalty == 0)):
        return penalty
    if COPIES_HELD * p * p > MAX_ELEMENTS:
        raise ValueError(
            f"With factors that may be 0, this method needs {p:,} × {p:,} matrices, which pass "
            f'the limit of {MAX_ELEMENTS:,} numbers. Use method="auto" or "svd".'
        )
    return diagonal_matrix(penalty[:, None])


def _by_name(penalty: Any, terms: frames.Names) -> Any:
    """In the order of `terms`. A series or frame without names is taken by position."""
    if not isinstance(penalty, Mapping):
        if frames.is_row(penalty, terms):
            return _by_name(dict(penalty.items()), terms)
        labels = frames.column_names(penalty) or ()
        (values,) = as_arrays(penalty=penalty)
        if values.shape != (len(terms), len(terms)) or not set(labels) & set(terms):
            return values
        frames.check_same_names(labels, terms, "columns", "penalty")
        index = frames.index_of(penalty)
        rows = () if index is None else tuple(map(str, index))
        rows = rows if set(rows) == set(terms) else labels
        return values[[rows.index(t) for t in terms]][:, [labels.index(t) for t in terms]]
    named = frames.by_term("penalty", penalty, terms)
    labelled = {f"penalty[{name!r}]": value for name, value in named.items()}
    one, *values = as_arrays(penalty=1.0, **labelled)
    for label, value in zip(labelled, values, strict=True):
        if value.ndim:
            raise ValueError(f"{label} has shape {tuple(value.shape)}, but must be a number.")
    xp = namespace(one)
    factors = {name: xp.astype(a, one.dtype) for name, a in zip(named, values, strict=True)}
    return xp.stack([factors.get(term, one) for term in terms])


def _check_matrix(matrix: Array) -> Array:
    """Raise unless it is symmetric and semidefinite, in any units. Returns whether it is."""
    ops, p = backend_of(matrix), matrix.shape[0]
    xp = ops.xp
    allowed = MATRIX_ROUNDING * p * float_limits(xp, matrix.dtype)[0]
    with ops.scope(matrix):
        matrix = xp.astype(matrix, ops.widest_float(matrix))[None, ...]
        sizes = xp.sqrt(xp.abs(diagonal(matrix)))
        unit = matrix / or_one(sizes) / or_one(sizes).mT
        root = ops.cholesky(unit + allowed * ops.eye(p, unit))
        rules = {
            "has NaN or inf, but must be finite.": xp.isfinite(matrix),
            "is not symmetric. For differences D, pass D.T @ D.": abs(unit - unit.mT) <= allowed,
            "has a negative eigenvalue, but must be positive semidefinite.": (
                xp.isfinite(diagonal(root)) & ((sizes > 0) | (matrix == 0))
            ),
        }
    for fault, holds in rules.items():
        if known_to_fail(holds):
            raise ValueError(f"The penalty matrix {fault}")
    return xp.all(xp.concat(list(rules.values())))
