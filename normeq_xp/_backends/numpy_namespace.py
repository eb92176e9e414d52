"""NumPy's namespace, with the commonest functions going straight to its compiled code.

On a small array their wrappers cost more than their work. Other arguments still get the wrappers.
"""

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from .tree import Array


def _reduction(general: Callable[..., Array], ufunc: Any, dtype: Any = None) -> Any:
    unchanged = "?" if dtype else "fd"  # the types in which one number is its own reduction

    def reduce(a: Array, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        if options or type(a) is not np.ndarray:
            return general(a, axis=axis, keepdims=keepdims, **options)
        if a.size == 1 and a.dtype.char in unchanged and (keepdims or axis is None):
            return a.copy() if keepdims else a.flat[0]
        return ufunc.reduce(a, axis, dtype, None, keepdims)

    return reduce


def _astype(a: Array, dtype: Any, **options: Any) -> Array:
    if type(a) in (np.ndarray, np.float64) and "device" not in options:
        return a.astype(dtype, **options)
    return np.astype(a, dtype, **options)


def _reshape(a: Array, shape: Any, **options: Any) -> Array:
    is_plain = type(a) is np.ndarray and not options
    return a.reshape(shape) if is_plain else np.reshape(a, shape, **options)


def _broadcast_to(a: Array, shape: Any) -> Array:
    is_plain = type(a) is np.ndarray and type(shape) is tuple
    only_adds_axes = is_plain and (1,) * (len(shape) - a.ndim) + a.shape == shape
    return a.reshape(shape) if only_adds_axes else np.broadcast_to(a, shape)


def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    if type(a) is np.ndarray:
        return a.transpose(_moved_axes(a.ndim, source, destination))
    return np.moveaxis(a, source, destination)


@cache
def _moved_axes(ndim: int, source: Any, destination: Any) -> tuple[int, ...]:
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


def _filled_like(general: Callable[..., Array], value: int) -> Any:
    def filled(a: Array, **options: Any) -> Array:
        if options or type(a) is not np.ndarray:
            return general(a, **options)
        (array := np.empty_like(a)).fill(value)
        return array

    return filled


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
    broadcast_to=_broadcast_to,
    moveaxis=_moveaxis,
    zeros_like=_filled_like(np.zeros_like, 0),
    ones_like=_filled_like(np.ones_like, 1),
    isdtype=cache(np.isdtype),
    linalg=_module_like(np.linalg, diagonal=_diagonal),
)
