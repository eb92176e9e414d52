"""NumPy's meaning of `rcond`: drop singular values of the unscaled design under a given share.

Costs a QR of the rows and an SVD of the factor. The rank then depends on the units of the columns,
which is why this is not the default.
"""

from .._backends import Array, namespace
from .._design.design import Design
from .._design.plane import Locations, Plane
from .._design.triangle import triangle
from .._numerics.dense import count, epsilon, everywhere, largest, svd
from .solution import Inverse, Solution, Verdict, code_of


def solve(design: Design, rcond: Array) -> Solution:
    xp, p = namespace(rcond), design.columns
    if design.is_wide:
        terms, y, _ = design.block()
    else:
        factor = triangle(design, centred=False).factor
        terms, y = factor[:, :p, :p], factor[:, :p, p:]
    left, values, right = svd(terms)
    kept = values > rcond * largest(values)
    inverses = xp.where(kept, 1 / values, 0.0)
    cond = largest(values) * largest(inverses)
    axes = left if design.is_wide else right
    dropped = xp.where(kept, 0.0, axes)
    zero = xp.zeros_like(terms[:, :1, :])
    plane = Plane(zero, (right * inverses) @ (left.mT @ y), xp.zeros_like(y[:, :1, :]))
    verdict = Verdict(count(kept, values), cond, epsilon(values) * cond, code_of("svd", cond))
    dropped = dropped if design.is_wide else dropped @ axes.mT
    inverse = Inverse((axes * values).mT, axes * inverses, dropped)
    solution = Solution(plane, verdict, Locations(zero, zero, None), inverse, None)
    return solution.only_where(everywhere(xp.isfinite(terms)) & everywhere(xp.isfinite(y)))
