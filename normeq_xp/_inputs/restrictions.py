"""The hypothesis of a Wald test, `matrix @ params == value`, checked on the host."""

from collections.abc import Mapping
from typing import Any

from scipy.linalg import qr

from .._backends import Array, host
from . import frames
from .arrays import to_host

np = host.xp


def check_restrictions(restrictions: Any, value: Any, terms: frames.Names) -> tuple[Array, Array]:
    """`(r, q)` and `(r,)`, without the rows that follow from the others."""
    matrix, value = _as_matrix(restrictions, terms), to_host(value).astype(float)
    if matrix.ndim != 2 or matrix.shape[1] != len(terms) or not matrix.size:
        raise ValueError(
            f"restrictions has shape {matrix.shape}, but needs a row or more, with a column for "
            f"each of the {len(terms)} terms: {frames.listed(terms)}."
        )
    if value.shape not in ((), (len(matrix),)):
        raise ValueError(
            f"value has shape {value.shape}, but must be a number, or one for each of the "
            f"{len(matrix)} restrictions."
        )
    both = np.column_stack([matrix, np.broadcast_to(value, len(matrix))])
    if not (np.isfinite(both).all() and matrix.any()):
        raise ValueError("restrictions and value must be finite, and restrictions not all zero.")

    scaled = both / _sizes(matrix, axis=1)
    scaled /= _sizes(scaled, axis=0)
    rank = np.linalg.matrix_rank(scaled[:, :-1])
    if np.linalg.matrix_rank(scaled) > rank:
        raise ValueError("The restrictions contradict each other: no parameters give that value.")
    kept = np.sort(qr(scaled[:, :-1].T, mode="r", pivoting=True)[1][:rank])
    return both[kept, :-1], both[kept, -1]


def _as_matrix(restrictions: Any, terms: frames.Names) -> Array:
    if isinstance(restrictions, Mapping):  # its entries could be factors or values
        raise TypeError(
            "restrictions is a mapping. Pass a list of names with their `value`, or a matrix."
        )
    names = [restrictions] if isinstance(restrictions, str) else restrictions
    is_list = isinstance(names, (list, tuple)) or getattr(names, "shape", ())[1:] == ()
    if not (is_list and np.iterable(names) and any(isinstance(name, str) for name in names)):
        if columns := getattr(restrictions, "ndim", 2) == 2 and frames.column_names(restrictions):
            frames.check_same_names(columns, terms, "columns", "restrictions")
        elif frames.is_row(restrictions, terms):
            labels = tuple(map(str, restrictions.index))
            frames.check_same_names(labels, terms, "labels", "restrictions")
        return np.atleast_2d(to_host(frames.select(restrictions, terms))).astype(float)
    if unclear := [name for name in names if terms.count(name) != 1]:
        raise ValueError(
            f"restrictions has {frames.listed(unclear)}, but each name must be that of exactly one "
            f"term. The terms are {frames.listed(terms)}."
        )
    return np.array([[term == name for term in terms] for name in names], float)


def _sizes(a: Array, axis: int) -> Array:
    sizes = abs(a).max(axis=axis, keepdims=True)
    return np.where(sizes > 0, sizes, 1.0)
