"""Formulas on lone numbers, where NumPy's call costs twenty times Python's arithmetic."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

_FLOATS = SimpleNamespace(
    sqrt=math.sqrt,
    logical_not=operator.not_,
    where=lambda condition, a, b: a if condition else b,
    maximum=lambda a, b: b if a < b or b != b else a,
    minimum=lambda a, b: b if a > b or b != b else a,
)


def pointwise(formula: Callable[..., Any], *operands: Any) -> Any:
    """A formula must negate by `xp.logical_not`, since `~` makes integers of Python's bools.

    The first operand speaks for the float type: after a float64 or a bool, the result is float64.
    """
    first = operands[0]
    if not (type(first) is np.ndarray and first.shape == (1, 1, 1) and first.dtype.char in "d?"):
        return formula(np, *operands)
    try:
        result = formula(_FLOATS, *[a if type(a) is float else a.item() for a in operands])
    except (ArithmeticError, ValueError, AttributeError):  # such as 1 / 0, or a longer operand
        return formula(np, *operands)
    if type(result) is tuple:
        return tuple([np.array(a, ndmin=3) for a in result])
    return np.array(result, ndmin=3)
