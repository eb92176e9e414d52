"""A backward stable factor from a second Gram matrix, of the rows rotated by the first one's axes.

The first Gram matrix resolves singular values down to √eps of the largest. The rotation puts the
rest in columns of their own, where scaling lets the second resolve them down to eps. It costs
`3 m p²`, all in matrix products, which is faster than QR, and its summaries merge by addition.
It does not fail on dependent columns: it leaves them for `svd` to judge.
"""

from .._backends import namespace
from .._numerics.dense import at_least, diagonal, eigh, epsilon, nonzero, total, transposed_times
from .._rows.scatter import scatter
from .._rows.table import Block, Table
from .cholesky import NormalEquations
from .qr import Reduced


def reduce_rows(table: Table, equations: NormalEquations) -> Reduced:
    frame, matrix, _ = equations
    xp, eps = namespace(matrix), epsilon(matrix)
    # A constant column's centred norm is rounding, which must not be blown up to 1.
    norms = nonzero(at_least(frame.norms, eps * frame.size))
    _, axes = eigh(matrix / norms / norms.mT)
    rotation = axes / norms

    def rotated(block: Block) -> Block:
        design, y, weights = frame.centred(block)
        return Block(design @ rotation, y, weights)

    sums = scatter(table, rotated, centred=table.model.intercept)
    second = sums.gram + rotation.mT @ (frame.penalty * rotation)
    lengths = xp.sqrt(at_least(diagonal(second), eps**4))
    values, vectors = eigh(second / lengths / lengths.mT)
    roots = xp.sqrt(at_least(values, eps))
    target = transposed_times(vectors, sums.cross / lengths) / roots
    root = (roots * vectors.mT * lengths.mT) @ (axes * norms).mT
    residual = xp.sqrt(at_least(frame.y_spread**2 - total(target * target), 0.0))
    return Reduced(frame, root, target, residual)
