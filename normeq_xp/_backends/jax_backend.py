"""JAX: each call is one compiled program, with loops, branches and derivatives to match."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .jax_memory import make_room_for_program
from .jax_sharding import Shards, call_on_auto_axes
from .portable import Backend, Result
from .tree import Array, Tree, arrays_in, map_arrays

#: On the CPU a block should stay in cache, yet be long enough for XLA's own threads: 4 MB.
CPU_BLOCK_ELEMENTS = 2**19

#: A batch is patched in this many equal parts at most, so a lone hard problem costs one part.
PATCH_PARTS = 32


class JaxBackend(Backend):
    def device(self, array: Array) -> None:
        return None

    def location(self, array: Array) -> Any:
        return None if self.is_traced(array) or not array.committed else array.devices()

    def widest_float(self, like: Array) -> Any:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    def to_host(self, array: Array) -> Array:
        return jax.device_get(array)

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        if not any(map(self.is_traced, arrays)):
            return super().on_host(function, *arrays)
        like = jax.ShapeDtypeStruct(arrays[-1].shape, arrays[-1].dtype)

        def callback(*values: Array) -> Array:
            return function(*map(self.to_host, values)).astype(like.dtype)

        return jax.pure_callback(callback, like, *arrays, vmap_method="broadcast_all")

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def scope(self, like: Array) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")  # type: ignore[no-any-return]  # not TF32

    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        return _compiled(function, *_split(args))  # type: ignore[no-any-return]

    def solve_batch(self, solver: Callable[..., Result], *args: Any) -> Result:
        batched: Callable[..., Result] = _batched(solver)
        return super().solve_batch(batched, *args)

    def loop(
        self, unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        return lax.while_loop(lambda now: jnp.any(unfinished(now)), step, state)  # type: ignore[no-any-return]

    def map(self, function: Callable[[Tree], Result], stacked: Tree) -> Result:
        return lax.map(function, stacked)  # type: ignore[no-any-return]

    def patch(self, needed: Array, current: Tree, redo: Callable[..., Tree], *args: Any) -> Tree:
        needed = needed[:, 0, 0]
        batch = needed.size
        if batch == 1:
            return lax.cond(needed[0], lambda: redo(*args), lambda: current)  # type: ignore[no-any-return]
        part = ceil(batch / PATCH_PARTS)
        # The last part is filled up by repeating a problem that needs the work anyway.
        (queue,) = jnp.nonzero(needed, size=batch + part, fill_value=jnp.argmax(needed))

        def redo_part(number: Array, patched: Tree) -> Tree:
            chosen = lax.dynamic_slice_in_dim(queue, number * part, part)
            redone = redo(*map_arrays(lambda a: a[chosen], args))
            return map_arrays(lambda old, new: old.at[chosen].set(new), patched, redone)

        return lax.fori_loop(0, (needed.sum() + part - 1) // part, redo_part, current)  # type: ignore[no-any-return]

    def at_most(self, counts: Array, limit: int) -> int:
        return limit

    def block_elements(self, array: Array) -> int:
        on_cpu = jax.default_backend() == "cpu"
        return CPU_BLOCK_ELEMENTS if on_cpu else super().block_elements(array)

    def fold_rows(
        self,
        kernel: Callable[[Tree], Result],
        merge: Callable[[Result, Result], Result],
        rows: Tree,
        width: int,
        longest: int | None = None,
    ) -> Result:
        if shards := Shards.of(rows):
            return shards.fold(
                lambda s: self.fold_rows(kernel, merge, s, width, longest), merge, rows
            )
        first = arrays_in(rows)[0]
        batch, count, _ = first.shape
        blocks = ceil(count / self.block_rows(rows, width, longest))
        if blocks == 1:
            return kernel(rows)
        length = ceil(count / blocks)

        def summarise(number: Array) -> Result:
            # One block shape keeps the program small: the last block steps back to stay in
            # bounds, and gives the rows that it sees again a weight of zero.
            start = jnp.minimum(number * length, count - length)
            block: Any = map_arrays(lambda a: lax.dynamic_slice_in_dim(a, start, length, 1), rows)
            if count % length:
                fresh = (start + jnp.arange(length) >= number * length)[None, :, None]
                weights = jnp.ones((batch, 1, 1), bool) if block.weights is None else block.weights
                block = block._replace(weights=weights * fresh)
            return kernel(block)

        summarise = jax.jit(summarise)  # traced once, for its shapes and for the loop
        nothing = map_arrays(jnp.zeros_like, jax.eval_shape(summarise, 0))
        return lax.fori_loop(0, blocks, lambda i, total: merge(total, summarise(i)), nothing)  # type: ignore[no-any-return]

    def map_rows(self, kernel: Callable[[Tree], Result], rows: Tree, width: int) -> Result:
        if shards := Shards.of(rows):
            return shards.map(lambda shard: self.map_rows(kernel, shard, width), rows)
        length = self.block_rows(rows, width, None)
        if arrays_in(rows)[0].shape[1] <= length:
            return kernel(rows)
        by_row = map_arrays(lambda a: a.swapaxes(0, 1)[:, :, None, :], rows)
        layout, arrays = _split(by_row)
        results = lax.map(lambda row: kernel(_join(layout, row)), arrays, batch_size=length)
        return map_arrays(lambda a: a[:, :, 0, :].swapaxes(0, 1), results)  # type: ignore[no-any-return]

    def present_rows(self, rows: Tree, marks: Array, most: int) -> Tree:
        absent = jnp.all(marks[..., 0] == 0, axis=0)
        (places,) = jnp.nonzero(~absent, size=most, fill_value=jnp.argmax(absent))
        return map_arrays(lambda a: a[:, places], rows)

    def leading_bit(self, a: Array, eps: float) -> Array:
        # XLA expands `nextafter` to dozens of operations, and copies those into each user.
        info = jnp.finfo(a.dtype)
        bits = lax.bitcast_convert_type(lax.stop_gradient(a), f"int{info.bits}")
        return lax.bitcast_convert_type(bits >> info.nmant << info.nmant, a.dtype) + 0 * a

    def cholesky(self, a: Array) -> Array:
        return lax.linalg.cholesky(a, symmetrize_input=False).mT

    def invert_upper(self, r: Array) -> Array:
        identity = jnp.broadcast_to(self.eye(r.shape[-1], r), r.shape)
        return lax.linalg.triangular_solve(r, identity, left_side=True)

    def qr_upper(self, a: Array) -> Array:
        return jnp.linalg.qr(a, mode="r")

    def stop_gradient(self, array: Array) -> Array:
        return lax.stop_gradient(array)

    def with_derivatives(
        self, value: Result, model: Callable[[Tree, Any], Result], inputs: Tree, constants: Any
    ) -> Result:
        layout, arrays = _split(inputs)
        return _shielded(model, layout, value, arrays, constants)  # type: ignore[no-any-return]

    def stored(self, array: Array) -> Array:
        return lax.optimization_barrier(array)

    def implicit_root(
        self, equations: Callable[[Array], Array], zero: Array, rough: Array
    ) -> Array:
        def solve(jacobian: Callable[[Array], Array], b: Array) -> Array:
            return lax.cond(jnp.any(rough), lambda: b + (b - jacobian(b)), lambda: b)

        linear_solve = partial(lax.custom_linear_solve, solve=solve, transpose_solve=solve)

        def newton(equations: Callable[[Array], Array], zero: Array) -> Array:
            # Zero too, but with the root's derivative if JAX drops the rule: see `_shielded`.
            misfit = equations(zero)
            return lax.stop_gradient(misfit) - misfit

        return lax.custom_root(equations, zero, newton, linear_solve)


BACKEND = JaxBackend(jnp)


def _split(tree: Any) -> tuple[Any, list[Array]]:
    """A hashable layout, which holds the constants, and the arrays."""
    leaves, structure = jax.tree.flatten(tree)
    constants = tuple(None if hasattr(leaf, "shape") else leaf for leaf in leaves)
    return (structure, constants), [leaf for leaf in leaves if hasattr(leaf, "shape")]


def _join(layout: Any, arrays: list[Array]) -> Any:
    structure, constants = layout
    rest = iter(arrays)
    return structure.unflatten([next(rest) if leaf is None else leaf for leaf in constants])


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(function: Callable[..., Any], layout: Any, arrays: list[Array]) -> Any:
    make_room_for_program()
    with BACKEND.scope(None):
        return call_on_auto_axes(lambda given: function(*_join(layout, given)), arrays)


@cache
def _batched(solver: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` lengthen the solver's own batch axis.

    Left to itself, `vmap` turns each branch into both, and every problem pays for the hardest.
    """

    def run(*args: Any) -> Any:
        layout, arrays = _split(args)

        @jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator]
        def solve(*arrays: Array) -> Any:
            # XLA would simplify error-free sums away if it saw that an operand is constant.
            return solver(*_join(layout, lax.optimization_barrier(arrays)))

        @solve.def_vmap  # type: ignore[untyped-decorator]
        def _(count: int, mapped: list[bool], *arrays: Array) -> Any:
            make_room_for_program()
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


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _substitute(model: Any, layout: Any, value: Any, arrays: list[Array], constants: Any) -> Any:
    return value


