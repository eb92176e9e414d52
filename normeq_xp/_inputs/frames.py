"""Data frames and series of any library that narwhals knows, as host arrays with names."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
from narwhals.dependencies import is_into_dataframe, is_into_series

from .._backends import Array, host

Names = tuple[str, ...]


def is_labelled(value: Any) -> bool:
    return is_into_dataframe(value) or is_into_series(value)


def column_names(value: Any) -> Names | None:
    if is_into_dataframe(value):
        return tuple(str(name) for name in nw.from_native(value, eager_only=True).columns)
    name = getattr(value, "name", None) if is_into_series(value) else None
    return None if name in (None, "") else (str(name),)


def to_array(value: Any, argument: str) -> Array:
    """Missing values become NaN."""
    data = nw.from_native(value, eager_only=True, allow_series=True)
    if isinstance(data, nw.Series):
        return _numbers(data, argument)
    columns = [
        _numbers(data.get_column(name), f"{argument} column {name!r}") for name in data.columns
    ]
    return host.xp.stack(columns).T if columns else host.xp.empty((len(data), 0))


def select(value: Any, names: Sequence[str]) -> Any:
    """The columns called `names`, in that order. Unlabelled input is left as it is."""
    if is_into_dataframe(value):
        frame = nw.from_native(value, eager_only=True)
        return frame[:, _places(frame.columns, names)].to_native()
    index = _index(value)
    if index is not None and len(names) > 1 and any(isinstance(label, str) for label in index):
        return value.iloc[_places(index, names)]  # one row of a pandas frame
    return value


def check_aligned(**values: Any) -> None:
    """Rows are paired by position, so pandas indexes that say otherwise are a mistake."""
    indexes = [(name, index) for name, v in values.items() if (index := _index(v)) is not None]
    for name, index in indexes[1:]:
        first, reference = indexes[0]
        if len(index) == len(reference) and not index.equals(reference):
            raise ValueError(
                f"{name} and {first} have different indexes, so their rows may not match. "
                f"Use {name}.loc[{first}.index] to pair them by label, "
                f"or {name}.to_numpy() to pair them by position."
            )


def _index(value: Any) -> Any:
    if not nw.dependencies.is_pandas_like_dataframe(value):
        return value.index if nw.dependencies.is_pandas_like_series(value) else None
    return value.index


def _places(labels: Sequence[Any], names: Sequence[str]) -> list[int]:
    places = {str(label): i for i, label in enumerate(labels)}
    if missing := [name for name in names if name not in places]:
        raise ValueError(f"X lacks columns that were fitted: {', '.join(map(repr, missing))}.")
    return [places[name] for name in names]


def _numbers(column: "nw.Series[Any]", label: str) -> Array:
    if column.dtype == nw.Object:
        return objects_to_floats(column.to_numpy(), label)
    if not (column.dtype.is_numeric() or column.dtype == nw.Boolean):
        raise TypeError(not_numbers(label, f"{column.dtype.base_type().__name__} values"))
    return column.cast(nw.Float32 if column.dtype == nw.Float32 else nw.Float64).to_numpy()


def objects_to_floats(objects: Array, label: str) -> Array:
    """Python numbers of any kind. Text is refused even where it would parse."""

    def to_float(item: Any) -> float:
        if item is None:
            return float("nan")
        if isinstance(item, str | bytes) or not hasattr(item, "__float__"):
            raise TypeError(not_numbers(label, f"{type(item).__name__} values such as {item!r}"))
        return float(item)

    return host.xp.vectorize(to_float, otypes=[float])(objects)


def not_numbers(label: str, what: str) -> str:
    return f"{label} holds {what}, not numbers. Encode text and dates as numbers, or drop them."
