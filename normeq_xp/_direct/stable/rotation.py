"""A backward stable factor from a second Gram matrix, of the rows rotated by the first one's axes.

The first Gram matrix resolves singular values down to √eps of the largest. The rotation puts the
rest in columns of their own, where scaling lets the second resolve them down to eps. It costs
`3 m p²`, all in matrix products, which is faster than QR, and its summaries merge by addition.
It does not fail on dependent columns: it leaves them for `svd` to judge.
"""

from ..._backends import backend_of, namespace
from ..._design.design import Block, Design
from ..._design.scaling import in_range
from ..._design.scatter import scatter
from ..._numerics.dense import diagonal, eigh, epsilon, floored, or_one, total, transposed_times
from ..normal_equations import NormalEquations
from . import sparse
from .qr import Reduced


def reduce_rows(design: Design, equations: NormalEquations) -> Reduced:
    scaling, matrix, _ = equations
    xp, eps = namespace(matrix), epsilon(matrix)
    # A constant column's centred norm is rounding, which must not be blown up to 1.
    norms = or_one(floored(scaling.norms, eps * scaling.size))
    values, axes = eigh(matrix / norms / norms.mT)
    rotation = axes / norms

    ops, (x, y_unit, row) = backend_of(matrix), scaling.units
    is_tame = ops.reads_freely and xp.all(in_range(x * x) & in_range(row * row))

    def rotated(block: Block) -> Block:
        if is_tame and block.weights is None:  # the units can then go with the rotation
            terms = ops.less_row(block.terms, (scaling.mean / x).mT) @ (rotation * (x * row))
            return Block(terms, (block.y * y_unit - scaling.y_mean.high) * row, None)
        terms, y, weights = scaling.centred(block)
        if block.weights is None:  # their unit is then all that they hold
            return Block(terms @ (rotation * row), y * row, None)
        return Block(terms @ rotation, y, weights)

    if design.is_sparse:
        second, cross = sparse.rotated_equations(design, equations, values, rotation)
    else:
        _, _, gram, cross = scatter(design, rotated, centred=design.model.intercept)
        second = gram + rotation.mT @ scaling.penalty.times(rotation)
    lengths = xp.sqrt(floored(diagonal(second), eps**4))
    values, vectors = eigh(second / lengths / lengths.mT)
    roots = xp.sqrt(floored(values, eps))
    target = transposed_times(vectors, cross / lengths) / roots
    root = (roots * vectors.mT * lengths.mT) @ (axes * norms).mT
    residual = xp.sqrt(floored(scaling.y_spread**2 - total(target * target), 0.0))
    return Reduced(scaling, root, target, residual)
