"""The scores of an easy problem, from one factorisation in the caller's units, with a certificate.

Overflow, NaN, a leverage near 1 and any doubt about rank or digits simply fail it.
"""

from typing import Any

from ..._backends import backend_of
from ..._backends.tree import arrays_in
from ..._design.design import Design
from ..._design.scatter import Scatter, all_sums
from ..._direct.wide.products import Products
from ..._inputs.folds import Folds
from .tall import Tall
from .wide import Wide, products

Shared = Scatter | Products | None


def shared_with_fit(design: Design, folds: Folds | None) -> Shared:
    """The products of a lone table, which are most of the work of its final fit too."""
    ops = backend_of(design.X)
    if (
        design.model.standardize
        or design.is_sparse
        or design.model.degree > 1
        or design.y.shape[0] > 1
    ):
        return None
    if ops.compiles or (ops.differentiates and any(map(ops.may_move, arrays_in(design)))):
        return None
    if not design.is_wide:
        return None if design.has_metric else ops.solve_batch(all_sums, design)
    return products(design) if folds is None else None


def start(design: Design, folds: Folds | None, made: Any) -> Tall | Wide | None:
    """None if it is not worth trying. A compiler would only get more to compile."""
    if design.model.standardize or backend_of(design.X).compiles:
        return None
    if not design.is_wide:
        return Tall(design, made or all_sums(design), folds)
    return Wide.of(design, made) if folds is None else None
