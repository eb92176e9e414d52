"""A label for each row, of any kind, as sorted distinct labels and a code for each row.

The labels set the shapes of results, so they are always read on the host.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals as nw

from .._backends import Array, backend_of, host
from . import frames
from .arrays import LISTS, check_unmasked

np = host.xp


class Groups(NamedTuple):
    """Two NumPy arrays, with `labels[codes]` the caller's own labels."""

    labels: Array  #: (G,), sorted
    codes: Array  #: (rows,), integers from 0 to G - 1


@dataclass(frozen=True, eq=False)
class Labels:
    """Sorted labels that compare as a whole, so that they can be part of a pytree's structure."""

    values: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return len(self.values)

    def places_of(self, value: Any, name: str, rows: int) -> Array:
        """Where each row's label is among ours."""
        labels, codes = check_labels(value, name, rows)
        try:
            places = np.searchsorted(self.values, labels) % len(self.values)
            unseen = labels[self.values[places] != labels]
        except TypeError:  # they are of another kind
            places, unseen = codes, labels
        if unseen.size:
            raise ValueError(
                f"{name} has labels that were not fitted: {frames.listed(unseen.tolist())}."
            )
        return places[codes]


def check_labels(value: Any, name: str, rows: int) -> Groups:
    """`name` is what messages call the argument."""
    labels = on_host(value, name)
    if labels.shape != (rows,):
        raise ValueError(
            f"{name} has shape {labels.shape}, but needs a label for each row: ({rows},)."
        )
    try:
        groups = _numbered(labels)
        if np.all(groups.labels == groups.labels) and None not in groups.labels[:1].tolist():
            return groups
    except TypeError:
        pass
    raise ValueError(f"{name} has missing labels, or labels of mixed kinds. Give each row one.")


def on_host(value: Any, name: str) -> Array:
    """Labels or row numbers from a list, a series or any array library. Missing ones stay so."""
    check_unmasked(name, value)
    if frames.is_labelled(value):
        table = nw.from_native(value, eager_only=True, allow_series=True)
        if isinstance(table, nw.DataFrame):
            if len(table.columns) != 1:
                raise ValueError(f"{name} has {len(table.columns)} columns. Combine them into one.")
            table = table[:, 0]
        return np.full(len(table), None) if table.null_count() else np.asarray(table.to_native())
    if hasattr(value, "__dlpack__"):
        if backend_of(value).is_traced(value):
            raise TypeError(
                f"{name} is traced, but its values set the shape of the result. "
                "Close over them in place of passing them to the compiled function."
            )
        return backend_of(value).to_host(value)
    array = np.asarray(value)
    # NumPy would spell out a NaN or a number that stands among text.
    return (
        np.array(value, object) if isinstance(value, LISTS) and array.dtype.kind == "U" else array
    )


def _numbered(labels: Array) -> Groups:
    if labels.dtype == object:  # hashing them is many times faster than sorting them
        items = labels.tolist()
        codes = {label: code for code, label in enumerate(sorted(set(items)))}
        return Groups(np.fromiter(codes, object), np.fromiter(map(codes.get, items), np.intp))
    if labels.dtype.kind == "i" and labels.size:
        least = labels.min()
        if int(labels.max()) - int(least) < labels.size:  # and so is counting these
            offsets = np.subtract(labels, least, dtype=np.intp)
            present = np.bincount(offsets) > 0
            distinct = (np.flatnonzero(present) + least).astype(labels.dtype)
            return Groups(distinct, (np.cumsum(present) - 1)[offsets])
    return Groups(*np.unique(labels, return_inverse=True))
