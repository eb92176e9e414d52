"""Factors of many small matrices, a row of each at a time, so that calls run along the batch."""

import numpy as np

from .tree import Array


def cholesky_across(matrices: Array) -> Array:
    a = matrices.transpose(1, 2, 0)
    upper = np.zeros(a.shape, a.dtype)
    for i in range(len(a)):
        row = a[i, i:] - np.einsum("jb,jkb->kb", upper[:i, i], upper[:i, i:])
        upper[i, i:] = row / np.sqrt(row[0])
    return (upper + 0 * upper[-1, -1]).transpose(2, 0, 1)  # any failure has made that NaN


def invert_upper_across(matrices: Array) -> Array:
    upper = np.ascontiguousarray(matrices.transpose(1, 2, 0))
    inverse = np.zeros_like(upper)
    for i in reversed(range(len(upper))):
        inverse[i, i], rest = 1 / upper[i, i], slice(i + 1, None)
        below = np.einsum("jb,jkb->kb", upper[i, rest], inverse[rest, rest])
        inverse[i, rest] = -inverse[i, i] * below
    return np.ascontiguousarray(inverse.transpose(2, 0, 1))
