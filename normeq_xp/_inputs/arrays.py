"""Arguments of any kind as arrays of one library, on one device."""

from collections import deque
from functools import cache
from math import inf
from typing import Any

from array_api_compat import is_array_api_obj

from .._backends import Array, Backend, backend_of, host
from . import frames

#: What messages call NumPy's kinds of value that are not numbers. The rest are records.
KINDS_REFUSED = {"m": "date", "M": "date", "S": "text", "U": "text", "T": "text"}

#: The containers in which rows are collected.
LISTS = (list, tuple, deque)

#: The arguments that may be None, and then stay None.
OPTIONAL = ("weights", "learning_rate", "penalty", "bounds")


def as_arrays(*, allow_complex: bool = False, **arguments: Any) -> list[Any]:
    """The arguments as arrays, in order and in their own number types.

    Lists and data frames become NumPy arrays, and those join the one other library present.
    """
    foreign = {}
    for name, value in arguments.items():
        if value is not None or name not in OPTIONAL:
            arguments[name] = array = as_array(value, name, allow_complex)
            if backend_of(array) is not host:
                foreign[name] = array
    if not foreign:
        return list(arguments.values())
    like = _common_home(foreign)
    return [a if a is None or name in foreign else move(a, like) for name, a in arguments.items()]


def common_backend(*arrays: Array | None) -> Backend:
    """The backend of results of `as_arrays`, where NumPy arrays may stand beside lazy ones."""
    for array in arrays:
        if array is not None and (ops := backend_of(array)) is not host:
            return ops
    return host


def shape_of(array: Array) -> tuple[Any, ...]:
    return known_shape(array.shape)


def known_shape(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """With infinity, which unlike NaN equals itself, for a size that is not yet known."""
    return tuple(inf if isinstance(size, float) else size for size in shape)


def known_to_fail(condition: Array) -> bool:
    """Whether `condition` is false anywhere. Under tracing that cannot be known."""
    ops = backend_of(condition)
    if ops.is_traced(condition):
        return False
    holds = ops.xp.all(condition) if condition.ndim else condition
    if ops.is_traced(holds):  # inside `jit`, even work on constants is traced
        return False
    return not (ops.to_host(holds) if ops.compiles else holds)  # JAX may forbid an implicit copy


def to_host(values: Any) -> Array:
    """Numbers of any library and device, as a NumPy array."""
    (array,) = as_arrays(values=values)
    return backend_of(array).to_host(array)


def float_type(*arrays: Array) -> Any:
    """The type of results computed from `arrays`: float32, unless one needs or may need more."""
    ops = backend_of(arrays[0])
    for array in arrays:
        if not _is_narrow(ops.xp, array.dtype):
            return ops.widest_float(arrays[0])
    return ops.xp.float32


@cache
def _is_narrow(xp: Any, dtype: Any) -> bool:
    return bool(
        xp.isdtype(dtype, ("real floating", "complex floating")) and xp.finfo(dtype).bits <= 32
    )


def check_unmasked(name: str, value: Any) -> None:
    """Making an array of `value` drops its mask, and those of any rows that it lists."""
    ma = host.xp.ma
    if ma.is_masked(value):
        raise ValueError(f"{name} has masked values. Drop those rows, or fill them in.")
    kinds = set(map(type, value)) if isinstance(value, LISTS) else ()
    if any(issubclass(kind, (ma.MaskedArray, *LISTS)) for kind in kinds):
        for item in value:
            check_unmasked(name, item)


def as_array(value: Any, name: str, allow_complex: bool = False) -> Array:
    np = host.xp
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if type(value) in (float, np.float64):
        return np.asarray(value)
    if value is None:
        raise TypeError(f"{name} is None, not numbers.")
    elif frames.is_labelled(value):
        array = frames.read(value, name)[0]
    elif _is_sparse(value):
        raise TypeError(
            f"{name} is sparse, but only the X of a fit or a prediction may be, and only as one of "
            "SciPy's arrays or matrices. Make it dense first."
        )
    elif hasattr(type(value), "collect"):
        raise TypeError(f"{name} is a lazy frame. Call its collect() first.")
    elif hasattr(type(value), "to_dask_array"):
        raise TypeError(f"{name} is a Dask frame. Call its to_dask_array(), which reads nothing.")
    elif is_array_api_obj(value) and backend_of(value) is not host:
        array = value
    else:
        check_unmasked(name, value)
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None

    ops = backend_of(array)
    if ops is host and array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        array = array.astype(np.float32)  # bfloat16, as JAX hands it to the host
    if ops is host and array.dtype.kind not in "biufc":
        if array.dtype.kind != "O":
            kind = KINDS_REFUSED.get(array.dtype.kind, "record")
            raise TypeError(frames.not_numbers(name, f"{kind} values ({array.dtype})"))
        array = frames.objects_to_floats(array, name)
    if not allow_complex and ops.xp.isdtype(array.dtype, "complex floating"):
        raise TypeError(f"{name} is complex. Only lstsq solves complex problems.")
    return array


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "todense") or "sparse" in str(getattr(value, "layout", ""))


def _common_home(arrays: dict[str, Array]) -> Array:
    """One of `arrays`, after checking that all share its library and device."""
    (first, like), *_ = arrays.items()
    ops = backend_of(like)
    for name, array in arrays.items():
        if backend_of(array) is not ops:
            raise TypeError(
                f"{first} is an array of {ops.name} and {name} of {backend_of(array).name}. "
                "Convert one of them: only NumPy arrays join another library."
            )
    placed = [(name, at) for name, a in arrays.items() if (at := ops.location(a)) is not None]
    for name, at in placed[1:]:
        if at != placed[0][1]:
            raise ValueError(
                f"{placed[0][0]} is on device {placed[0][1]} and {name} on device {at}. "
                "Move them to one device."
            )
    return like


def move(array: Array, like: Array) -> Array:
    """A host array on the device of `like`, as a float that the device has."""
    ops = backend_of(like)
    single = float_type(array) == host.xp.float32 or ops.widest_float(like) == ops.xp.float32
    if array.dtype.kind == "c":
        array = array.astype("complex64" if single else "complex128", copy=False)
    else:
        array = array.astype("float32" if single else "float64", copy=False)
    with ops.scope(like):
        return ops.asarray(array, like)
