"""NumPy's meaning of `rcond`: drop singular values of the unscaled design under a given share.

Costs a QR of the rows and an SVD of the factor. The rank then depends on the units of the columns,
which is why this is not the default.
"""

from .._backends import Array, namespace
from .._numerics.dense import count, epsilon, everywhere, largest, svd
from .._numerics.pair import Pair
from .._rows.table import Table
from .._rows.triangle import triangle
from .solution import Inverse, Solution, code_of


def solve(table: Table, rcond: Array) -> Solution:
    xp, p = namespace(rcond), table.columns
    if table.is_wide:
        design, y, _ = table.block()
    else:
        factor = triangle(table, centred=False).factor
        design, y = factor[:, :p, :p], factor[:, :p, p:]
    left, values, right = svd(design)
    kept = values > rcond * largest(values)
    inverses = xp.where(kept, 1 / values, 0.0)
    cond = largest(values) * largest(inverses)
    axes = left if table.is_wide else right
    dropped = xp.where(kept, 0.0, axes)
    return Solution(
        coef=(right * inverses) @ (left.mT @ y),
        intercept=xp.zeros_like(y[:, :1, :]),
        rank=count(kept, values),
        cond=cond,
        error=epsilon(values) * cond,
        factorisation=code_of("svd", cond),
        inverse=Inverse(
            (axes * values).mT, axes * inverses, dropped if table.is_wide else dropped @ axes.mT
        ),
        mean=Pair.of(xp.zeros_like(design[:, :1, :])),
    ).only_where(everywhere(xp.isfinite(design)) & everywhere(xp.isfinite(y)))
