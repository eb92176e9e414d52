"""NumPy's namespace, with the commonest functions going straight to its compiled code.

On a small array their wrappers cost more than their work. Other arguments still get the wrappers.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from .tree import Array


def _reduction(general: Callable[..., Array], ufunc: Any, dtype: Any = None) -> Any:
    def reduce(a: Array, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        if options or type(a) is not np.ndarray:
            return general(a, axis=axis, keepdims=keepdims, **options)
        return ufunc.reduce(a, axis, dtype, None, keepdims)

    return reduce


def _astype(a: Array, dtype: Any, **options: Any) -> Array:
    if type(a) is np.ndarray and "device" not in options:
        return a.astype(dtype, **options)
    return np.astype(a, dtype, **options)


def _reshape(a: Array, shape: Any, **options: Any) -> Array:
    is_plain = type(a) is np.ndarray and not options
    return a.reshape(shape) if is_plain else np.reshape(a, shape, **options)


def _diagonal(a: Array) -> Array:
    return a.diagonal(0, -2, -1) if type(a) is np.ndarray else np.linalg.diagonal(a)


def _module_like(module: ModuleType, **replaced: Any) -> Any:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module), __getattr__=partial(getattr, module), **replaced)
    return copy


NAMESPACE = _module_like(
    np,
    sum=_reduction(np.sum, np.add),
    max=_reduction(np.max, np.maximum),
    min=_reduction(np.min, np.minimum),
    any=_reduction(np.any, np.logical_or, bool),
    all=_reduction(np.all, np.logical_and, bool),
    astype=_astype,
    reshape=_reshape,
    linalg=_module_like(np.linalg, diagonal=_diagonal),
)
