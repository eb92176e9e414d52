"""The matrix of a wide problem: centred rows, their Gram matrix, and what makes that regular.

A centred copy of a large table costs a good share of that matrix. A standardised table needs none,
since the matrix can be centred instead. See "Wide problems" in docs/error-analysis.md.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.design import Block, Design, Model
from ..._design.scaling import in_range
from ..._design.scatter import Scatter, deviations, nearly_centred
from ..._numerics.dense import count, diagonal, everywhere, largest, norm, or_one, smallest, total
from ..convergence import has_float64
from .cond import FEWEST_ROWS_ITERATED, SIMILAR_NORMS

#: The means may hold this many average rows' worth of the sum of squares. Chance gives them one.
MOST_IN_MEANS = 2


class Products(NamedTuple):
    #: `Z`, centred and times the roots of the weights. Or else a table whose mean is so small that
    #: it changes no norm, and no product with a centred vector.
    terms: Array
    y: Array
    sums: Scatter
    kernel: Array | None  #: `Z Zᵀ`, if that was asked for and the metric is 1
    blur: Array | float = 0.0  #: what centring `kernel` adds to the squares that it is rounded on

    @staticmethod
    def of(design: Design, block: Block, *, with_kernel: bool) -> "Products":
        with_kernel = with_kernel and not design.has_metric
        gram = backend_of(block.y).gram
        if with_kernel and _is_large_and_plain(design, block):
            terms, y, left, mean = nearly_centred(block)
            sums = Scatter.of(terms, y, left, products=False)._replace(mean=mean)
            if terms is not block.terms:
                return Products(terms, y, sums, gram(terms.mT))
            if _looks_standardised(sums, design.columns):
                return Products(terms, y, sums, *_centred(gram(terms.mT)))
        terms, y, mean = deviations(block, design.model.intercept)
        kernel = gram(terms.mT) if with_kernel else None
        return Products(terms, y, Scatter.of(terms, y, mean, products=False), kernel)


class Stack(NamedTuple):
    """`K + alpha` is `terms termsᵀ + ridge + cancelled cancelledᵀ`.

    Absent rows, and the combination of rows that centring cancels, would make it singular. No
    right-hand side has any part there, so they are given a weight like that of the other rows.
    """

    terms: Array
    ridge: Array
    cancelled: Array
    lengths: Array  #: the roots of its diagonal
    roots: Array  #: of the weights
    uncentred: Array  #: the table's norm about zero, over that about the mean

    @staticmethod
    def of(
        terms: Array, squares: Array, roots: Array, alpha: Array, uncentred: Array, model: Model
    ) -> "Stack":
        xp, typical = namespace(roots), or_one(total(squares) / count(roots > 0, roots) + alpha)
        ridge = xp.where(roots > 0, alpha, typical)
        lengths = xp.sqrt(xp.where(squares + ridge > 0, squares + ridge, typical))
        cancelled = roots / norm(roots / lengths) * float(model.intercept)
        return Stack(terms, ridge, cancelled, lengths, roots, uncentred)

    def matrix(self, kernel: Array) -> Array:
        matrix = backend_of(kernel).plus_diagonal(kernel, self.ridge)
        matrix += self.cancelled * self.cancelled.mT
        return matrix


def is_in_range(design: Design, alpha: Array, sums: Scatter, y: Array) -> Array:
    """A column that underflows beside the others is harmless, unless it is standardised or free."""
    xp, p, squares = namespace(alpha), design.columns, sums.raw_squares
    held = squares[..., :p] if design.has_metric else largest(squares[..., :p]) + alpha
    if design.penalty is not None and not design.model.standardize:
        held = held + xp.where(alpha > 0, design.penalty.mT, largest(held))
    targets = in_range(squares[..., p:]) | xp.all(y == 0, axis=1, keepdims=True)
    return everywhere(in_range(held)) & everywhere(targets) & in_range(sums.mean.weight)


def _is_large_and_plain(design: Design, block: Block) -> bool:
    model, (batch, rows, _) = design.model, block.y.shape
    is_plain = model.intercept and model.degree == batch == 1 and block.weights is None
    is_large = rows >= FEWEST_ROWS_ITERATED and not design.is_one_block
    return is_plain and is_large and backend_of(block.y).reads_freely and has_float64(block.y)


def _centred(kernel: Array) -> tuple[Array, Array]:
    """In place, and with its `blur`."""
    rows = kernel.shape[-1]
    means = total(kernel, -1) / rows
    means -= total(means) / (2 * rows)
    kernel -= means
    kernel -= means.mT
    return kernel, MOST_IN_MEANS * total(diagonal(kernel)) / rows**2


def _looks_standardised(sums: Scatter, p: int) -> bool:
    """Whether the means are small, and the norms so even that `cond` needs no look at the rows."""
    rows, means, squares = sums.mean.weight, sums.mean.shift[..., :p], sums.squares[..., :p]
    in_means, xp = rows * total(means * means, -1), namespace(rows)
    is_even = largest(squares) < SIMILAR_NORMS**2 * smallest(squares)
    return bool(xp.all(is_even & (in_means <= MOST_IN_MEANS * total(squares, -1) / rows)))
