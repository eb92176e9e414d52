"""The caller's rows, and how a kernel sees them block by block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from sys import float_info
from typing import Any, NamedTuple, TypeVar

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._backends.sparse import is_sparse
from .._numerics.dense import total
from .._numerics.pair import Pair, exact_sum
from .polynomial import column_count, expand

Sums = TypeVar("Sums")


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is slow to make
class Model:
    """What a compiler must know about a problem before it sees the numbers."""

    intercept: bool
    degree: int
    standardize: bool
    dtype: Any  #: the float type of the arithmetic: the widest that the device has
    penalised: bool  #: false only if alpha is known to be 0
    rounding: float | tuple[float, ...]  #: the `allowance` of X, or of each feature
    result_eps: float  #: how finely the answer will be rounded, which decides when to stop

    @property
    def result_bits(self) -> int:
        return 32 if self.result_eps > float_info.epsilon else 64


class Units(NamedTuple):
    """Powers of two by which the data are multiplied, so that they are near 1 and unrounded."""

    x: Array  #: (batch, p, 1)
    y: Array  #: (batch, 1, k)
    row: Array  #: (batch, 1, 1), for the square roots of the weights

    def __call__(self, block: "Block") -> "Block":
        return block.scaled(self)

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
    weights: Array  #: (batch, rows, 1), or None

    def with_weights(self) -> "Block":
        """Of 1, if it has none."""
        ones = namespace(self.y).ones_like
        return self._replace(weights=ones(self.y[..., :1])) if self.weights is None else self

    def centred(self, mean: Iterable[Array], y_mean: Iterable[Array]) -> "Block":
        """Less means that each come in two parts, and times the roots of the weights."""
        ops, weights = backend_of(self.y), self.weights
        roots = None if weights is None else ops.xp.sqrt(weights)

        def moved(columns: Array, high: Array, low: Array) -> Array:
            columns = ops.less_row(columns, high)
            columns -= low
            if roots is not None:
                columns *= roots
            return columns

        return Block(moved(self.terms, *mean), moved(self.y, *y_mean), weights)

    def scaled(self, units: Units) -> "Block":
        ops, (terms, y, weights) = backend_of(self.y), self
        xp = ops.xp
        if weights is None:
            weights = xp.broadcast_to(units.row * units.row, (*y.shape[:2], 1))
            return Block(ops.elementwise(xp.multiply, terms, units.x.mT), y * units.y, weights)
        # An absent row may hold any finite number, and scaling could make that infinite.
        present = xp.sign(weights)
        terms = ops.elementwise(xp.multiply, terms, present)
        terms = ops.elementwise(xp.multiply, terms, units.x.mT)
        return Block(terms, y * present * units.y, weights * units.row * units.row)


class Design(NamedTuple):
    """A batch of data sets, in the caller's own arrays and number types.

    Its terms are the products of `X - origin`. An origin without a `low` subtracts exactly.
    """

    X: Array  #: (batch, m, features)
    y: Array  #: (batch, m, k)
    weights: Array | None  #: (batch, m, 1)
    model: Model
    base: Pair | None = None  #: (batch, 1, features), already taken from X so that floats hold it
    origin: Pair | None = None  #: (batch, 1, features)
    #: What alpha multiplies: factors `(batch, p, 1)`, or a matrix `(batch, p, p)`. None is ones.
    penalty: Array | None = None

    @property
    def columns(self) -> int:
        """`p`, the width of the design."""
        features, degree = self.X.shape[-1], self.model.degree
        return int(features) if degree == 1 else column_count(features, degree)

    @property
    def has_penalty_matrix(self) -> bool:
        return self.penalty is not None and self.penalty.shape[-1] > 1

    @property
    def has_metric(self) -> bool:
        """Whether the penalty may weigh the columns unequally."""
        return self.model.standardize or self.penalty is not None

    @property
    def is_wide(self) -> bool:
        """Whether the columns outnumber the rows, of which the intercept uses up one.

        The rows of a penalty matrix count, since it is already `p × p`.
        """
        if self.has_penalty_matrix:
            return False
        return bool(self.columns > self.X.shape[-2] - self.model.intercept)

    @property
    def is_sparse(self) -> bool:
        """Whether the terms are. If only X is, kernels still read it in dense blocks."""
        if not is_sparse(self.X):
            return False
        return self.model.degree == 1 and (self.origin is None or self.origin.low is None)

    @property
    def is_one_block(self) -> bool:
        """Whether a pass over the rows costs little beside the calls that make it."""
        (batch, rows, k), ops = self.y.shape, backend_of(self.X)
        size, block = rows * (self.columns + k), ops.block_elements(self.X)
        return bool(batch * size <= 2 * block and (2 * size <= block or not ops.reads_freely))

    @property
    def unexpanded(self) -> "Design":
        """Whose terms are the columns of X as they stand."""
        return Design(*self[:3], replace(self.model, degree=1))

    def in_raw_terms(self) -> "Design":
        """With the origin that undoes `base`, if there are products for that to change."""
        base = self.base if self.model.degree > 1 else None
        return self._replace(origin=base and Pair(-base.high, -base.low))

    def in_float64(self) -> "Design":
        """For the rows of a library that had only float32, once they are on the host."""
        xp = namespace(self.y)
        small = map_arrays(lambda a: xp.astype(a, xp.float64), self[4:])
        return Design(*self[:3], replace(self.model, dtype=host.widest_float(self.y)), *small)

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
        rows = backend_of(self.X).present_rows(self.reweighted(marks)._rows, marks, most)
        return rows._replace(base=self.base, origin=self.origin, penalty=self.penalty)

    def block(self) -> Block:
        """All these rows at once."""
        X = self._widened(self.X)
        for part in self.origin or ():
            X = X if part is None else backend_of(X).less_row(X, part)
        weights = None if self.weights is None else self._widened(self.weights)
        return Block(expand(X, self.model.degree), self._widened(self.y), weights)

    def exact_block(self) -> tuple[Block, Array | None]:
        """`block`, and the rounding errors of its terms, if they have any."""
        if self.model.degree == 1 and (self.origin is None or self.origin.low is None):
            return self.block(), None
        X, y, weights = self.unexpanded.block()
        features = Pair.of(X)
        if self.origin:
            high, low = exact_sum(X, -self.origin.high)
            features = exact_sum(high, low - self.origin.low) if self.base else Pair(high, low)
        terms = expand(features, self.model.degree)
        return Block(terms.high, y, weights), terms.low

    def fold(
        self,
        kernel: Callable[["Design"], Sums],
        merge: Callable[[Sums, Sums], Sums],
        longest: int | None = None,
    ) -> Sums:
        """One pass over the rows: `merge` what `kernel` makes of each run of them."""
        width = self.columns + self.y.shape[-1]
        return backend_of(self.X).fold_rows(
            self._on_rows(kernel), merge, self._rows, width, longest
        )

    def sum(self, kernel: Callable[["Design"], Sums], longest: int | None = None) -> Sums:
        """`fold`, for a kernel whose arrays add up."""
        merge: Callable[[Sums, Sums], Sums] = partial(map_arrays, add)
        return self.fold(kernel, merge, longest)

    def map(self, kernel: Callable[["Design"], Sums], width: int) -> Sums:
        """Join what `kernel` makes of each run of rows: a row of up to `width` for each."""
        return backend_of(self.X).map_rows(self._on_rows(kernel), self._rows, width)

    @property
    def _rows(self) -> "Design":
        """With only the arrays that a backend may cut into runs."""
        return self if self.base is self.origin is self.penalty is None else Design(*self[:4])

    def _on_rows(self, kernel: Callable[["Design"], Sums]) -> Callable[["Design"], Sums]:
        if self.base is self.origin is None:
            return kernel
        rest = self[4:6]  # not `self`, or each of Dask's tasks would carry all the rows
        return lambda rows: kernel(Design(*rows[:4], *rest))

    def _widened(self, a: Array) -> Array:
        return a if a.dtype == self.model.dtype else backend_of(a).joined([a], self.model.dtype)
