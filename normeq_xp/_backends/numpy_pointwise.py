"""Formulas that work entry by entry, at both ends of size.

On one number, NumPy's call costs twenty times Python's arithmetic. On a large array, each step of
a formula would go to memory and back, so it is worked a few rows at a time.
"""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .tree import Array

#: The steps of a formula on this many elements, 64 kB, stay in cache.
PIECE = 2**13

_FLOATS = SimpleNamespace(
    sqrt=math.sqrt,
    logical_not=operator.not_,
    where=lambda condition, a, b: a if condition else b,
    maximum=lambda a, b: b if a < b or b != b else a,
    minimum=lambda a, b: b if a > b or b != b else a,
)


def pointwise(formula: Callable[..., Any], *operands: Array | float) -> Any:
    """A formula must negate by `xp.logical_not`, since `~` makes integers of Python's bools."""
    numbers = []
    for a in operands:
        if type(a) is float:
            numbers.append(a)
        elif type(a) is not np.ndarray:
            return formula(np, *operands)
        elif a.shape == (1, 1, 1) and a.dtype.char in "d?":
            numbers.append(a.item())
        else:
            return _in_pieces(formula, operands) if a.size > 4 * PIECE else formula(np, *operands)
    try:
        result = formula(_FLOATS, *numbers)
    except (ArithmeticError, ValueError, AttributeError):  # such as 1 / 0, or `xp.log`
        return formula(np, *operands)
    if type(result) is tuple:
        return tuple([np.array(a, ndmin=3) for a in result])
    return np.array(result, ndmin=3)


def _in_pieces(formula: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """Only for arrays alike in shape and order. Few formulas on others have many steps."""
    arrays = [a for a in operands if type(a) is not float]
    like = arrays[0]
    if len(arrays) == 1 or not all(_are_alike(a, like) for a in arrays):
        return formula(np, *operands)
    flat = [a if type(a) is float else a.ravel("K") for a in operands]
    results: list[Array] = []
    for start in range(0, like.size, PIECE):
        piece = slice(start, start + PIECE)
        found = formula(np, *(a if type(a) is float else a[piece] for a in flat))
        parts = found if type(found) is tuple else (found,)
        results = results or [np.empty_like(like, part.dtype) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result.ravel("K")[piece] = part
    return tuple(results) if type(found) is tuple else results[0]


def _are_alike(a: Any, b: Array) -> bool:
    is_whole = type(a) is np.ndarray and a.flags.forc
    return is_whole and a.shape == b.shape and a.flags.c_contiguous == b.flags.c_contiguous
