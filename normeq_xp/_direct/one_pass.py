"""Least squares and ridge from the triangular factor of a stream, whose rows are gone.

Costs `p³` for each alpha: back substitution, or the SVD where rank is in doubt. Without the rows
there is no refinement, so the error is that of QR, `eps (cond + cond² |r| / |fitted|)`, and each
merge adds to it.
"""

from dataclasses import replace

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design, Model, Units
from .._design.scaling import scaling_of
from .._design.scatter import Mean
from .._design.stream import Stream
from .._design.triangle import Triangle, square_factor
from .._numerics.dense import as_columns, epsilon, largest, map_columns, unit_for
from .factor import Factor
from .solution import Answer
from .stable import qr, svd

#: This many merges can round as much as `STABLE_NOISE` allows for one factorisation. The growth
#: is linear when the chunks are alike, because each merge then rounds the same way.
MERGES_PER_FACTORISATION = 8

#: Dependent columns drift apart by up to half an eps times the root of the number of merges.
#: From this many on, the rank cutoff grows to stay four times that.
MERGES_UNDER_CUTOFF = 256


def solve(stream: Stream, p: int, alpha: Array, model: Model) -> Answer:
    """For the first `p` columns of the stream. `alpha` is `(batch, 1, 1)` or `(batch, 1, k)`."""
    if alpha.shape[-1] == 1:
        return _solve(stream, p, alpha, model)
    xp = namespace(alpha)

    def one(target: tuple[Array, ...]) -> Answer:
        shift, offset, factor = map_arrays(
            lambda x, y: xp.concat([x[..., :p], y], axis=-1), columns, target[1:]
        )
        sums = Triangle(Mean(weight, shift, offset), factor)
        return _solve(stream._replace(sums=sums), p, target[0], model)

    (weight, shift, offset), factor = stream.sums
    columns = shift, offset, factor
    targets = alpha, *(a[..., p:] for a in columns)
    each = map_columns(one, targets)
    coef, intercept = as_columns(each.coef), as_columns(each.intercept)
    return Answer(
        coef, intercept, xp.min(each.rank, axis=0), *(xp.max(a, axis=0) for a in each[3:])
    )


def _solve(stream: Stream, p: int, alpha: Array, model: Model) -> Answer:
    ops = backend_of(alpha)
    xp = ops.xp
    drift = epsilon(alpha) * xp.sqrt(1 + stream.merges / MERGES_UNDER_CUTOFF)
    model = replace(model, design_eps=xp.max(xp.maximum(stream.design_eps, drift)))
    no_rows = stream.sums.factor[:, :0, :]
    design = Design(no_rows[..., :p], no_rows[..., p:], None, model)

    centred, units = _in_safe_units(stream.sums, p)
    sums = centred if model.intercept else _uncentred(centred)
    scaling, further = scaling_of(design, alpha, sums.scatter(), units, centred.scatter())
    reduced = qr.reduce_triangle(scaling, sums, further)

    def by_svd(reduced: qr.Reduced, design: Design) -> Factor:
        return svd.factorise(reduced, design, polish=False)

    # Rows were centred before they were rotated, so an offset decides rank but adds no error.
    factor = qr.factorise(reduced._replace(scaling=scaling._replace(size=scaling.spread)))
    factor = factor._replace(scaling=scaling)
    doubtful = scaling.is_valid & ~factor.keeps_all_directions(model)
    factor = ops.patch(doubtful, factor, by_svd, reduced, design)
    growth = 1 + stream.merges / MERGES_PER_FACTORISATION
    factor = factor._replace(coef_error=factor.coef_error * growth, tilt=factor.tilt * growth)
    return factor.unrefined(model).only_where(scaling.is_valid).answer()


def _in_safe_units(sums: Triangle, p: int) -> tuple[Triangle, Units]:
    """The same sums with entries near 1, whose squares neither overflow nor vanish."""
    (weight, shift, offset), factor = sums
    xp = namespace(factor)
    row = unit_for(xp.sqrt(weight))
    extent = xp.maximum(largest(xp.abs(factor), -2) * row, xp.abs(shift))
    unit = unit_for(extent)
    scaled = Triangle(Mean(weight * row * row, shift * unit, offset * unit), factor * row * unit)
    return scaled, Units(unit[..., :p].mT, unit[..., p:], row)


def _uncentred(sums: Triangle) -> Triangle:
    (weight, shift, offset), factor = sums
    xp = namespace(factor)
    zero = xp.zeros_like(shift)
    return Triangle(
        Mean(weight, zero, zero), square_factor(xp.sqrt(weight) * (shift + offset), factor)
    )
