"""The direct methods by name. A named method neither refines nor falls back.

Each has a form for tall problems, `m p²`, and one for wide ones, `m² p`. All but `"auto"` and
`"svd"` refuse a problem whose factor might have lost a direction, or every digit.
"""

from functools import partial

from .._backends import Array, backend_of
from .._design.design import Design
from .._design.scaling import Scaling
from .._numerics.pair import Pair
from . import expansion, ladder
from .factor import Sizes
from .normal_equations import NormalEquations
from .solution import FACTORISATIONS, Inverse, Solution
from .stable import qr, svd
from .wide import dual, sparse

METHODS = ("auto", *FACTORISATIONS)

#: The first rung of "auto" alone, which gives NaN for what it cannot certify.
EASY = "easy"

#: A factor whose own rounding could be this share of the answer has told us nothing.
SINGULAR_CONTRACTION = 0.5


def solve(
    design: Design, alpha: Array, method: str, keeps_factor: bool = True
) -> tuple[Solution, Pair | None]:
    """The solution, and the origin of its terms. A problem that is invalid or singular gets NaN."""
    if design.is_sparse and design.is_wide:

        def dense(reduced: Design, alpha: Array) -> Solution:
            return solve(reduced, alpha, method, keeps_factor)[0]

        return sparse.solve(design, alpha, dense, refines=method not in FACTORISATIONS), None
    if method == EASY:
        return ladder.solve_if_easy(design, alpha), design.origin
    if method == "auto":
        raw, again = ladder.solve(design, alpha, keeps_factor=keeps_factor), ladder.solve_fully
    else:
        raw, again = _by_name(design, alpha, method), partial(_by_name, method=method)
    if design.model.degree == 1:
        if alpha.shape[0] > 1 and not (keeps_factor or backend_of(alpha).differentiates):
            raw = raw._replace(inverse=Inverse(None, None, None))  # most of a batch's solution
        return raw, None
    return expansion.reconsidered(design, alpha, raw, again)


def _by_name(design: Design, alpha: Array, method: str) -> Solution:
    if method == "svd" and design.is_wide:
        scaling = Scaling.of(design, alpha).folded()
        draft, _ = svd.factorise_wide(design, scaling, Sizes.centred(scaling), polish=False)
        return draft.unrefined(design)
    if design.is_wide:
        rows = dual.factorise(design, alpha, method)
        regular = rows.keeps_all_directions & (rows.contraction < SINGULAR_CONTRACTION)
        return rows.unrefined(design.model).only_where(regular)
    if method in ("qr", "svd"):
        reduced = qr.reduce_rows(design, alpha)
        if method == "svd":
            sizes = Sizes.centred(reduced.scaling)
            return svd.factorise(design, reduced, sizes, polish=False).unrefined(design)
        draft = qr.factorise(reduced)
    else:
        equations = NormalEquations.of(design, alpha)
        draft = equations.by_lu() if method == "lu" else equations.by_cholesky()
    regular = draft.keeps_all_directions & (draft.factor.contraction < SINGULAR_CONTRACTION)
    return draft.unrefined(design).only_where(regular)
