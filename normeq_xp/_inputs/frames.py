"""Data frames and series of any library that narwhals knows, as host arrays with names."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
from narwhals import dependencies as kinds

from .._backends import Array, host

Names = tuple[str, ...]

#: Integers below this differ by far more than float32's rounding.
LARGEST_COUNT = 2**16

#: float64 holds the integers below this, and any other of 64 bits less its remainder by the next.
LARGEST_EXACT, LOW_BITS = 2**53, 2**11

#: A message names no more columns than this.
MOST_NAMED = 5

#: A message quotes no more characters of a value than this.
LONGEST_QUOTE = 40


def is_labelled(value: Any) -> bool:
    return not _is_plain(value) and (_is_frame(value) or _is_series(value))


def column_names(value: Any) -> Names | None:
    if _is_plain(value):
        return None
    if _is_frame(value):
        return tuple(str(name) for name in _frame(value).columns)
    name = getattr(value, "name", None) if _is_series(value) else None
    return None if name is None or name == "" else (str(name),)


def read(value: Any, argument: str) -> tuple[Array, list[Any], Array | None]:
    """The values; the type of each column; and what the values lack of its long integers, if any.

    Missing values become NaN. A pandas frame of one NumPy type is not copied.
    """
    np = host.xp
    if not _is_frame(value):
        series = nw.from_native(value, series_only=True)
        if _has_gaps_in_integers(series):
            values, dtypes, low = read(series.alias("values").to_frame().to_native(), argument)
            return values[:, 0], dtypes, low if low is None else low[:, 0]
        values = _numbers(series, argument)
        return values, [values.dtype], None
    frame = _frame(value)
    if frame.implementation.is_pandas() and len(types := set(frame.to_native().dtypes)) == 1:
        (dtype,) = types
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return frame.to_native().to_numpy(), [dtype], None

    columns, refused, gaps = [], {}, {}
    for place, name in enumerate(frame.columns):
        if _has_gaps_in_integers(column := frame.get_column(name)):
            gaps[place], column = column.is_null().to_numpy(), column.fill_null(0)
        try:
            columns.append(_numbers(column, f"{argument} column {str(name)!r}"))
        except TypeError as error:
            refused[str(name)] = error
    if refused:
        first, *others = refused
        also = f" The same goes for {listed(others)}." if others else ""
        raise TypeError(f"{refused[first]}{also}")
    if not columns:
        return np.empty((len(frame), 0)), [], None
    # Flags and counts do not widen the results of float32 columns.
    types = {column.dtype for column in columns if column.dtype.kind in "fc"} or {np.float64}
    sizes = [0 if a.dtype.kind in "fc" else abs(1.0 * a).max(initial=0) for a in columns]
    if max(sizes) >= LARGEST_COUNT:
        types.add(np.float64)
    low = None
    if max(sizes) >= LARGEST_EXACT:
        lows = [
            a % LOW_BITS if size >= LARGEST_EXACT else np.zeros(len(a), a.dtype)
            for a, size in zip(columns, sizes, strict=True)
        ]
        columns = [a - b if b.any() else a for a, b in zip(columns, lows, strict=True)]
        low = np.stack(lows, dtype=float).T
    values = np.stack(columns, dtype=np.result_type(np.float32, *types), casting="unsafe").T
    for place, missing in gaps.items():
        values[missing, place] = np.nan
    return values, [column.dtype for column in columns], low


def select(value: Any, names: Sequence[str]) -> Any:
    """The columns called `names`, in that order. Unlabelled input is left as it is."""
    if _is_frame(value):
        frame = _frame(value)
        places = _places(frame.columns, names)
        return value if places == list(range(len(frame.columns))) else frame[:, places].to_native()
    if not _is_series(value):
        return value
    if is_row(value, names):
        return value.iloc[_places(value.index, names)]
    if len(names) == 1 and isinstance(label := getattr(value, "name", None), str) and label:
        _places([label], names)
    return value


def frame_like(frame: Any, values: Array, names: Sequence[str]) -> Any:
    """`values` as a frame of the library of `frame`, and with its index."""
    values = host.xp.ascontiguousarray(values)  # Polars may take a square one for its transpose
    made = nw.from_numpy(
        values, schema=list(names), backend=_frame(frame).implementation
    ).to_native()
    if (index := index_of(frame)) is not None:
        made.index = index
    return made


def wants_frame(as_frame: bool, X: Any) -> bool:
    if as_frame and not _is_frame(X):
        raise TypeError(f"as_frame needs X to be a data frame, but it is a {type(X).__name__}.")
    return as_frame


def by_target(value: Any, names: Names | None, argument: str) -> Any:
    """A frame, or one row of it, with its targets in the order of `names`."""
    if not names or len(names) == 1:  # a lone target is paired whatever it is called
        return value
    if is_row(value, names):
        check_same_names(tuple(map(str, value.index)), names, "targets", argument)
    elif _is_frame(value):
        check_same_names(column_names(value) or (), names, "targets", argument)
    return select(value, names)


def check_same_names(found: Names, expected: Names, kind: str, argument: str) -> None:
    if sorted(found) != sorted(expected):
        odd = sorted(set(found) ^ set(expected))
        raise ValueError(
            f"{argument} has the {kind} {listed(found)}, in place of {listed(expected)}. They are "
            f"matched by name, and these have no match: {listed(odd)}. Rename or select them."
        )


def is_row(value: Any, names: Sequence[str]) -> bool:
    """Whether `value` is one row of a pandas frame, and so has column names for an index."""
    index = index_of(value) if _is_series(value) else None
    if index is None:
        return False
    if len(names) == 1:  # or it is the one column, and its index may hold anything
        return any(isinstance(label, str) and label == names[0] for label in index)
    return any(isinstance(label, str) for label in index) or set(names) <= set(map(str, index))


def check_aligned(**values: Any) -> None:
    """Rows are paired by position, so pandas indexes that say otherwise are a mistake."""
    indexes = [(name, index) for name, v in values.items() if (index := index_of(v)) is not None]
    for name, index in indexes[1:]:
        first, reference = indexes[0]
        if len(index) == len(reference) and not _have_same_labels(index, reference):
            raise ValueError(
                f"{name} and {first} have different indexes, so their rows may not match. "
                f"Use {name}.loc[{first}.index] to pair them by label, "
                f"or {name}.to_numpy() to pair them by position."
            )


def objects_to_floats(objects: Array, label: str) -> Array:
    """Python numbers of any kind. Text is refused even where it would parse."""
    if objects.ndim > 1 and objects.size:
        columns = enumerate(host.xp.moveaxis(objects, -1, 0))
        floats = [objects_to_floats(a.ravel(), f"{label} column {i}") for i, a in columns]
        return host.xp.stack(floats, axis=-1).reshape(objects.shape)
    missing = getattr(kinds.get_pandas(), "NA", None)

    def to_float(item: Any) -> float:
        if item is None or item is missing:
            return float("nan")
        if isinstance(item, str | bytes):
            raise TypeError(_text_refusal(objects, label))
        if not hasattr(item, "__float__") or hasattr(item, "__len__"):
            raise TypeError(not_numbers(label, f"{type(item).__name__} values"))
        return float(item)

    return host.xp.vectorize(to_float, otypes=[float])(objects)


def not_numbers(label: str, what: str) -> str:
    return f"{label} holds {what}, not numbers. Encode it as numbers, or leave it out."


def by_term(argument: str, given: Any, terms: Names) -> dict[str, Any]:
    """The items of a mapping or a series, whose keys must be among the `terms`."""
    named = {str(term): value for term, value in given.items()}
    if unknown := sorted(set(named) - set(terms)):
        raise ValueError(f"{argument} names {listed(unknown)}, but the terms are {listed(terms)}.")
    return named


def listed(labels: Sequence[Any], most: int = MOST_NAMED) -> str:
    more = len(labels) - most
    return ", ".join(map(repr, labels[:most])) + (f" and {more} more" if more > 0 else "")


def _is_frame(value: Any) -> bool:
    return not _is_plain(value) and (kinds.is_into_dataframe(value) or _is_record_batch(value))


def _is_series(value: Any) -> bool:
    return not _is_plain(value) and kinds.is_into_series(value)


def _is_plain(value: Any) -> bool:
    """Asking narwhals about these would be a sixth of the time of a small fit."""
    is_numeric = isinstance(value, (host.xp.ndarray, float, int))
    return is_numeric or value is None or type(value) in (list, tuple)


def _is_record_batch(value: Any) -> bool:
    arrow = kinds.get_pyarrow()
    return arrow is not None and isinstance(value, arrow.RecordBatch)


def _frame(value: Any) -> "nw.DataFrame[Any]":
    if _is_record_batch(value):  # what a Parquet reader yields, and narwhals does not take
        value = kinds.get_pyarrow().Table.from_batches([value])
    frame: nw.DataFrame[Any] = nw.from_native(value, eager_only=True)
    return frame


def index_of(value: Any) -> Any:
    if _is_plain(value):
        return None
    value = nw.to_native(value, pass_through=True)
    has_index = kinds.is_pandas_like_dataframe(value) or kinds.is_pandas_like_series(value)
    return value.index if has_index else None


def _have_same_labels(index: Any, other: Any) -> bool:
    # `equals` is false for equal labels of which one set has a nullable type.
    return bool(index.equals(other) or index.astype(object).equals(other.astype(object)))


def _places(labels: Sequence[Any], names: Sequence[str]) -> list[int]:
    places = {str(label): i for i, label in enumerate(labels)}
    if missing := [name for name in names if name not in places]:
        raise ValueError(
            f"X lacks columns that were fitted: {listed(missing)}. It has {listed(list(places))}."
        )
    return [places[name] for name in names]


def _has_gaps_in_integers(column: "nw.Series[Any]") -> bool:
    """Such a column would come out of its library as floats, and rounded."""
    return column.dtype.is_integer() and column.null_count() > 0


def _numbers(column: "nw.Series[Any]", label: str) -> Array:
    dtype = column.dtype
    if dtype.is_temporal() or dtype.is_nested() or dtype in (nw.Categorical, nw.Enum):
        raise TypeError(not_numbers(label, f"{dtype.base_type().__name__.lower()} values"))
    if dtype in (nw.Boolean, nw.Decimal, nw.Int128, nw.UInt128):
        # NumPy would get these as objects, or not at all.
        column = column.cast(nw.Int8 if dtype == nw.Boolean else nw.Float64)
    values = host.xp.asarray(column.to_numpy())
    return values if values.dtype.kind in "biufc" else objects_to_floats(values, label)


def _text_refusal(objects: Array, label: str) -> str:
    """Quotes the likely reason that a reader kept a column as text: a `?`, or a padded number."""
    texts = {item: None for item in objects.ravel().tolist() if isinstance(item, str | bytes)}
    words = [text for text in texts if not _spells_a_number(text)]
    worst = words[0] if words else max(texts, key=lambda text: text != text.strip())
    what = f"text such as {worst[:LONGEST_QUOTE]!r}"
    if len(words) == len(texts):
        return not_numbers(label, what)
    return (
        f"{label} holds {what}, so its numbers are text too. Convert it, or tell the file's "
        "reader about its header, padding or marks for missing values."
    )


def _spells_a_number(text: str | bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
