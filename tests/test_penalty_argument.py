"""What `penalty=` accepts, and how it names what it refuses."""

import numpy as np
import pandas as pd
import pytest

from normeq_xp._inputs.problem import check_problem

X = pd.DataFrame({"age": [1.0, 2, 4, 7], "pay": [3.0, 1, 4, 1]})
Y = np.arange(4.0)


def read(penalty, **options):
    return check_problem(X, Y, alpha=1.0, penalty=penalty, **options).penalty.tolist()


def test_terms_are_found_by_name():
    assert read({"pay": 0}) == [1, 0]
    assert read({}) == [1, 1]
    assert read({"age*pay": 3}, degree=2) == [1, 1, 1, 3, 1]
    assert read(pd.Series({"pay": 2, "age": 5})) == [5, 2]
    assert read(pd.Series([2, 5])) == [2, 5]
    named = pd.DataFrame([[1, 2], [2, 9]], index=["pay", "age"], columns=["pay", "age"])
    assert read(named) == read(named.iloc[::-1]) == [[9, 2], [2, 1]]


@pytest.mark.parametrize(
    ("penalty", "cause"),
    [
        (2.0, "shape"),
        ([1, 1, 1], "shape"),
        ([1, -1], "negative"),
        ([1, np.inf], "inf"),
        ({"height": 0}, "'height'"),
        ({"age": [1, 2]}, "must be a number"),
        ([[1, np.nan], [np.nan, 1]], "NaN"),
        ([[1, -1], [0, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "negative eigenvalue"),
        ([[1, 0], [0, -1e-30]], "negative eigenvalue"),
        ([[0, 1e-9], [1e-9, 1]], "negative eigenvalue"),
    ],
)
def test_a_bad_penalty_is_refused_with_its_cause(penalty, cause):
    with pytest.raises(ValueError, match=cause):
        read(penalty)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_singular_matrix_passes_despite_its_rounding(dtype):
    row = np.array([[0.1, -0.7e9]], dtype)
    assert read(row.T @ row) == (row.T @ row).tolist()
