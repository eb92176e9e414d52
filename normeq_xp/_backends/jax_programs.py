"""Trees of arrays and constants as the arguments of compiled programs, and the cache of those."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax

from .jax_sharding import call_on_auto_axes
from .tree import Array

#: Programs are dropped once they take this share of the spare maps. The rest holds a dozen fits.
CROWDED = 0.75


def split(tree: Any) -> tuple[Any, list[Array]]:
    """A hashable layout, which holds the constants, and the arrays."""
    leaves, structure = jax.tree.flatten(tree)
    constants = tuple(None if hasattr(leaf, "shape") else leaf for leaf in leaves)
    return (structure, constants), [leaf for leaf in leaves if hasattr(leaf, "shape")]


def join(layout: Any, arrays: Sequence[Array]) -> Any:
    structure, constants = layout
    rest = iter(arrays)
    return structure.unflatten([next(rest) if leaf is None else leaf for leaf in constants])


def full_precision() -> AbstractContextManager[Any]:
    return jax.default_matmul_precision("highest")  # type: ignore[no-any-return]  # not TF32


def call_compiled(function: Callable[..., Any], *args: Any) -> Any:
    _MAPS.make_room()
    return _compiled(function, *split(args))


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(function: Callable[..., Any], layout: Any, arrays: list[Array]) -> Any:
    with full_precision():
        return call_on_auto_axes(lambda given: function(*join(layout, given)), arrays)


class _MemoryMaps:
    """Drops the compiled programs when memory maps run low. Those used again are recompiled.

    On the CPU, XLA maps three regions for each kernel, so about a thousand for one fit. Linux
    allows a process 65,530 by default, and XLA segfaults when it is refused one.
    """

    def __init__(self) -> None:
        self.may_have_grown = False
        self.unfreeable = 0
        jax.monitoring.register_event_duration_secs_listener(self._notice)

    def _notice(self, event: str, seconds: float, **_: Any) -> None:
        self.may_have_grown |= event.endswith("backend_compile_duration")

    def make_room(self) -> None:
        if not self.may_have_grown:
            return
        self.may_have_grown = False
        with suppress(OSError):  # other systems have neither these files nor the limit
            limit = int(Path("/proc/sys/vm/max_map_count").read_text())
            if self._count() - self.unfreeable > CROWDED * (limit - self.unfreeable):
                jax.clear_caches()
                self.unfreeable = self._count()

    @staticmethod
    def _count() -> int:
        return Path("/proc/self/maps").read_bytes().count(b"\n")


_MAPS = _MemoryMaps()