# In JAX 0.10, differentiating a `scan` drops the custom rules in its body, and a second derivative
# is then wrong. Inside a checkpoint they survive, and this one recomputes nothing.
_shielded = jax.checkpoint(
    _substitute,
    policy=jax.checkpoint_policies.everything_saveable,
    prevent_cse=False,
    static_argnums=(0, 1),
)


@partial(_substitute.defjvp, symbolic_zeros=True)
def _substitute_jvp(model: Any, layout: Any, primals: Any, tangents: Any) -> Any:
    _, arrays, constants = primals
    zero = jax.custom_derivatives.SymbolicZero
    moving = {i: t for i, t in enumerate(tangents[1]) if not isinstance(t, zero)}

    def of_moving(moved: dict[int, Array]) -> Any:
        inputs = _join(layout, [moved.get(i, a) for i, a in enumerate(arrays)])
        return BACKEND.call(model, inputs, constants)

    _, tangent = jax.jvp(of_moving, ({i: arrays[i] for i in moving},), (moving,))
    return _shielded(model, layout, *primals), tangent


@cache
def register_dataclass(cls: type) -> None:
    """Make `cls` a pytree. Fields with `static` in their metadata are not leaves."""
    fields = dataclasses.fields(cls)
    jax.tree_util.register_dataclass(
        cls,
        data_fields=[field.name for field in fields if not field.metadata.get("static")],
        meta_fields=[field.name for field in fields if field.metadata.get("static")],
    )
