"""The direct methods by name. A named method neither refines nor falls back.

Each has a form for tall problems, `m p²`, and one for wide ones, `m² p`. All but `"auto"` and
`"svd"` refuse a problem whose factor might have lost a direction, or every digit.
"""

from .._backends import Array
from .._rows.table import Table
from . import auto, cholesky, dual, lu, qr, svd
from .solution import FACTORISATIONS, Solution

METHODS = ("auto", *FACTORISATIONS)

#: A factor whose own rounding could be this share of the answer has told us nothing.
SINGULAR_CONTRACTION = 0.5


def solve(table: Table, alpha: Array, method: str) -> Solution:
    """A problem that is invalid, or singular to the method, gets NaN."""
    model = table.model
    if method == "auto":
        return (auto.solve_wide if table.is_wide else auto.solve_tall)(table, alpha)
    if method == "svd":
        if table.is_wide:
            factor = svd.factorise_wide(table, alpha, polish=False)
        else:
            factor = svd.factorise(qr.reduce_rows(table, alpha), table, polish=False)
        return factor.unrefined(model).only_where(factor.frame.is_valid)
    if table.is_wide:
        rows = dual.factorise(table, alpha, method)
        regular = rows.keeps_all_directions & (rows.contraction < SINGULAR_CONTRACTION)
        return rows.unrefined(model).only_where(regular)
    if method == "qr":
        factor = qr.factorise(qr.reduce_rows(table, alpha))
    else:
        equations = cholesky.normal_equations(table, alpha)
        factor = (lu if method == "lu" else cholesky).factorise(equations)
    regular = factor.keeps_all_directions(model) & (factor.contraction < SINGULAR_CONTRACTION)
    return factor.unrefined(model).only_where(regular & factor.frame.is_valid)
