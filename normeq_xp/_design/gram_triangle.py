"""The `Triangle` of a block from its Gram matrix, where that is as good as QR and much faster.

Only the terms need be well-conditioned. The targets are factored by way of their residual, so a
close fit loses nothing. See "One pass" in docs/error-analysis.md.
"""

from .._backends import Array, backend_of
from .._numerics.dense import everywhere, spectral_norm, transposed_times
from .design import Block
from .scaling import in_range
from .scatter import Scatter, nearly_centred
from .triangle import Triangle, square_factor

#: The Gram matrix rounds like QR times the inverse of the least singular value of the unit
#: columns. Up to this, the error bounds of QR have room for it.
LARGEST_GAIN = 5

#: With fewer multiplications in it than this, the calls of the Gram matrix cost more than QR.
LEAST_WORK = 2**17

#: With fewer rows than this for each column, even random columns are seldom that well-conditioned.
FEWEST_ROWS_PER_COLUMN = 4


def centred_triangle(block: Block) -> Triangle:
    (_, rows, p), k = block.terms.shape, block.y.shape[-1]
    if rows * (p + k) ** 2 < LEAST_WORK or rows < FEWEST_ROWS_PER_COLUMN * p:
        return _by_qr(block)
    sums, certified = _by_gram(block)
    return backend_of(block.y).patch(~certified, sums, _by_qr, block)


def _by_qr(block: Block) -> Triangle:
    return Triangle.of(block, centred=True)


def _by_gram(block: Block) -> tuple[Triangle, Array]:
    ops, (batch, _, k), p = backend_of(block.y), block.y.shape, block.terms.shape[-1]
    xp, (terms, y, left, mean) = ops.xp, nearly_centred(block)
    sums = Scatter.of(terms, y, left, products=True)
    root = ops.cholesky(sums.gram)
    whitener = ops.invert_upper(root)
    coef = ops.times(whitener, transposed_times(whitener, sums.cross))
    level = left.offset[..., p:] - ops.times(left.offset[..., :p], coef)
    residual = y - ops.times(terms, coef)
    residual -= level if block.weights is None else level * xp.sqrt(block.weights)
    target = ops.times(root, coef) + transposed_times(whitener, ops.cross(terms, residual))
    corner = xp.sqrt(ops.column_squares(residual)) if k == 1 else square_factor(residual)
    below = xp.concat([ops.full((batch, k, p), 0.0, root), corner], axis=-1)
    factor = xp.concat([xp.concat([root, target], axis=-1), below], axis=-2)

    # What was left of the mean in the rows must not have cancelled in the sums.
    excess = left.weight * left.offset**2
    sound = in_range(sums.squares) & (excess < sums.squares)
    gain = spectral_norm(xp.sqrt((sums.squares + excess)[..., :p].mT) * whitener)
    return Triangle(mean, factor), everywhere(sound) & (gain < LARGEST_GAIN)
