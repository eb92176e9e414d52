"""Formulas on lone numbers, where NumPy's call costs twenty times Python's arithmetic."""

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
    """A formula must negate by `xp.logical_not`, since `~` makes integers of Python's bools."""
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
