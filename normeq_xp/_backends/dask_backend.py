"""Dask: each pass over the rows is one task graph, and all that is small is NumPy.

A task runs the NumPy kernel over one chunk of rows, and a tree of tasks merges the summaries.
Tasks have no side effects, so a scheduler may run them again after it loses a worker.
"""

import asyncio
from collections.abc import Callable
from functools import partial, reduce
from math import isnan
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from array_api_compat.dask import array as xp
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph

from .numpy_backend import BACKEND as HOST
from .portable import Backend
from .threads import blas_threads_borrowed
from .tree import Array, Result, Tree, arrays_in, first_array, map_arrays, with_arrays

#: A task merges this many summaries, and so holds that many `p × p` matrices.
FAN_IN = 8


class _Misaligned(Exception):
    """Chunks of unknown size that were paired turned out to differ in size."""


class DaskBackend(Backend):
    is_lazy = True

    def device(self, array: Array) -> None:
        return None

    def widest_float(self, like: Array) -> Any:
        return HOST.widest_float(like)

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        return np.asarray(values, dtype=dtype)  # Dask computes with NumPy arrays as they are

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def computed(self, arrays: Tree) -> Tree:
        return with_arrays(arrays, _compute(*arrays_in(arrays)))

    def paired(self, arrays: Tree, *, counted: bool = False) -> Tree:
        given = [_checked(a) for a in arrays_in(arrays)]
        # Learning the sizes reads the data, so chunks that are equally many are taken on trust.
        cuts = {(a.numblocks[0], isnan(a.size)) if _is_dask(a) else None for a in given}
        if counted or len(cuts) > 1 or any(isnan(sum(a.shape[1:])) for a in given):
            arrays = map_arrays(_without_empty_chunks, _measured(arrays))
        rows = next(filter(_is_dask, arrays_in(arrays)))
        return map_arrays(lambda a: a if _is_dask(a) else _cut_like(rows, a, axis=0), arrays)

    def beside(self, values: Array, rows: Array) -> Array:
        return _cut_like(rows, values, axis=1)

    def stacked(self, a: Array, shape: tuple[int, ...]) -> Array:
        # Unlike `reshape`, this needs no chunk sizes, and fuses with the tasks on either side.
        axes, added = ("ij", {"b": 1}) if a.ndim == 2 else ("i", {"b": 1, "j": 1})
        meta = np.empty((0, 0, 0), a.dtype)
        return da.blockwise(_as_problem, "bij", a, axes, new_axes=added, meta=meta)

    def block_elements(self, array: Array) -> int:
        return HOST.block_elements(array)

    def fold_rows(
        self,
        kernel: Callable[[Tree], Result],
        merge: Callable[[Result, Result], Result],
        rows: Tree,
        width: int,
        longest: int | None = None,
    ) -> Result:
        def summarise(chunk: Tree) -> Result | None:
            if first_array(chunk).shape[1] == 0:
                return None
            return HOST.fold_rows(kernel, merge, chunk, width, longest)

        def fold(rows: Tree) -> Result | None:
            summaries = _for_each_chunk(summarise, rows)[0, :, 0]
            merge_all = partial(_merge_boxes, merge)
            options = {"dtype": object, "concatenate": False, "meta": np.empty(0, object)}
            total = da.reduction(
                summaries, _first, merge_all, keepdims=True, split_every=FAN_IN, **options
            )
            with blas_threads_borrowed():  # the scheduler's own threads fill the cores
                return _compute(total)[0].item()  # type: ignore[no-any-return]

        try:
            total = fold(rows)
        except _Misaligned:
            total = fold(_measured(rows))
        if total is None:  # every chunk was empty, which a row of weight zero stands for
            blank: Any = _blank_row(rows)
            return HOST.call(kernel, blank._replace(weights=np.zeros((1, 1, 1))))
        return total

    def map_rows(self, kernel: Callable[[Tree], Result], rows: Tree, width: int) -> Result:
        boxes = _for_each_chunk(partial(HOST.map_rows, kernel, width=width), rows)
        example = HOST.call(kernel, _blank_row(rows))
        places = iter(range(len(arrays_in(example))))

        def unboxed(like: Array) -> Array:
            chunks = (1,), first_array(rows).chunks[1], like.shape[2:]
            return boxes.map_blocks(_unbox, next(places), chunks=chunks, meta=like[:0, :0, :0])

        return map_arrays(unboxed, example)

    def sum_by_group(self, a: Array, codes: Array, count: int) -> Array:
        def summarise(rows: tuple[Array, Array]) -> Array:
            return HOST.sum_by_group(rows[0], rows[1][0, :, 0], count)

        return self.fold_rows(summarise, np.add, (a, self.beside(codes[None, :, None], a)), 1)

    def present_rows(self, rows: Tree, marks: Array, most: int) -> Tree:
        rows = _aligned(rows)
        ends = np.cumsum(first_array(rows).chunks[1])
        present = np.unique(np.searchsorted(ends, np.flatnonzero(marks), side="right"))
        return map_arrays(lambda a: a.blocks[:, present.tolist() or [0]], rows)


BACKEND = DaskBackend(xp)


def _is_dask(array: Array) -> bool:
    return isinstance(array, da.Array)


def _compute(*arrays: Array) -> tuple[Array, ...]:
    """`dask.compute`, after a cluster has been told to forget the last graph.

    Passes share keys but fuse them differently, which can fail a scheduler that holds both. A
    client's release is queued on its event loop, where the next graph could overtake it.
    """
    client: Any = getattr(get_scheduler(), "__self__", None)
    if hasattr(client, "sync"):
        client.sync(asyncio.sleep, 0)
    return dask.compute(*arrays)  # type: ignore[no-any-return]


