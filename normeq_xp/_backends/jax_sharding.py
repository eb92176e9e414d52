"""Rows or tasks that are spread over a mesh of JAX devices. Each device reads only its own.

The compiler would gather them to slice them into blocks or to factor them, so passes over the rows,
and whole tasks, run under `shard_map`. All else is products, which it partitions well.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes

from .tree import Array, Result, Tree, arrays_in, map_arrays, with_arrays


class Shards(NamedTuple):
    """The axes of a mesh over which `(batch, rows, columns)` arrays divide their rows."""

    mesh: Any
    axes: tuple[str, ...]

    @staticmethod
    def of(rows: Any) -> "Shards | None":
        """None on one device."""
        arrays = arrays_in(rows)
        mesh = mesh_of(arrays)
        axes = _axes_dividing(arrays[0].shape[1], mesh)
        return Shards(mesh, axes) if axes else None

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
        return jax.shard_map(  # type: ignore[no-any-return]
            lambda arrays: function(with_arrays(rows, arrays)),
            mesh=self.mesh,
            in_specs=PartitionSpec(None, self.axes),
            out_specs=out_specs,
            axis_names=set(self.mesh.auto_axes),
            check_vma=False,
        )(arrays_in(rows))


def _axes_dividing(count: int, mesh: Any) -> tuple[str, ...]:
    """A trace does not tell which Auto axes divide an array, so all that can, do."""
    axes = []
    for axis in () if mesh is None else mesh.auto_axes:
        if mesh.shape[axis] > 1 and count % mesh.shape[axis] == 0:
            count //= mesh.shape[axis]
            axes.append(axis)
    return tuple(axes)


def by_device(
    solve: Callable[..., Result], arrays: Sequence[Array], mapped: Sequence[bool]
) -> Result:
    """`solve(*arrays)` on each device's own tasks, along the first axis of those `mapped`."""
    mesh, tasks = mesh_of(arrays), [a for a, varies in zip(arrays, mapped, strict=True) if varies]
    if mesh is None or mesh.are_all_axes_manual:
        return solve(*arrays)
    axes = next(filter(None, (jax.typeof(a).sharding.spec[0] for a in tasks)), None)
    if not axes and mapped[0]:  # otherwise the tasks share a table, whose rows may be spread
        axes = _axes_dividing(tasks[0].shape[0], mesh)
    if not axes:
        return solve(*arrays)
    return jax.shard_map(  # type: ignore[no-any-return]
        solve,
        mesh=mesh,
        in_specs=tuple(PartitionSpec(axes if varies else None) for varies in mapped),
        out_specs=PartitionSpec(axes),
        axis_names={*mesh.auto_axes, *mesh.explicit_axes},
        check_vma=False,
    )(*arrays)


def varying_alike(tree: Tree, *others: Any) -> Tree:
    """`tree`, typed as varying over all the axes of a `shard_map` that any array given does.

    A loop or a branch needs equal types, and a constant does not vary.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    leaves = jax.tree.leaves((tree, others))
    axes = {axis for a in leaves if hasattr(a, "shape") for axis in _varying(a)}
    cast = partial(lax.pcast, to="varying") if hasattr(lax, "pcast") else lax.pvary
    return jax.tree.map(lambda a: cast(a, tuple(axes - _varying(a))), tree)  # type: ignore[no-any-return]


def _varying(a: Array) -> Any:
    kind = jax.typeof(a)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def call_on_auto_axes(function: Callable[[list[Array]], Result], arrays: list[Array]) -> Result:
    """`function(arrays)`, leaving the compiler to lay out what an Explicit mesh would have us say.

    A result with the rows of a sharded argument is sharded like it. The others are replicated.
    """
    mesh, kinds = mesh_of(arrays), [jax.typeof(a) for a in arrays]
    if mesh is None or not mesh.explicit_axes:
        return function(arrays)
    replicated = NamedSharding(mesh, PartitionSpec())
    if not any(axis for kind in kinds for axis in kind.sharding.spec):
        # An outer `vmap` may spread its tasks, and then every constant must know the mesh.
        with jax.sharding.use_abstract_mesh(mesh):
            return function(jax.sharding.reshard(arrays, replicated))

    def sharding_of(result: Any) -> Any:
        for kind in kinds:
            spec = tuple(kind.sharding.spec)
            sharded = max((i + 1 for i, axis in enumerate(spec) if axis is not None), default=0)
            if sharded and result.shape[:sharded] == kind.shape[:sharded]:
                return NamedSharding(mesh, PartitionSpec(*spec[:sharded]))
        return replicated

    automatic = auto_axes(jax.jit(function), axes=mesh.explicit_axes)  # traced once, used twice
    results = jax.eval_shape(lambda a: automatic(a, out_sharding=replicated), arrays)
    return automatic(arrays, out_sharding=jax.tree.map(sharding_of, results))  # type: ignore[no-any-return]


def mesh_of(arrays: Sequence[Array]) -> Any:
    meshes = jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)
    return next((mesh for mesh in meshes if not mesh.empty), None)


def _merge_stack(merge: Callable[[Result, Result], Result], stack: Result) -> Result:
    first, rest = map_arrays(lambda a: a[0], stack), map_arrays(lambda a: a[1:], stack)
    return lax.scan(lambda total, part: (merge(total, part), None), first, rest)[0]  # type: ignore[no-any-return]
