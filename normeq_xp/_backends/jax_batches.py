"""Many problems in one JAX program: `vmap` joins the solver's own batch, which is run in parts."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .jax_programs import join, split, standard_arithmetic
from .jax_sharding import by_device, mesh_of
from .tree import Array, Result, map_arrays

#: On the CPU a block should stay in cache, yet be long enough for XLA's own threads: 4 MB.
CPU_BLOCK_ELEMENTS = 2**19


def on_cpu() -> bool:
    return bool(jax.default_backend() == "cpu")


@cache
def batched(solver: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` lengthen the solver's own batch axis.

    Left to itself, `vmap` turns each branch into both, and every problem pays for the hardest.
    """

    def run(*args: Any) -> Any:
        layout, arrays = split(args)

        @jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator]
        def solve(*arrays: Array) -> Any:
            # XLA would simplify error-free sums away if it saw that an operand is constant.
            hidden = lax.optimization_barrier(arrays)
            with standard_arithmetic():  # `vmap` traces this again, outside the caller's scope
                return _in_parts(lambda part: solver(*join(layout, part)), hidden)

        @solve.def_vmap  # type: ignore[untyped-decorator]
        def _(count: int, mapped: list[bool], *arrays: Array) -> Any:
            results = by_device(partial(_solve_tasks, solve, mapped), arrays, mapped)
            return results, jax.tree.map(lambda _: True, results)

        return solve(*arrays)

    return run


@jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator]
def in_any_task(need: Array) -> Array:
    """Whether any task of a `vmap` has this `need`, so that they all share one loop."""
    return need


@in_any_task.def_vmap  # type: ignore[untyped-decorator]
def _(count: int, mapped: list[bool], need: Array) -> tuple[Array, bool]:
    if mesh_of([need]) is not None:  # devices would have to ask each other, so they assume it
        return jnp.asarray(True), False
    return in_any_task(jnp.any(need)), False


def _solve_tasks(solve: Callable[..., Result], mapped: list[bool], *arrays: Array) -> Result:
    """`solve` for each entry along the first axis of the `arrays` that are `mapped`."""
    tasks = {i: a for i, a in enumerate(arrays) if mapped[i]}
    count = tasks[mapped.index(True)].shape[0]
    # Copying a large shared table for each task could exhaust memory.
    is_large = any(a.size > CPU_BLOCK_ELEMENTS for i, a in enumerate(arrays) if not mapped[i])
    if is_large or not isinstance(count, int) or count == 0:
        return lax.map(lambda own: solve(*(own.get(i, a) for i, a in enumerate(arrays))), tasks)  # type: ignore[no-any-return]
    stacked = [tasks[i] if mapped[i] else lax.broadcast(a, (count,)) for i, a in enumerate(arrays)]
    results = solve(*(lax.collapse(a, 0, 2) for a in stacked))
    return jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), results)  # type: ignore[no-any-return]


def _in_parts(solve: Callable[[Sequence[Array]], Result], arrays: Sequence[Array]) -> Result:
    """On one CPU, solve as many small problems at a time as stay in cache."""
    batch = len(arrays[0])
    longest = CPU_BLOCK_ELEMENTS * batch // max(a.size for a in arrays)
    if not (1 < longest < batch and on_cpu() and mesh_of(arrays) is None):
        return solve(arrays)
    parts = ceil(batch / longest)
    length = ceil(batch / parts)

    @jax.jit  # type: ignore[untyped-decorator]  # traced once, for its shapes and for the loop
    def solve_from(start: Array) -> Result:
        return solve([lax.dynamic_slice_in_dim(a, start, length) for a in arrays])

    def fill(number: Array, results: Result) -> Result:
        start = jnp.minimum(number * length, batch - length)  # the last part steps back
        return map_arrays(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0),
            results,
            solve_from(start),
        )

    shapes = jax.eval_shape(solve_from, 0)
    nothing = map_arrays(lambda a: jnp.zeros((batch, *a.shape[1:]), a.dtype), shapes)
    return lax.fori_loop(0, parts, fill, nothing)  # type: ignore[no-any-return]
