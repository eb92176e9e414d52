"""Arrays so small that NumPy's call, or LAPACK's, costs more than their arithmetic."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .tree import Array

_FLOATS = SimpleNamespace(
    sqrt=math.sqrt,
    logical_not=operator.not_,
    where=lambda condition, a, b: a if condition else b,
    maximum=lambda a, b: b if a < b or b != b else a,
    minimum=lambda a, b: b if a > b or b != b else a,
)


def pointwise(formula: Callable[..., Any], *operands: Array | float) -> Any:
    """`formula(np, *operands)`, on Python's floats if each array is one float64 or bool.

    So a formula must negate by `xp.logical_not`, since `~` makes integers of Python's bools.
    """
    numbers = []
    for a in operands:
        if type(a) is float:
            numbers.append(a)
        elif type(a) is np.ndarray and a.shape == (1, 1, 1) and a.dtype.char in "d?":
            numbers.append(a.item())
        else:
            return formula(np, *operands)
    try:
        result = formula(_FLOATS, *numbers)
    except (ArithmeticError, ValueError, AttributeError):  # such as 1 / 0, or `xp.log`
        return formula(np, *operands)
    if type(result) is tuple:
        return tuple([np.array(a, ndmin=3) for a in result])
    return np.array(result, ndmin=3)


# These two take a row of every matrix at a time, so that each call runs along the whole batch.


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
