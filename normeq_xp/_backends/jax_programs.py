"""Trees of arrays and constants as the arguments of compiled programs, and the cache of those."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax

from .jax_sharding import call_on_auto_axes, varying_alike
from .tree import Array

#: The programs that we keep have at most this many operations in all. On the CPU, XLA maps memory
#: about once for every three, and crashes when a process has used the 65,530 maps of Linux.
MOST_OPERATIONS = 60_000

#: A program counts as at least this many, so that ours never fill the caches that JAX shares.
FEWEST_OPERATIONS = 100


def split(tree: Any) -> tuple[Any, list[Array]]:
    """A hashable layout, which holds the constants, and the arrays."""
    leaves, structure = jax.tree.flatten(tree)
    constants = tuple(None if hasattr(leaf, "shape") else leaf for leaf in leaves)
    return (structure, constants), [leaf for leaf in leaves if hasattr(leaf, "shape")]


def join(layout: Any, arrays: Sequence[Array]) -> Any:
    structure, constants = layout
    rest = iter(arrays)
    return structure.unflatten([next(rest) if leaf is None else leaf for leaf in constants])


def primitive_named(name: str) -> Any:
    # Importing the class from `jax.extend` makes JAX 0.12 compile all the caller's programs again.
    return type(jax.lax.neg_p)(f"normeq_xp_{name}")


@contextmanager
def standard_arithmetic() -> Iterator[None]:
    """Products without TF32, and the array API's promotion, whatever the caller has set."""
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def call_compiled(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, by a program that is kept for such arguments until it is crowded out."""
    layout, arrays = split(args)
    layers = tuple(map(_layers, arrays))
    is_staged = any(shapes[-1] is None for shapes in layers)
    programs, key = _STAGED if is_staged else _COMPILED, (function, layout, layers)
    program = programs.find(key)
    if program is None:

        def run(arrays: list[Array]) -> Any:
            with standard_arithmetic():
                arrays = varying_alike(arrays)
                return call_on_auto_axes(lambda given: function(*join(layout, given)), arrays)

        program = jax.jit(run)
        size = max(_operations(program.trace(arrays).jaxpr.jaxpr), FEWEST_OPERATIONS)
        programs.keep(key, program, size * max(map(len, layers)))  # transforms compile more of it
    return program(arrays)


def _layers(a: Array) -> tuple[Any, ...]:
    """The shape of `a`, and of each array that `vmap` or a derivative has wrapped in it.

    JAX compiles anew when any of them changes. The last is None if `a` is part of a larger program.
    """
    if not isinstance(a, jax.core.Tracer):
        return ((a.shape, a.dtype),)
    inner = getattr(a, "primal" if hasattr(type(a), "primal") else "val", None)
    return (type(a), a.shape, a.dtype), *(_layers(inner) if hasattr(inner, "shape") else [None])


def _operations(jaxpr: Any) -> int:
    inner = (value for op in jaxpr.eqns for value in jax.tree.leaves([*op.params.values()]))
    return len(jaxpr.eqns) + sum(_operations(value) for value in inner if hasattr(value, "eqns"))


class _Programs:
    """The programs used last. Each is a `jit` of its own, so JAX frees all of it with that."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.kept: OrderedDict[Any, tuple[Any, int]] = OrderedDict()

    def find(self, key: Any) -> Any:
        with self.lock:
            if key not in self.kept:
                return None
            self.kept.move_to_end(key)
            return self.kept[key][0]

    def keep(self, key: Any, program: Any, operations: int) -> None:
        with self.lock:
            self.kept[key] = program, operations
            total = sum(size for _, size in self.kept.values())
            while total > MOST_OPERATIONS and len(self.kept) > 1:
                total -= self.kept.popitem(last=False)[1][1]


# Parts of larger programs hold no machine code, so they must not crowd out those that do.
_COMPILED, _STAGED = _Programs(), _Programs()