def _new_name() -> str:
    """Left to itself, Dask would name tasks by hashing every array that they hold."""
    return f"normeq_xp-{uuid4().hex}"


def _checked(array: Array) -> Array:
    chunk = array._meta if _is_dask(array) else array
    if type(chunk) not in (np.ndarray, np.memmap) or chunk.dtype.kind not in "biuf":
        raise TypeError(
            f"A Dask array needs plain NumPy chunks of real numbers, but one has "
            f"{type(chunk).__name__} chunks of {chunk.dtype}. Convert it by astype or map_blocks."
        )
    if array.ndim not in (1, 2):
        raise ValueError(
            f"A Dask array has shape {array.shape}, but must be (rows,) or (rows, columns). "
            "For a batch of problems, fit each chunk inside map_blocks."
        )
    return array


def _measured(arrays: Tree) -> Tree:
    """With known chunk sizes, from one read of any source that they share."""
    unknown = [a for a in arrays_in(arrays) if isnan(a.size)]
    shapes = iter(_compute(*(_boxed(np.shape, a) for a in unknown)))

    def sized(a: Array) -> Array:
        if not isnan(a.size):
            return a
        grid = next(shapes)
        edges = (np.moveaxis(grid, axis, -1)[(0,) * (a.ndim - 1)] for axis in range(a.ndim))
        chunks = tuple(tuple(shape[axis] for shape in edge) for axis, edge in enumerate(edges))
        return da.Array(a.dask, a.name, chunks, meta=a._meta)

    return map_arrays(sized, arrays)


def _without_empty_chunks(array: Array) -> Array:
    """Dask's own reductions fail on them."""
    if not _is_dask(array) or all(array.chunks[0]):
        return array
    return array.blocks[np.flatnonzero(array.chunks[0]).tolist() or [0]]


def _cut_like(rows: Array, values: Array, axis: int) -> Array:
    """NumPy `values` in the chunks that `rows` has on `axis`, each on the worker of its fellow.

    Were they chunks of their own, the scheduler might bring the rows to them.
    """
    if values.shape[axis] != rows.shape[axis]:
        return da.asarray(values)  # the check of shapes will name the fault
    name, lengths = _new_name(), rows.chunks[axis]

    def key(name: str, dimensions: int, number: int) -> tuple[Any, ...]:
        return name, *(number if i == axis else 0 for i in range(dimensions))

    tasks = {
        key(name, values.ndim, i): (partial(_first, part), key(rows.name, rows.ndim, i))
        for i, part in enumerate(np.split(values, np.cumsum(lengths[:-1], dtype=int), axis))
    }
    chunks = [lengths if i == axis else (size,) for i, size in enumerate(values.shape)]
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[rows])
    return da.Array(graph, name, tuple(chunks), dtype=values.dtype)


def _aligned(rows: Tree) -> Tree:
    """With whole rows in each chunk, cut where the first array's are if the sizes are known."""
    arrays = arrays_in(rows)
    if not isnan(arrays[0].shape[1]):
        if len({a.shape[1] for a in arrays}) > 1:
            counts = " and ".join(f"{a.shape[1]:,}" for a in arrays)
            raise ValueError(f"The Dask arrays have {counts} rows, but their rows must match.")
        rows = map_arrays(lambda a: a.rechunk({1: arrays[0].chunks[1]}), rows)
    return map_arrays(lambda a: a if a.numblocks[2] == 1 else a.rechunk({2: -1}), rows)


def _as_problem(chunk: Array) -> Array:
    return chunk[None] if chunk.ndim == 2 else chunk[None, :, None]


def _blank_row(rows: Tree) -> Tree:
    return map_arrays(lambda a: np.zeros((1, 1, a.shape[2]), a.dtype), rows)


def _for_each_chunk(function: Callable[[Tree], Any], rows: Tree) -> Array:
    """A `(1, chunks, 1)` array of objects: `function` of each chunk of whole rows."""
    pattern = _blank_row(rows)  # the tasks must not carry the whole graph

    def on_chunks(*chunks: Array) -> Any:
        if len({chunk.shape[1] for chunk in chunks}) > 1:
            raise _Misaligned("Chunks of unknown size differ. Call compute_chunk_sizes() first.")
        return HOST.call(function, with_arrays(pattern, chunks))

    return _boxed(on_chunks, *arrays_in(_aligned(rows)))


def _boxed(function: Callable[..., Any], *arrays: Array) -> Array:
    """An array with one object for each chunk: `function` of that chunk of the `arrays`."""
    ones = (1,) * arrays[0].ndim
    return da.map_blocks(
        lambda *chunks: _box(function(*chunks), ones),
        *arrays,
        name=_new_name(),
        chunks=ones,
        meta=np.empty((0,) * len(ones), object),
    )


def _box(value: Any, shape: tuple[int, ...]) -> Array:
    box = np.empty(shape, object)
    box.fill(value)
    return box


def _unbox(box: Array, place: int) -> Array:
    return arrays_in(box.item())[place]


def _first(array: Array, *_: Any, **__: Any) -> Array:
    return array


def _merge_boxes(merge: Callable[[Any, Any], Any], boxes: Any, **_: Any) -> Array:
    boxes = boxes if isinstance(boxes, list) else [boxes]
    summaries = [summary for box in boxes if (summary := box.item()) is not None]
    with HOST.scope(None):
        return _box(reduce(merge, summaries) if summaries else None, (1,))
