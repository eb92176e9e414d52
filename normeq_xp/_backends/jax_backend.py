"""JAX: each call is one compiled program, with loops, branches and derivatives to match."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .jax_batches import CPU_BLOCK_ELEMENTS, batched, on_cpu
from .jax_derivatives import refusing_zero, root_at, substitute, symmetric_map
from .jax_host import seldom
from .jax_programs import call_compiled, join, split, standard_arithmetic
from .jax_sharding import Shards, mesh_of, varying_alike
from .portable import Backend
from .portable.control import Work
from .portable.derivatives import Map, same
from .tree import Array, Result, Tree, arrays_in, first_array, map_arrays

#: Blocks are rounded up to a multiple of this many rows, so that sums in runs have no ragged end
#: to compile, and small problems are not cut at all. It divides each limit that exactness sets.
BLOCK_STEP = 128

#: A batch is patched in this many equal parts at most, so a lone hard problem costs one part.
PATCH_PARTS = 32


class JaxBackend(Backend):
    compiles = True
    differentiates = True

    def device(self, array: Array) -> None:
        return None

    def location(self, array: Array) -> Any:
        return None if self.is_traced(array) or not array.committed else array.devices()

    def widest_float(self, like: Array) -> Any:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        # A guard is for the caller's arrays. A number such as alpha cannot be sent in advance.
        with nullcontext() if np.ndim(values) else jax.transfer_guard("allow"):
            return super().asarray(values, like, dtype)

    def to_host(self, array: Array) -> Array:
        return jax.device_get(array)

    def run_on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        if not any(map(self.is_traced, arrays)):
            return super().run_on_host(function, *arrays)
        like = jax.ShapeDtypeStruct(arrays[-1].shape, arrays[-1].dtype)

        def callback(*values: Array) -> Array:
            return function(*map(self.to_host, values)).astype(like.dtype)

        return jax.pure_callback(callback, like, *arrays, vmap_method="broadcast_all")

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def scope(self, like: Array) -> AbstractContextManager[Any]:
        return standard_arithmetic()

    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        return call_compiled(function, *args)  # type: ignore[no-any-return]

    def solve_batch(self, solver: Callable[..., Result], *args: Any) -> Result:
        return super().solve_batch(batched(solver), *args)  # type: ignore[no-any-return]

    def loop(
        self, unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        return lax.while_loop(  # type: ignore[no-any-return]
            lambda now: jnp.any(unfinished(now)),
            lambda now: varying_alike(step(now), now),
            varying_alike(state),
        )

    def map(self, function: Callable[[Tree], Result], stacked: Tree) -> Result:
        return lax.map(function, stacked)  # type: ignore[no-any-return]

    def patch(self, needed: Array, current: Tree, redo: Callable[..., Tree], *args: Any) -> Tree:
        needed, current = needed[:, 0, 0], varying_alike(current, needed, args)
        batch = needed.size
        if batch == 1:
            return lax.cond(  # type: ignore[no-any-return]
                needed[0], lambda: varying_alike(redo(*args), current), lambda: current
            )
        part = ceil(batch / PATCH_PARTS)
        queue = jnp.argsort(~needed)

        def redo_part(number: Array, patched: Tree) -> Tree:
            chosen = lax.dynamic_slice_in_dim(queue, number * part, part)
            if part > 1:  # the last is filled up with a problem that needs the work anyway
                chosen = jnp.where(needed[chosen], chosen, queue[0])
            redone = redo(*map_arrays(lambda a: a[chosen], args))
            return map_arrays(lambda old, new: old.at[chosen].set(new), patched, redone)

        return lax.fori_loop(0, (needed.sum() + part - 1) // part, redo_part, current)  # type: ignore[no-any-return]

    def patch_seldom(self, needed: Array, current: Tree, redo: Work, on_host: Work) -> Tree:
        if mesh_of(arrays_in(redo)) is not None:
            return super().patch_seldom(needed, current, redo, on_host)
        return seldom(self.patch, needed, current, redo, on_host)

    def known_maximum(self, counts: Array, limit: int) -> int:
        return limit

    def block_elements(self, array: Array) -> int:
        return CPU_BLOCK_ELEMENTS if on_cpu() else super().block_elements(array)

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
        first = first_array(rows)
        batch, count, _ = first.shape
        blocks = ceil(count / self.block_rows(rows, width, longest))
        length = ceil(count / (blocks * BLOCK_STEP)) * BLOCK_STEP
        if length >= count:
            return kernel(rows)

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
        nothing = varying_alike(map_arrays(jnp.zeros_like, jax.eval_shape(summarise, 0)), first)
        blocks = ceil(count / length)
        return lax.fori_loop(0, blocks, lambda i, total: merge(total, summarise(i)), nothing)  # type: ignore[no-any-return]

    def map_rows(self, kernel: Callable[[Tree], Result], rows: Tree, width: int) -> Result:
        if not all(isinstance(size, int) for size in first_array(rows).shape):  # as in an export
            return kernel(rows)
        length = self.block_rows(rows, width, None)
        if first_array(rows).shape[1] <= length:
            return kernel(rows)
        if shards := Shards.of(rows):
            return shards.map(lambda shard: self.map_rows(kernel, shard, width), rows)
        by_row = map_arrays(lambda a: a.swapaxes(0, 1)[:, :, None, :], rows)
        layout, arrays = split(by_row)
        results = lax.map(lambda row: kernel(join(layout, row)), arrays, batch_size=length)
        return map_arrays(lambda a: a[:, :, 0, :].swapaxes(0, 1), results)  # type: ignore[no-any-return]

    def sum_by_group(self, a: Array, codes: Array, count: int) -> Array:
        return jnp.zeros((len(a), count, a.shape[2]), a.dtype).at[:, codes].add(a)

    def present_rows(self, rows: Tree, marks: Array, most: int) -> Tree:
        absent = ~jnp.any(marks[..., 0].astype(bool), axis=0)
        (places,) = jnp.nonzero(~absent, size=most, fill_value=jnp.argmax(absent))
        return map_arrays(lambda a: a[:, places], rows)

    def leading_bit(self, a: Array, eps: float) -> Array:
        # XLA expands `nextafter` to dozens of operations, and copies those into each user.
        info = jnp.finfo(a.dtype)
        bits = lax.bitcast_convert_type(lax.stop_gradient(a), f"int{info.bits}")
        return lax.bitcast_convert_type(bits >> info.nmant << info.nmant, a.dtype) + 0 * a

    def times(self, a: Array, b: Array) -> Array:
        # XLA compiles a kernel for each product with a vector, but has these sums ready made.
        if len(a) > 1 or min(a.shape[-2], b.shape[-1]) > 1:
            return a @ b
        if b.shape[-1] == 1:
            return jnp.sum(a * b.mT, axis=-1, keepdims=True)
        return jnp.sum(a.mT * b, axis=-2, keepdims=True)

    def cross(self, a: Array, b: Array) -> Array:
        if b.shape[-1] < a.shape[-1]:  # XLA is slow to multiply by a transpose, unless it is small
            return (b.mT @ a).mT
        return jnp.einsum("bij,bik->bjk", a, b)  # it would copy `a.mT`

    def cholesky(self, a: Array) -> Array:
        return lax.linalg.cholesky(a, symmetrize_input=False).mT

    def solve(self, a: Array, b: Array) -> Array:
        if not on_cpu():  # a GPU factors a batch at once only if its matrices are square
            return super().solve(a, b)
        # Eliminating in `b` too spares the compiler a loop that would work out the permutation.
        size = a.shape[-1]
        eliminated, _, _ = lax.linalg.lu(jnp.concat([a, b], axis=-1))
        return self.solve_upper(eliminated[..., :size], eliminated[..., size:])

    def solve_upper(self, r: Array, b: Array) -> Array:
        return lax.linalg.triangular_solve(r, b, left_side=True)

    def invert_upper(self, r: Array) -> Array:
        return self.solve_upper(r, jnp.broadcast_to(self.eye(r.shape[-1], r), r.shape))

    def qr_upper(self, a: Array) -> Array:
        return jnp.linalg.qr(a, mode="r")

    def stop_gradient(self, array: Array) -> Array:
        return lax.stop_gradient(array)

    def with_derivatives(
        self, value: Result, model: Callable[[Tree, Any], Result], inputs: Tree, constants: Any
    ) -> Result:
        layout, arrays = split(inputs)
        return substitute(model, layout, value, arrays, constants)  # type: ignore[no-any-return]

    def may_move(self, array: Array) -> bool:
        return self.is_traced(array) and bool(jnp.issubdtype(array.dtype, jnp.inexact))

    def refusing_zero(self, a: Array, message: str, forward: bool) -> Array:
        return refusing_zero.bind(a, message=message, forward=forward)

    def stored(self, array: Array) -> Array:
        return lax.optimization_barrier(array)

    def patch_symmetric(
        self, needed: Array, given: Tree, function: Callable[..., Tree], *args: Any
    ) -> Tree:
        def patched(given: Tree) -> Tree:
            return self.solve_batch(_patch_by, function, needed, given, *args)  # type: ignore[no-any-return]

        return symmetric_map(patched, given)  # type: ignore[no-any-return]

    def implicit_root(
        self,
        equations: Map,
        zero: Tree,
        inverse: Map = same,
        is_rough: Array | None = None,
        jacobian: Map | None = None,
    ) -> Tree:
        return root_at(equations, zero, inverse, is_rough, jacobian)  # type: ignore[no-any-return]


def _patch_by(function: Callable[..., Tree], needed: Array, given: Tree, *args: Any) -> Tree:
    work = function, given, *args
    return BACKEND.patch_seldom(needed, given, work, work)


BACKEND = JaxBackend(jnp)
