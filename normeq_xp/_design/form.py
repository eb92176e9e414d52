"""What alpha multiplies, `P`: a factor for each column, or a semidefinite matrix.

A stiff penalty magnifies any rounding that reaches its null space. So products with `P` are almost
exact, and its root is refined until it is as good as one that was given. See docs/penalties.md.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    count,
    diagonal,
    diagonal_matrix,
    eigh,
    epsilon,
    everywhere,
    frobenius,
    largest,
    or_one,
    power_of_two,
    smallest,
    svd,
    total,
)
from .._numerics.pair import Pair, significant_bits
from .._numerics.sliced import FULL_DEPTH, Sliced
from .rounding import negligible

#: Rounding the entries of a singular matrix leaves eigenvalues under this many eps of the largest.
ENTRY_ROUNDING = 2


class Root(NamedTuple):
    rows: Array  #: `rowsᵀ rows` is the matrix, but for its eigenvalues that are only rounding
    free: Array  #: orthonormal columns that span those directions, and columns of zeros
    slack: Array  #: the largest of those eigenvalues, in size

    @staticmethod
    def of(matrix: Array) -> "Root":
        """For a diagonal near 1. Eigenvalues are found to an eps of the largest, and then to eps².

        In the first eigenvectors the matrix is graded, so Cholesky keeps the digits of its clear
        part. What that leaves of the rest is small, and has its own eigenvalues.
        """
        ops, eps = backend_of(matrix), epsilon(matrix)
        xp, eye = ops.xp, ops.eye(matrix.shape[-1], matrix)
        values, axes = eigh(matrix)
        top = largest(values)
        cutoff = negligible(top, eps)
        clear = values > cutoff
        graded = axes.mT @ Sliced.of(matrix, FULL_DEPTH).times(Pair.of(axes)).high
        # Each entry is good to an eps of its column's eigenvalue, and the smaller ones come first.
        graded = xp.tril(graded) + xp.tril(graded, k=-1).mT
        upper = ops.cholesky(xp.where(clear & clear.mT, graded, eye))
        inverse = ops.invert_upper(upper)
        coupling = inverse.mT @ xp.where(clear & ~clear.mT, graded, 0.0)
        rest = xp.where(clear | clear.mT, 2 * cutoff * eye, graded - coupling.mT @ coupling)
        values, turn = eigh(rest)

        rounding = xp.where(_is_short(matrix), negligible(cutoff, eps), ENTRY_ROUNDING * eps * top)
        is_free = ~clear & (values <= rounding)
        faint = xp.sqrt(xp.where(clear | is_free, 0.0, values)) * turn.mT
        rows = xp.where(clear, upper + coupling, faint) @ axes.mT
        free = axes @ (eye - inverse @ coupling) @ xp.where(is_free.mT, turn, 0.0)
        # QR keeps more of the data's digits if the largest rows come first.
        return Root(xp.flip(rows, axis=-2), free, largest(xp.where(is_free, abs(values), 0.0)))


class Form(NamedTuple):
    """`P = sizes * core * sizes.mT`, or `sizes² core` for factors, with nothing rounded."""

    sizes: Array  #: (batch, p, 1), powers of two, or 0 for a column that is free
    core: Array  #: like `Design.penalty`, with a diagonal from 1 to 4
    root: Root | None = None  #: that of a matrix `core`, once it has been needed

    @staticmethod
    def of(penalty: Array | None) -> "Form | None":
        if penalty is None:
            return None
        xp, is_matrix = namespace(penalty), penalty.shape[-1] > 1
        factors = diagonal(penalty) if is_matrix else penalty
        sizes = power_of_two(xp.sqrt(factors)) * xp.sign(factors)
        free, divisor = xp.astype(sizes == 0, sizes.dtype), or_one(sizes)
        if is_matrix:
            return Form(sizes, penalty / divisor / divisor.mT + diagonal_matrix(free))
        return Form(sizes, penalty / divisor / divisor + free)

    @property
    def is_matrix(self) -> bool:
        return bool(self.core.shape[-1] > 1)

    @property
    def core_diagonal(self) -> Array:
        return diagonal(self.core) if self.is_matrix else self.core

    def rooted(self) -> "Form":
        return self._replace(root=Root.of(self.core)) if self.is_matrix and not self.root else self

    def stiffness(self, basis: Array) -> tuple[Array, Array, Array]:
        """For `p` columns: the eigenvalues of `basisᵀ P basis` as a row, their axes, and the least
        outside the null space. Those within it are exactly 0, so no alpha magnifies them."""
        ops, root = backend_of(basis), self.rooted().root
        xp, free = ops.xp, count(self.sizes == 0, basis)
        if root:
            rows = root.rows @ (self.sizes * basis)
            free = free + xp.round(frobenius(root.free) ** 2)
        else:
            rows = xp.sqrt(self.core) * self.sizes * basis
        _, values, axes = svd(rows)
        held = ops.arange(values.shape[-1], values) < values.shape[-1] - free
        values = xp.where(held, values * values, 0.0)
        return values, axes, smallest(xp.where(held, values, largest(values)))

    def reciprocal(self) -> Array:
        """Columns `W` with `Wᵀ P W` about the identity, and zeros for the null space."""
        xp, root = namespace(self.core), self.rooted().root
        inverse = xp.where(self.sizes > 0, 1 / or_one(self.sizes), 0.0)
        if root:
            return inverse * root.rows.mT / or_one(total(root.rows * root.rows, -1)).mT
        return diagonal_matrix(inverse / xp.sqrt(self.core))

    def core_times(self, vectors: Pair) -> Pair:
        if self.is_matrix:
            return Sliced.of(self.core, FULL_DEPTH).times(vectors)
        return vectors.times(self.core)


class MovingForm(NamedTuple):
    """`P = rowsᵀ rows + change`, for derivatives. The root keeps rounding out of the null space."""

    rows: Array | None  #: held constant. Factors need none
    change: Array

    @staticmethod
    def of(penalty: Array) -> "MovingForm":
        held = backend_of(penalty).stop_gradient(penalty)
        form = Form.of(held)
        if form and (root := form.rooted().root):
            return MovingForm(root.rows * form.sizes.mT, penalty - held)
        return MovingForm(None, penalty)

    def times(self, coef: Array, variances: Array) -> Array:
        """For the metric whose squares are these `variances`."""
        if self.change.shape[-1] == 1:
            return variances * self.change * coef
        scales = namespace(coef).sqrt(variances)
        product = self.change @ (scales * coef)
        if self.rows is not None:
            product = product + self.rows.mT @ (self.rows @ (scales * coef))
        return scales * product


def _is_short(matrix: Array) -> Array:
    """Whether every entry has at most half the bits of its type, and so was never rounded."""
    xp = namespace(matrix)
    scaled = matrix / power_of_two(abs(matrix)) * 2.0 ** (significant_bits(xp, matrix.dtype) // 2)
    return everywhere(scaled == xp.round(scaled))
