"""CuPy computes on the current device, so each public call first enters that of its arrays."""

import sys
from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from types import FunctionType
from typing import Any

PACKAGE = __name__.partition(".")[0]

#: The methods that Python calls for the user, and that may compute.
OPERATORS = {
    *("__add__", "__radd__", "__mul__", "__rmul__", "__getitem__"),
    *("__repr__", "__str__", "_repr_html_"),
}


def enter_devices(module: dict[str, Any]) -> None:
    """Wrap the functions that a `module` exports, and the methods of its classes."""
    for name in module["__all__"]:
        if isinstance(export := module[name], type):
            for kind in filter(_is_ours, export.__mro__):
                _wrap_members(kind)
        else:
            module[name] = on_its_device(export)
            module[name].__module__ = module["__name__"]  # where `pickle` will find it


def _wrap_members(kind: type) -> None:
    for name, member in list(vars(kind).items()):
        if name.startswith("_") and name not in OPERATORS:
            continue
        if isinstance(member, cached_property):
            member.func = on_its_device(member.func)
        elif isinstance(member, property):
            setattr(kind, name, member.getter(on_its_device(member.fget)))
        elif isinstance(member, (staticmethod, classmethod)):
            setattr(kind, name, type(member)(on_its_device(member.__func__)))
        elif isinstance(member, FunctionType):
            setattr(kind, name, on_its_device(member))


def on_its_device(function: Any) -> Callable[..., Any]:
    if hasattr(function, "enters_device"):  # it belongs to a base of several classes
        return function  # type: ignore[no-any-return]

    @wraps(function)
    def entering(*args: Any, **kwargs: Any) -> Any:
        if not (cupy := sys.modules.get("cupy")):
            return function(*args, **kwargs)
        # `self` comes last, since an estimator may be fitted again on another device.
        given = *args[1:], *kwargs.values(), *args[:1]
        if (array := _first(cupy.ndarray, given)) is None:
            return function(*args, **kwargs)
        with array.device:
            return function(*args, **kwargs)

    vars(entering)["enters_device"] = True
    return entering


def _first(kind: type, values: Iterable[Any]) -> Any:
    """The first array of this `kind` among `values`, or held by one of our objects there."""
    for value in values:
        if isinstance(value, kind):
            return value
        if any(map(_is_ours, type(value).__mro__)):
            parts = value if isinstance(value, tuple) else getattr(value, "__dict__", {}).values()
            if (found := _first(kind, parts)) is not None:
                return found
    return None


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == PACKAGE
