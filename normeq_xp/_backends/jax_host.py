"""Work that a program seldom needs, left to NumPy so that XLA need not compile it.

On the CPU both libraries read the same memory, and the upper rungs are most of the compile time.
The choice is made as the program is lowered, when it is known what the program is for.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jax.interpreters import mlir

from . import host
from .jax_programs import join, primitive_named, split, standard_arithmetic
from .portable.control import Work
from .threads import blas_threads_borrowed
from .tree import Array, Tree


def seldom(patch: Callable[..., Tree], needed: Array, current: Tree, *works: Work) -> Tree:
    """`patch(needed, current, *redo)`, or the same by NumPy with `on_host`: the two `works`."""
    (layout, arrays), (kind, values) = split((needed, current, *works)), split(current)
    places = range(1, 1 + len(values))
    return join(kind, _seldom.bind(*arrays, patch=patch, layout=layout, places=places))  # type: ignore[no-any-return]


def must_stand_alone(program: Any) -> bool:
    """A call to Python cannot be saved, and would draw the data from other devices."""
    return bool(
        program.lowering_parameters.for_export
        or (jax.config.jax_compilation_cache_dir and jax.config.jax_enable_compilation_cache)
        or tuple(program.platforms) != ("cpu",)
        or getattr(program.axis_context, "num_devices", None) != 1
    )


def _compiled(*arrays: Array, patch: Any, layout: Any, **_: Any) -> Sequence[Array]:
    needed, current, redo, _on_host = join(layout, arrays)
    with standard_arithmetic():
        return split(patch(needed, current, *redo))[1]


def _by_numpy(*arrays: Array, layout: Any, **_: Any) -> Sequence[Array]:
    needed, current, _redo, on_host = join(layout, arrays)
    (layout, given), kept = split((needed, current, *on_host)), split(current)[1]

    def fill(_: Any, results: Sequence[Any], *buffers: Any) -> None:
        with blas_threads_borrowed(in_callback=True):  # or they would fight XLA's for the cores
            patched = host.call(host.patch, *join(layout, [np.asarray(a) for a in buffers]))
        for result, values in zip(results, split(patched)[1], strict=True):
            np.copyto(np.asarray(result), values)

    # Unlike `pure_callback`, this calls no JAX from inside the program, which can deadlock.
    return lax.cond(jnp.any(needed), partial(buffer_callback(fill, kept), *given), lambda: kept)  # type: ignore[no-any-return]


def _lower(context: Any, *operands: Any, **parameters: Any) -> Any:
    form = _compiled if must_stand_alone(context.module_context) else _by_numpy
    return mlir.lower_fun(form)(context, *operands, **parameters)


_seldom = primitive_named("seldom")
_seldom.multiple_results = True
_seldom.def_impl(_compiled)
_seldom.def_abstract_eval(lambda *kinds, places, **_: [kinds[i] for i in places])
mlir.register_lowering(_seldom, _lower)
