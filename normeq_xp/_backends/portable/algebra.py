"""Dense algebra that reports failure by NaN, problem by problem."""

from collections.abc import Callable
from typing import Any

from ..tree import Array
from .arrays import Arrays


class Algebra(Arrays):
    #: Whether to try a float32 Gram matrix first. Only for eager libraries without derivatives.
    gains_from_float32 = False

    def has_batched_qr(self, like: Array) -> bool:
        """Whether QR of many small matrices costs no more than that of one as long as them all."""
        return True

    def leading_bit(self, a: Array, eps: float) -> Array:
        """The power of two in `(a / 2, a]`, for `a` well above underflow. NaN if not finite."""
        return self.pointwise(_leading_bit, a, 1 / eps)

    def pointwise(self, formula: Callable[..., Any], *operands: Array | float) -> Any:
        """`formula(xp, *operands)`, which works entry by entry, so that it can be one kernel.

        Each operation in it must take an operand, or a value made from one: `where` between two
        constants would have no float type.
        """
        return formula(self.xp, *operands)

    def times(self, a: Array, b: Array) -> Array:
        """`a @ b`, for small matrices and vectors."""
        return a @ b

    def product(self, a: Array, b: Array) -> Array:
        """`a @ b`, where either may be a block of many rows, or its transpose."""
        return a @ b

    def cross(self, a: Array, b: Array) -> Array:
        """`aᵀ b`, for blocks of many rows."""
        return self.product(a.mT, b)

    def gram(self, a: Array) -> Array:
        return self.cross(a, a)

    def less_row(self, a: Array, row: Array) -> Array:
        """A new array, with `row` taken from each row of `a`."""
        return a - row

    def column_sums(self, a: Array) -> Array:
        return self.xp.sum(a, axis=-2, keepdims=True)

    def column_ends(self, a: Array) -> tuple[Array, Array]:
        """The largest and the least entry of each column, as rows."""
        return self.xp.max(a, axis=-2, keepdims=True), self.xp.min(a, axis=-2, keepdims=True)

    def column_squares(self, a: Array) -> Array:
        """The sum of squares of each column, as a row."""
        return self.column_products(a, a)

    def column_products(self, a: Array, b: Array) -> Array:
        """The inner product of each column of `a` with that of `b`, as a row."""
        return self.xp.sum(a * b, axis=-2, keepdims=True)

    def least_rows(self, a: Array, count: int) -> Array:
        """The places of the `count` least entries of each column, in any order."""
        return self.xp.argsort(a, axis=1, stable=False)[:, :count, :]

    def row_squares(self, a: Array) -> Array:
        """The sum of squares of each row, as a column. For an `inverse_operator`, an estimate."""
        return self.column_products(a.mT, a.mT).mT

    def plus_diagonal(self, a: Array, column: Array) -> Array:
        return a + self.eye(a.shape[-1], a) * column

    def cholesky(self, a: Array) -> Array:
        """The upper factor. It has NaN on its diagonal if `a` is not positive definite."""
        return self._or_nan(lambda part: self.xp.linalg.cholesky(part).mT, a)

    def solve(self, a: Array, b: Array) -> Array:
        """By LU with pivoting. Not finite where `a` is singular."""
        return self._or_nan(self.xp.linalg.solve, a, b)

    def solve_upper(self, r: Array, b: Array) -> Array:
        if r.shape[0] > 1:  # or each singular one would be searched for by halves
            r = self.xp.where(self.xp.linalg.diagonal(r)[:, None, :] == 0, self.xp.nan, r)
        # LU of an upper triangular matrix never pivots, so this is back substitution.
        return self.solve(r, b)

    def invert_upper(self, r: Array) -> Array:
        return self._or_nan(self.xp.linalg.inv, r)

    def inverse_operator(self, r: Array) -> Array:
        """`invert_upper`, for a caller that may need only its products and its `row_squares`."""
        return self.invert_upper(r)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        return self.xp.linalg.eigh(a)  # type: ignore[no-any-return]

    def qr_upper(self, a: Array) -> Array:
        """The triangular factor of a QR decomposition."""
        return self.xp.linalg.qr(a)[1]

    def _or_nan(self, routine: Callable[..., Array], *operands: Array) -> Array:
        """`routine(*operands)`, shaped like the last of them, with NaN for what it refuses."""
        try:
            return routine(*operands)
        except (ValueError, RuntimeError):  # the standard names no error; these are their bases
            half = operands[0].shape[0] // 2
            if half == 0:
                return self.xp.full_like(operands[-1], self.xp.nan)
            halves = [a[:half, ...] for a in operands], [a[half:, ...] for a in operands]
            return self.xp.concat([self._or_nan(routine, *part) for part in halves])


def _leading_bit(xp: Any, a: Array, scale: float) -> Array:
    return (xp.nextafter(a, a + a) - a) * scale
