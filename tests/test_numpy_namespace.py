"""The shortcuts past NumPy's wrappers give what the wrappers do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from normeq_xp._backends import host

CALLS = [
    *(
        (name, (), {"axis": axis, "keepdims": keepdims})
        for name in ("sum", "max", "min", "any", "all")
        for axis in (None, -1, (-2, -1))
        for keepdims in (False, True)
    ),
    ("moveaxis", (0, -1), {}),
    ("moveaxis", (-1, 1), {}),
    ("broadcast_to", ((1, 1, 2, 3),), {}),
    ("zeros_like", (), {}),
    ("ones_like", (), {}),
    ("ones_like", (), {"dtype": np.int8}),
]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 3)])
def test_shortcuts_agree_with_numpy(shape, dtype):
    a = np.arange(2, 2 + np.prod(shape)).reshape(shape).astype(dtype)
    for name, arguments, options in CALLS:
        found, expected = (getattr(xp, name)(a, *arguments, **options) for xp in (host.xp, np))
        assert type(found) is type(expected)
        assert_array_equal(found, expected, strict=True)
