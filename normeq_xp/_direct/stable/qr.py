"""Least squares by Householder QR of the row blocks, with no Gram matrix.

Costs `2 m p²`, at a fraction of the speed of a matrix product. Backward stable: the error is
`eps (cond + cond² |r| / |fitted|)`. Without pivoting it cannot handle dependent columns.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.design import Design, Units
from ..._design.scaling import Scaling, survey
from ..._design.triangle import Triangle, triangle
from ..._numerics.dense import norm, times, transposed_times
from ..draft import Draft
from ..factor import Factor, Sizes


class Reduced(NamedTuple):
    """The small problem `min |root @ coef - target|`, which has the answer of the large one."""

    scaling: Scaling
    root: Array  #: includes the penalty
    target: Array
    residual: Array  #: its norm, penalty rows included, if no direction is dropped


def reduce_rows(design: Design, alpha: Array) -> Reduced:
    return reduce_triangle(design, *survey(design, alpha, triangle))


def reduce_triangle(design: Design, scaling: Scaling, sums: Triangle, units: Units) -> Reduced:
    """`units` lead from those of `sums` to `scaling`."""
    p = design.columns
    root = sums.factor[:, :p, :p] * units.weighted_x.mT
    y = sums.factor[:, :, p:] * units.weighted_y
    return penalised(design, scaling, root, y[:, :p, :], y[:, p:, :])


def penalised(
    design: Design, scaling: Scaling, root: Array, target: Array, residual: Array
) -> Reduced:
    """From the small problem of the data alone."""
    if design.penalty is not None:
        scaling = scaling._replace(penalty=scaling.penalty.rooted(), root=root)
    if design.model.penalised:
        # The penalty leaves a residual in its own rows and in the triangle's. Rounding meets both.
        root, target, unfitted = with_penalty_rows(scaling.penalty.rows, root, target)
        residual = namespace(root).concat([unfitted, residual], axis=-2)
    return Reduced(scaling, root, target, norm(residual))


def with_penalty_rows(
    penalty_rows: Array, data: Array, target: Array
) -> tuple[Array, Array, Array]:
    """The triangular factor of both stacks of rows, the rotated `target`, and the residual."""
    xp, n = namespace(data), penalty_rows.shape[-2]
    # Under a huge penalty the data keep their digits only if the penalty rows come first.
    q, root = xp.linalg.qr(xp.concat([penalty_rows, data], axis=-2))
    rotated = transposed_times(q[:, n:, :], target)
    fitted = times(q, rotated)
    return root, rotated, xp.concat([fitted[:, :n, :], target - fitted[:, n:, :]], axis=-2)


def factorise(reduced: Reduced) -> Draft:
    scaling, root, target, residual = reduced
    ops = backend_of(root)
    factor = Factor.of(Sizes.centred(scaling), root, ops.invert_upper(root), squared=False)
    return Draft.of(scaling, factor, root, ops.solve_upper(root, target), residual, "qr")
