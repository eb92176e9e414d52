"""The two passes of the stable rung over sparse rows, which rotating them would make dense.

Each follows only the few directions that are in doubt, and so costs the stored entries times those.
"""

from operator import add

from ..._backends import Array, backend_of
from ..._design.design import Design
from ..._design.scaling import Scaling, sparse_rows
from ..._design.sparse import exact_products
from ..._numerics.dense import largest, or_one, total
from ..._numerics.pair import Pair
from ..._numerics.sliced import FULL_DEPTH
from ..normal_equations import NormalEquations
from .least_norm import Dependence
from .rank import Spectrum

#: A Gram matrix resolves the eigenvalues within this ratio of its largest as well as QR would.
FIRM_RATIO = 64

#: Exact products hold a dozen arrays with a column for each dependence, so few are taken at once.
DEPENDENCES_AT_ONCE = 4


def rotated_equations(
    design: Design, equations: NormalEquations, values: Array, rotation: Array
) -> tuple[Array, Array]:
    """The matrix and the target of the rotated rows. `values` belong to the axes of `rotation`."""
    (scaling, matrix, target), ops = equations, backend_of(values)
    second, target = rotation.mT @ matrix @ rotation, rotation.mT @ target
    count = int(ops.xp.sum(FIRM_RATIO * values < largest(values)))  # they rise
    if not count:
        return second, target
    (terms, y), weak = sparse_rows(design, scaling), rotation[..., :count]
    length = max(ops.block_elements(y) // count, design.columns)
    sums: tuple[Array, ...] = (0.0,) * 4
    for start in range(0, y.shape[1], length):
        rows = slice(None), slice(start, start + length), slice(None)
        run = terms._replace(table=terms.table[rows], roots=terms.roots[rows])
        images = run @ weak
        parts = run.cross(images), ops.gram(images), images.mT @ y[rows], run.roots.mT @ images
        sums = tuple(map(add, sums, parts))
    (cross, gram, pull, level), held = sums, scaling.penalty.times(weak)
    if design.model.intercept:  # the means leave the same rounding in every row
        gram -= level.mT * level / scaling.weight
    second[..., :count] = rotation.mT @ (cross + held)
    second[:, :count, :] = second[..., :count].mT
    second[:, :count, :count], target[:, :count, :] = gram + weak.mT @ held, pull
    return second, target


def leftover(design: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence) -> Array:
    """A `Leftover`, from the products of the columns with each dependence's misfit."""
    ops, norms, (pivots, shares) = backend_of(found.shares), spectrum.norms, found
    xp, result = ops.xp, ops.xp.zeros_like(shares)
    (free,) = xp.nonzero((spectrum.live & (total(pivots, -1) == 0))[0, :, 0])
    for start in range(0, len(free), DEPENDENCES_AT_ONCE):
        chosen = free[start : start + DEPENDENCES_AT_ONCE]
        coef = pivots @ ((shares * norms)[:, chosen, :].mT / or_one(pivots.mT @ norms))
        coef[0, chosen, range(len(chosen))] = -1
        params = Pair.of(xp.concat([coef, -scaling.mean.mT @ coef], axis=1))
        no_target = design._replace(y=ops.full((1, design.y.shape[1], 1), 0.0, coef))
        units = scaling.units._replace(y=scaling.units.row)
        (pulls, _), _ = exact_products(no_target, units, 0 * units.y, params, FULL_DEPTH)
        pulls = (pulls[:, :-1, :] - scaling.mean * pulls[:, -1:, :]) / norms
        result[:, chosen, :] = pulls.mT @ spectrum.whitener / norms[:, chosen, :]
    return result
