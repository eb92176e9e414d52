"""The Gram matrix of narrow rows, on which BLAS spends more time packing than multiplying.

With AVX-512, OpenBLAS has a general product for small operands that packs nothing.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from .threads import blas_processors
from .tree import Array

#: OpenBLAS's names for the processors on which that product beats the symmetric one.
UNPACKED_ON = {"SkylakeX", "Cooperlake", "SapphireRapids"}

#: The widths at which it does, and the rows that make up for the calls.
NARROWEST, WIDEST, FEWEST_ROWS = 8, 56, 2048

#: It takes so many rows and columns at once, and is still used in either order of memory.
RUN, PANEL = 256, 16


def gains_from_panels(a: Array) -> bool:
    batch, rows, columns = a.shape
    is_narrow = rows >= FEWEST_ROWS and NARROWEST <= columns <= WIDEST and batch == 1
    return bool(is_narrow and a.flags.forc and has_unpacked_product())


def gram_by_panels(a: Array) -> Array:
    """A few rows of the upper triangle at a time."""
    _, rows, columns = a.shape
    whole, panels = rows - rows % RUN, max(-(-columns // PANEL), 2)
    runs, gram = a[0, :whole].reshape(-1, RUN, columns), np.empty((columns, columns), a.dtype)
    for start, stop in pairwise(columns * i // panels for i in range(panels + 1)):
        left = max(start - 1, 0)  # NumPy would see that a square panel is symmetric
        panel = np.add.reduce(runs[..., start:stop].mT @ runs[..., left:])
        gram[left:, start:stop], gram[start:stop, left:] = panel.T, panel
    return gram + a[:, whole:].mT @ a[:, whole:]


@cache
def has_unpacked_product() -> bool:
    found = blas_processors()
    return bool(found) and found <= UNPACKED_ON
