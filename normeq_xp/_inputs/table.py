"""A table that will be cut into many problems, each of which must keep its own digits."""

from numbers import Real
from typing import Any, NamedTuple

from .._backends import Array
from .._backends.sparse import is_sparse
from .precision import Numbers
from .problem import NO_PENALTY, Problem, check_problem


class Table(NamedTuple):
    """A shift that suits the whole table may suit no part, so X and y are kept unshifted."""

    problem: Problem
    X: tuple[Array, ...]  #: pieces that add up to it: one, unless it has more digits than a float
    y: tuple[Array, ...]


def check_table(
    function: str, X: Any, y: Any, *, weights: Any, alpha: Any, intercept: bool
) -> Table:
    alpha = NO_PENALTY if isinstance(alpha, Real) and alpha == 0 else alpha
    problem = check_problem(X, y, weights=weights, alpha=alpha, intercept=intercept)
    problem.check_in_memory(function)
    if is_sparse(problem.X):
        raise TypeError(f"X is sparse, but {function} takes only dense arrays. Densify it first.")

    def pieces(value: Any, name: str, converted: Array) -> tuple[Array, ...]:
        given = Numbers.of(value, name)
        is_long = intercept and given.need_shift(converted, len(problem.layout.batch), True)
        return given.pieces(converted) if is_long else (converted,)

    return Table(problem, pieces(X, "X", problem.X), pieces(y, "y", problem.y))
