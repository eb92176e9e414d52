"""Fixed random directions, along which a length can be measured without finding the vector."""

from math import sqrt

import numpy as np

from .tree import Array

PROBES = 16


def probes(length: int) -> Array:
    """`PROBES` Gaussian columns. A vector's products with them have its norm, on average."""
    return np.random.default_rng(0).normal(0.0, 1 / sqrt(PROBES), (length, PROBES))
