"""The only code that names an array library.

`backend_of(array)` gives the array's namespace and the few operations that the standard lacks.
A library's module is imported when the first of its arrays is seen.
"""

import sys
from importlib import import_module
from typing import Any

import array_api_compat

from .numpy_inverse import ImplicitInverse
from .portable import Backend
from .sparse import is_sparse
from .tree import Array, map_arrays

__all__ = ["Array", "Backend", "backend_of", "host", "map_arrays", "namespace", "register_result"]

#: The first with `take_along_axis`, `nextafter`, and numbers as operands of `where`.
OLDEST_STANDARD = "2024.12"

_LIBRARIES = ("numpy", "jax", "torch", "cupy", "dask")
_by_array_type: dict[type, Backend] = {}
_by_namespace: dict[Any, Backend] = {}


def backend_of(array: Array) -> Backend:
    """The backend for `array`. All arrays of one library share one object."""
    try:
        return _by_array_type[type(array)]
    except KeyError:
        return _by_array_type.setdefault(type(array), _find_backend(array))


def _find_backend(array: Array) -> Backend:
    if is_sparse(array):
        return _load("sparse")
    for library in _LIBRARIES:
        if getattr(array_api_compat, f"is_{library}_array")(array):
            return _load(library)
    xp = array_api_compat.array_namespace(array)
    if (version := xp.__array_api_version__) < OLDEST_STANDARD:
        raise TypeError(
            f"{xp.__name__} follows version {version} of the array API, and normeq_xp needs "
            f"{OLDEST_STANDARD} or later. Upgrade it, or convert the arrays to NumPy."
        )
    return _by_namespace.setdefault(xp, Backend(xp))


def _load(library: str) -> Backend:
    backend: Backend = import_module(f"{__name__}.{library}_backend").BACKEND
    return backend


def namespace(array: Array) -> Any:
    """The array API namespace of `array`."""
    return (_by_array_type.get(type(array)) or backend_of(array)).xp


def register_result(cls: type) -> None:
    """Make a result dataclass a JAX pytree, if the program uses JAX."""
    if sys.modules.get("jax"):
        from .jax_results import register_dataclass

        register_dataclass(cls)


host = _load("numpy")
"""The backend of lists, data frames and files."""

_by_array_type[ImplicitInverse] = host
