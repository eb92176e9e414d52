"""The largest weighted entry of each column: a pass that cannot overflow or underflow."""

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import largest, unit_for
from .design import Design, Units


def safe_units(design: Design) -> Units:
    """Units in which no weighted entry exceeds 2. NaN where a column is not finite."""

    def kernel(rows: Design) -> tuple[Array, Array, Array]:
        terms, y, weights = rows.block()
        ops = backend_of(y)
        roots = ops.full((y.shape[0], 1, 1), 1.0, y) if weights is None else ops.xp.sqrt(weights)
        x_extent, y_extent = (largest(ops.xp.abs(a) * roots, -2) for a in (terms, y))
        return x_extent.mT, y_extent, largest(roots)

    x, y, root = design.fold(kernel, lambda a, b: map_arrays(namespace(a[0]).maximum, a, b))
    return Units(unit_for(x / root), unit_for(y / root), unit_for(root))
