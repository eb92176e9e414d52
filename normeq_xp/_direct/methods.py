"""The direct methods by name. A named method neither refines nor falls back.

Each has a form for tall problems, `m p²`, and one for wide ones, `m² p`. All but `"auto"` and
`"svd"` refuse a problem whose factor might have lost a direction, or every digit.
"""

from .._backends import Array
from .._design.design import Design
from . import cholesky, ladder, lu
from .solution import FACTORISATIONS, Solution
from .stable import qr, svd
from .wide import dual

METHODS = ("auto", *FACTORISATIONS)

#: A factor whose own rounding could be this share of the answer has told us nothing.
SINGULAR_CONTRACTION = 0.5


def solve(design: Design, alpha: Array, method: str) -> Solution:
    """A problem that is invalid, or singular to the method, gets NaN."""
    model = design.model
    if method == "auto":
        return (ladder.solve_wide if design.is_wide else ladder.solve_tall)(design, alpha)
    if method == "svd":
        if design.is_wide:
            factor = svd.factorise_wide(design, alpha, polish=False)
        else:
            factor = svd.factorise(qr.reduce_rows(design, alpha), design, polish=False)
        return factor.unrefined(model).only_where(factor.scaling.is_valid)
    if design.is_wide:
        rows = dual.factorise(design, alpha, method)
        regular = rows.keeps_all_directions & (rows.contraction < SINGULAR_CONTRACTION)
        return rows.unrefined(model).only_where(regular)
    if method == "qr":
        factor = qr.factorise(qr.reduce_rows(design, alpha))
    else:
        equations = cholesky.normal_equations(design, alpha)
        factor = (lu if method == "lu" else cholesky).factorise(equations)
    regular = factor.keeps_all_directions(model) & (factor.contraction < SINGULAR_CONTRACTION)
    return factor.unrefined(model).only_where(regular & factor.scaling.is_valid)
