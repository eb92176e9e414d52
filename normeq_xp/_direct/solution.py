"""What every direct solver returns."""

from typing import NamedTuple

from .._backends import Array, map_arrays, namespace
from .._numerics.pair import Pair

#: Compiled code cannot return a string, so it returns a place in this list.
FACTORISATIONS = ("cholesky", "lu", "qr", "svd")


class Inverse(NamedTuple):
    """The factorisation in the caller's units, kept for derivatives and singular values.

    It is of `ZᵀZ + Λ`, `p × p`, for a tall problem. For a wide one it is of `K + alpha`, `m × m`,
    where `K = Z metric⁻² Zᵀ`.
    """

    root: Array  #: `rootᵀ root` is the matrix
    whitener: Array  #: `whitener whitenerᵀ` is its inverse, on the directions kept
    #: Zeros at full rank. If wide, orthonormal combinations of the rows that vanish. If tall, a
    #: projection of coefficients that removes their part in the span of `whitener`.
    dropped: Array


class Answer(NamedTuple):
    """A `Solution` without its factor. Diagnostics are those of the worst target."""

    coef: Array
    intercept: Array
    rank: Array
    cond: Array
    error: Array
    factorisation: Array


class Solution(NamedTuple):
    """In the caller's units and the working float type. Diagnostics are `(batch, 1, 1)`."""

    coef: Array  #: (batch, p, k)
    intercept: Array  #: (batch, 1, k)
    rank: Array
    cond: Array
    error: Array
    factorisation: Array
    inverse: Inverse
    mean: Pair  #: (batch, 1, p), of the design, or zeros without an intercept

    def answer(self) -> Answer:
        return Answer(*self[: len(Answer._fields)])

    def only_where(self, answered: Array) -> "Solution":
        """With NaN for the problems that have no answer."""
        xp = namespace(self.coef)
        coef, intercept, cond, error = map_arrays(
            lambda a: xp.where(answered, a, xp.nan),
            (self.coef, self.intercept, self.cond, self.error),
        )
        rank = xp.where(answered, self.rank, 0.0)
        return self._replace(coef=coef, intercept=intercept, rank=rank, cond=cond, error=error)


def code_of(factorisation: str, like: Array) -> Array:
    return namespace(like).full_like(like, float(FACTORISATIONS.index(factorisation)))
