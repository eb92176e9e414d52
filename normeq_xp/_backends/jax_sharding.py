"""Rows that are spread over a mesh of JAX devices. Each device reads its own, and no others.

The compiler would gather the rows to slice them into blocks or to factor them, so passes over the
rows run under `shard_map`. All else is products and small algebra, which it partitions well.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes

from .tree import Array, Result, Tree, arrays_in, map_arrays


class Shards(NamedTuple):
    """The axes of a mesh over which `(batch, rows, columns)` arrays divide their rows."""

    mesh: Any
    axes: tuple[str, ...]

    @staticmethod
    def of(rows: Any) -> "Shards | None":
        """None on one device. A trace does not tell which axes hold rows, so all that can, do."""
        arrays = arrays_in(rows)
        mesh, count, axes = mesh_of(arrays), arrays[0].shape[1], []
        for axis in () if mesh is None else mesh.auto_axes:
            if mesh.shape[axis] > 1 and count % mesh.shape[axis] == 0:
                count //= mesh.shape[axis]
                axes.append(axis)
        return Shards(mesh, tuple(axes)) if axes else None

    def fold(
        self, fold: Callable[[Tree], Result], merge: Callable[[Result, Result], Result], rows: Tree
    ) -> Result:
        """`fold` each shard. Every device merges all summaries in one order, so they agree."""

        def fold_and_merge(shard: Tree) -> Result:
            total = fold(shard)
            for axis in reversed(self.axes):
                total = _merge_stack(merge, lax.all_gather(total, axis))
            return total

        return self._run(fold_and_merge, rows, PartitionSpec())

    def map(self, function: Callable[[Tree], Result], rows: Tree) -> Result:
        """Apply a function that gives one row for each row. Its results stay where they are."""
        return self._run(function, rows, PartitionSpec(None, self.axes))

    def _run(self, function: Callable[[Tree], Result], rows: Tree, out_specs: Any) -> Result:
        def on_shard(arrays: list[Array]) -> Result:
            given = iter(arrays)
            return function(map_arrays(lambda _: next(given), rows))

        return jax.shard_map(  # type: ignore[no-any-return]
            on_shard,
            mesh=self.mesh,
            in_specs=PartitionSpec(None, self.axes),
            out_specs=out_specs,
            axis_names=set(self.mesh.auto_axes),
            check_vma=False,
        )(arrays_in(rows))


def call_on_auto_axes(function: Callable[[list[Array]], Result], arrays: list[Array]) -> Result:
    """`function(arrays)`, leaving the compiler to lay out what an Explicit mesh would have us say.

    A result with the rows of a sharded argument is sharded like it. The others are replicated.
    """
    mesh = mesh_of(arrays)
    if mesh is None or not mesh.explicit_axes:
        return function(arrays)
    kinds = [jax.typeof(a) for a in arrays]

    def sharding_of(result: Any) -> Any:
        for kind in kinds:
            spec = tuple(kind.sharding.spec)
            sharded = max((i + 1 for i, axis in enumerate(spec) if axis is not None), default=0)
            if sharded and result.shape[:sharded] == kind.shape[:sharded]:
                return NamedSharding(mesh, PartitionSpec(*spec[:sharded]))
        return NamedSharding(mesh, PartitionSpec())

    automatic = auto_axes(jax.jit(function), axes=mesh.explicit_axes)  # traced once, used twice
    replicated = NamedSharding(mesh, PartitionSpec())
    results = jax.eval_shape(lambda a: automatic(a, out_sharding=replicated), arrays)
    return automatic(arrays, out_sharding=jax.tree.map(sharding_of, results))  # type: ignore[no-any-return]


def mesh_of(arrays: Sequence[Array]) -> Any:
    meshes = jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)
    return next((mesh for mesh in meshes if not mesh.empty), None)


def _merge_stack(merge: Callable[[Result, Result], Result], stack: Result) -> Result:
    first, rest = map_arrays(lambda a: a[0], stack), map_arrays(lambda a: a[1:], stack)
    return lax.scan(lambda total, part: (merge(total, part), None), first, rest)[0]  # type: ignore[no-any-return]
