"""The caller's rows, and how a kernel sees them block by block."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from .._backends import Array, backend_of, namespace
from .._numerics.dense import total
from .polynomial import column_count, expand, expand_exactly

Sums = TypeVar("Sums")


@dataclass(frozen=True)
class Model:
    """What a compiler must know about a problem before it sees the numbers."""

    intercept: bool
    degree: int
    standardize: bool
    dtype: Any  #: the float type of the arithmetic: the widest that the device has
    design_eps: float  #: how finely X was rounded, which decides rank
    result_eps: float  #: how finely the answer will be rounded, which decides when to stop


class Units(NamedTuple):
    """Powers of two by which the data are multiplied, so that they are near 1 and unrounded."""

    x: Array  #: (batch, p, 1)
    y: Array  #: (batch, 1, k)
    row: Array  #: (batch, 1, 1), for the square roots of the weights

    @property
    def weighted_x(self) -> Array:
        """The unit of a column times the roots of the weights, and so of its norm."""
        return self.x * self.row

    @property
    def weighted_y(self) -> Array:
        return self.y * self.row


class Block(NamedTuple):
    """Rows in the working float type, with the design expanded. Never written to."""

    terms: Array  #: (batch, rows, p)
    y: Array  #: (batch, rows, k)
    weights: Array | None  #: (batch, rows, 1)

    def scaled(self, units: Units) -> "Block":
        xp = namespace(self.y)
        if self.weights is None:
            weights = xp.broadcast_to(units.row * units.row, (*self.y.shape[:2], 1))
            return Block(self.terms * units.x.mT, self.y * units.y, weights)
        # An absent row may hold any finite number, and scaling could make that infinite.
        present = xp.sign(self.weights)
        return Block(
            self.terms * present * units.x.mT,
            self.y * present * units.y,
            self.weights * units.row * units.row,
        )


class Design(NamedTuple):
    """A batch of data sets, in the caller's own arrays and number types."""

    X: Array  #: (batch, m, features)
    y: Array  #: (batch, m, k)
    weights: Array | None  #: (batch, m, 1)
    model: Model

    @property
    def columns(self) -> int:
        """`p`, the width of the design."""
        return column_count(self.X.shape[-1], self.model.degree)

    @property
    def is_wide(self) -> bool:
        """Whether the columns outnumber the rows, of which the intercept uses up one."""
        return bool(self.columns > self.X.shape[-2] - self.model.intercept)

    def freedom(self, like: Array) -> Array:
        """The rows that have weight, less one for an intercept. `like` is `(batch, 1, 1)`."""
        if self.weights is None:
            rows = namespace(like).full_like(like, float(self.y.shape[1]))
        else:
            ops = backend_of(self.weights)
            rows = ops.computed(
                total(ops.xp.astype(self._widened(self.weights) != 0, like.dtype), (-2, -1))
            )
        return rows - float(self.model.intercept)

    def reweighted(self, factors: Array) -> "Design":
        """With each row's weight multiplied by its entry of `factors`, which may be booleans."""
        factors = self._widened(backend_of(self.X).beside(factors, self.X))
        weights = factors if self.weights is None else factors * self._widened(self.weights)
        return self._replace(weights=weights)

    def marked(self, marks: Array, most: int) -> "Design":
        """`reweighted`, and where cheap without the unmarked rows. At most `most` have a mark."""
        return backend_of(self.X).present_rows(self.reweighted(marks), marks, most)

    def block(self) -> Block:
        """All these rows at once."""
        weights = None if self.weights is None else self._widened(self.weights)
        terms = expand(self._widened(self.X), self.model.degree)
        return Block(terms, self._widened(self.y), weights)

    def exact_block(self) -> tuple[Block, Array | None]:
        """`block`, and the rounding errors of its design if it was expanded."""
        if self.model.degree == 1:
            return self.block(), None
        terms = expand_exactly(self._widened(self.X), self.model.degree)
        linear = self._replace(model=replace(self.model, degree=1)).block()
        return linear._replace(terms=terms.high), terms.low

    def fold(
        self,
        kernel: Callable[["Design"], Sums],
        merge: Callable[[Sums, Sums], Sums],
        longest: int | None = None,
    ) -> Sums:
        """One pass over the rows: `merge` what `kernel` makes of each run of them."""
        width = self.columns + self.y.shape[-1]
        return backend_of(self.X).fold_rows(kernel, merge, self, width, longest)

    def _widened(self, a: Array) -> Array:
        return a if a.dtype == self.model.dtype else backend_of(a).joined([a], self.model.dtype)
