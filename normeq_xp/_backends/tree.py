"""Nested tuples and dicts of arrays: how state passes between solvers and backends."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

Array: TypeAlias = Any
Tree = TypeVar("Tree")
Result = TypeVar("Result")


def map_arrays(function: Callable[..., Array], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to matching arrays of the trees. Other leaves are kept from the first."""
    node: Any = tree
    if isinstance(node, tuple):
        if others:
            children = [map_arrays(function, *group) for group in zip(node, *others, strict=True)]
        else:  # the same in half the time, which a small fit notices
            children = [map_arrays(function, child) for child in node]
        node = node._make(children) if hasattr(node, "_make") else tuple(children)
    elif hasattr(node, "shape"):
        node = function(node, *others)
    elif isinstance(node, dict):
        node = {k: map_arrays(function, v, *(o[k] for o in others)) for k, v in node.items()}  # type: ignore[index]
    return node  # type: ignore[no-any-return]


def arrays_in(tree: Any) -> list[Array]:
    """The arrays of a tree, in order."""
    found: list[Array] = []
    map_arrays(found.append, tree)
    return found


def first_array(tree: Any) -> Array:
    """The first of `arrays_in(tree)`, or None."""
    if not isinstance(tree, (tuple, dict)):
        return tree if hasattr(tree, "shape") else None
    for node in tree.values() if isinstance(tree, dict) else tree:
        if (found := first_array(node)) is not None:
            return found
    return None


def slice_rows(rows: Tree, start: int, stop: int) -> Tree:
    """Rows `start` to `stop` of each `(batch, rows, columns)` array."""
    return map_arrays(lambda a: a[:, start : min(stop, a.shape[1]), :], rows)


def with_arrays(tree: Tree, arrays: Iterable[Array]) -> Tree:
    """With these in place of `arrays_in(tree)`."""
    given = iter(arrays)
    return map_arrays(lambda _: next(given), tree)
