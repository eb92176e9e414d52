"""Inference on combinations of a summary's parameters: restrictions, and new rows."""

from .._backends import Array, backend_of, host, namespace
from .._design.plane import Local, from_origin
from .._design.polynomial import expand
from .._inputs.problem import Layout
from .._numerics.dense import largest, with_one_batch_axis
from .covariance import Covariance


def wald_statistic(
    matrix: Array, value: Array, local: Local, covariance: Covariance, layout: Layout
) -> Array:
    """F for `matrix @ params == value`."""
    xp, batch = namespace(matrix), layout.batch
    local, covariance = with_one_batch_axis((local, covariance), batch, len(batch))
    points = matrix @ covariance.basis.raw
    sizes = largest(xp.abs(points), -1)
    points, params = points / sizes, [local.level, local.coef / covariance.basis.unit.mT]
    misses = points @ xp.concat(params, axis=1) - value[:, None] / sizes
    return layout.per_target(covariance.distance_to(points, misses) / matrix.shape[0])


def stderr_at(
    pieces: tuple[Array, ...], local: Local, covariance: Covariance, degree: int
) -> Array:
    """Block by block, so that the expanded rows are never all held."""
    ops, given, fitted = backend_of(pieces[0]), pieces[0].shape[:-2], local.coef.shape[:-2]
    batch = host.xp.broadcast_shapes(tuple(given), tuple(fitted))
    local, covariance = with_one_batch_axis((local, covariance), batch, len(fitted))

    def kernel(rows: tuple[Array, ...]) -> Array:
        terms = expand(from_origin(rows, local.origin, local.origin_low), degree)
        return covariance.stderr(covariance.basis.points(terms))

    stderr = ops.map_rows(kernel, with_one_batch_axis(pieces, batch), sum(local.coef.shape[1:]))
    return ops.xp.reshape(stderr, (*batch, *stderr.shape[1:]))
