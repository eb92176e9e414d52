"""Keeps JAX's cache of compiled programs from crashing the process.

On the CPU, XLA maps three regions of memory for each kernel, so about a thousand for one fit.
Linux allows a process 65,530 by default, and XLA segfaults when it is refused one.
"""

from contextlib import suppress
from pathlib import Path

import jax

#: The share of the limit at which programs are dropped. The rest holds a dozen more fits.
CROWDED = 0.75


def make_room_for_program() -> None:
    """Drop the compiled programs if memory maps are running out. Those used again recompile."""
    with suppress(OSError):  # only Linux has these files, and this limit
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > CROWDED * limit:
            jax.clear_caches()
