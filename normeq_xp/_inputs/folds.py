"""From the caller's `cv` to weights: a fold's training and test rows are the table, reweighted."""

from collections.abc import Iterable
from itertools import chain, islice
from numbers import Integral
from operator import length_hint
from typing import Any, NamedTuple

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._design.design import Design
from . import frames
from .labels import check_labels, on_host
from .options import MAX_ELEMENTS, whole_number
from .problem import Problem

np = host.xp

#: Each fold is a whole fit, so many more would take minutes even on a small table.
MOST_FOLDS = 2000


class Folds(NamedTuple):
    """Splits of the rows, shared by a batch. One of `labels` and `uses` is None."""

    labels: Array  #: (batch, m, 1): the fold that tests each row, or -1. The others train on it.
    uses: Array  #: (batch, m, 2 F): how often each fold trains on each row, and tests it
    total: int  #: F
    longest: int  #: the most test rows of any fold

    def for_batch(self, size: int) -> "Folds":
        return map_arrays(lambda a: namespace(a).broadcast_to(a, (size, *a.shape[1:])), self)

    def numbers(self, like: Array) -> Array:
        """Of all the folds, as `split` takes them."""
        ops = backend_of(like)
        return ops.xp.astype(ops.arange(self.total, like), ops.xp.int32)

    def split(self, design: Design, number: Array) -> tuple[Design, Design]:
        """The training rows and the test rows of a fold."""
        if self.labels is None:
            train, test = (
                namespace(number).take(self.uses, 2 * number[None] + i, axis=2) for i in (0, 1)
            )
        else:
            train, test = self.labels != number, self.labels == number
        return design.reweighted(train), design.marked(test, self.longest)


def check_folds(cv: Any, seed: Any, problem: Problem, X: Any, y: Any) -> Folds:
    """`X` and `y` are the caller's own, for a splitter to read."""
    rows = problem.layout.rows
    if isinstance(cv, Integral):
        folds = _from_labels(_equal_folds(cv, seed, rows))
    elif seed is not None:
        raise ValueError("seed shuffles the rows only when cv is a number of folds.")
    elif not _describes_splits(cv):
        raise TypeError(
            f"cv must be a number of folds, a label for each row, or a splitter, not {cv!r}."
        )
    elif hasattr(cv, "get_n_splits") or not isinstance(cv, Iterable):
        if hasattr(cv, "get_n_splits"):
            _check_count(cv.get_n_splits(*_readable(problem)))
        folds = _from_splits(cv.split(*_readable(problem)), rows)
    else:
        items = iter(() if hasattr(cv, "shape") else cv)
        first = list(islice(items, 1))  # splits are large, so they are drawn one at a time
        if hasattr(cv, "shape") or not _holds_pairs(first):
            frames.check_aligned(X=X, y=y, cv=cv)
            folds = _from_labels(_numbered([*first, *items] if first else cv, rows))
        else:
            _check_count(length_hint(cv))
            folds = _from_splits(chain(first, items), rows)
    return map_arrays(lambda a: backend_of(problem.X).asarray(a[None], problem.X), folds)


def _check_count(count: int) -> None:
    if count > MOST_FOLDS:
        raise ValueError(
            f"cv has too many folds: the limit is {MOST_FOLDS:,}. Use fewer, or for leave-one-out "
            "use ridge_cv with cv=None, which costs a few fits."
        )


def _describes_splits(cv: Any) -> bool:
    if isinstance(cv, str | bytes | type):  # text has `split` too, and so has a splitter's class
        return False
    return hasattr(cv, "split") or isinstance(cv, Iterable)


def _equal_folds(count: Any, seed: Any, rows: int) -> Array:
    """The labels of scikit-learn's `KFold`, with `seed` as its `random_state`."""
    count = whole_number("cv", count, 2)
    if count > rows:
        raise ValueError(f"cv asks for {count} folds, but there are only {rows} rows.")
    numbers = np.arange(count, dtype=np.int32)
    labels = np.repeat(numbers, rows // count + (numbers < rows % count))
    if seed is not None:
        order = np.random.RandomState(whole_number("seed", seed, 0)).permutation(rows)
        labels[order] = labels.copy()
    return labels


def _readable(problem: Problem) -> tuple[Array, Array | None]:
    """What a splitter gets: the number of rows, and y where it is one problem's, on the host."""
    on_host = backend_of(problem.y) is host and not problem.layout.batch
    y = problem.y if on_host else None
    return np.broadcast_to(0.0, (problem.layout.rows, 1)), y


def _holds_pairs(items: list[Any]) -> bool:
    return not items or isinstance(items[0], tuple | list)


def _numbered(labels: Any, rows: int) -> Array:
    groups = check_labels(labels, "cv", rows)
    if len(groups.labels) < 2:
        raise ValueError("cv gives every row the same label, but needs at least two folds.")
    return groups.codes.astype(np.int32)


def _from_labels(labels: Array) -> Folds:
    sizes = np.bincount(labels + 1)[1:]
    _check_count(len(sizes))
    return Folds(labels[:, None], None, len(sizes), int(sizes.max()))


def _from_splits(splits: Iterable[Any], rows: int) -> Folds:
    """As labels, for as long as each split trains on all that it does not test, and tests anew."""
    labels = np.full(rows, -1, np.int32)
    labelled, others = 0, list[Array]()
    for number, split in enumerate(splits, 1):
        _check_count(number)
        train, test = _uses(split, rows)
        if not others and np.all(train + test == 1) and np.all(labels[test > 0] < 0):
            labels[test > 0] = labelled
            labelled += 1
            continue
        others += [train, test]
        if (2 * labelled + len(others)) * rows > MAX_ELEMENTS:
            raise ValueError(
                "cv has too many overlapping splits to hold: the limit on splits times rows is "
                f"{MAX_ELEMENTS // 2:,}. Use fewer."
            )
    if not others:
        if not labelled:
            raise ValueError("cv has no splits.")
        return _from_labels(labels)
    earlier = [uses for i in range(labelled) for uses in (labels != i, labels == i)]
    uses = np.stack(earlier + others, axis=1)
    return Folds(None, uses, uses.shape[1] // 2, int(np.count_nonzero(uses[:, 1::2], axis=0).max()))


def _uses(split: Any, rows: int) -> list[Array]:
    """How often each row is among a split's training rows, and among its test rows."""
    sides = [on_host(side, "cv") for side in split]
    sides = [np.flatnonzero(a) if a.dtype == bool and a.shape == (rows,) else a for a in sides]
    if len(sides) != 2 or not all(
        a.ndim == 1 and a.size and a.dtype.kind in "iu" and 0 <= a.min() <= a.max() < rows
        for a in sides
    ):
        raise ValueError(
            "Each split of cv must be a pair, the training rows and the test rows, "
            f"each one or more integers from 0 to {rows - 1}."
        )
    counts = [np.bincount(a.astype(np.intp), minlength=rows) for a in sides]
    return [a.astype(np.int8 if a.max() < 64 else np.int32) for a in counts]
