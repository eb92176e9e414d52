"""Many problems in one JAX program: `vmap` joins the solver's own batch, which is run in parts."""

from collections.abc import Callable, Sequence
from functools import cache
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .jax_programs import join, split
from .jax_sharding import mesh_of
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
            return _in_parts(lambda part: solver(*join(layout, part)), hidden)

        @solve.def_vmap  # type: ignore[untyped-decorator]
        def _(count: int, mapped: list[bool], *arrays: Array) -> Any:
            pairs = list(zip(arrays, mapped, strict=True))
            if any(not varies and a.size > CPU_BLOCK_ELEMENTS for a, varies in pairs):
                # Copying a large shared table for each problem could exhaust memory.
                results = lax.map(
                    lambda i: solve(*(a[i] if varies else a for a, varies in pairs)),
                    jnp.arange(count),
                )
            else:
                stacked = [a if varies else lax.broadcast(a, (count,)) for a, varies in pairs]
                results = solve(*(lax.collapse(a, 0, 2) for a in stacked))
                results = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), results)
            return results, jax.tree.map(lambda _: True, results)

        return solve(*arrays)

    return run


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
