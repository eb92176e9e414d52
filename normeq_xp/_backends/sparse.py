"""Recognise sparse tables without importing SciPy's `sparse`, which is slow to load."""

from importlib import import_module
from typing import Any

from .tree import Array


def is_sparse(array: Array) -> bool:
    """Whether `array` is a `SparseTable`."""
    return type(array).__name__ == "SparseTable"


def read_sparse(value: Any) -> tuple[Array, Array | None] | None:
    """`SparseTable.of(value)`, or None unless `value` is one of SciPy's sparse matrices."""
    if not (hasattr(value, "tocsr") and import_module("scipy.sparse").issparse(value)):
        return None
    from .sparse_table import SparseTable

    return SparseTable.of(value)
