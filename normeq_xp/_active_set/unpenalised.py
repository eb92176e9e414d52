"""The lasso at alpha 0, on columns that came in a narrower type than the arithmetic.

The search would fit their rounding. The direct solvers know to ignore it.
"""

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.rounding import allowance
from .._design.sparse import is_too_large
from .._direct import per_target
from .._numerics.dense import anywhere, epsilon
from . import bounded
from .search import Box, Outcome


def corrected(design: Design, alpha: Array, bounds: Box | None, outcome: Outcome) -> Outcome:
    ops, rounding = backend_of(alpha), design.model.rounding
    # A compiler would add the whole ladder to every lasso, so it does this only for mixed types.
    is_narrow = isinstance(rounding, tuple) or (
        not ops.compiles and rounding > allowance(epsilon(alpha))
    )
    if not is_narrow or design.model.degree > 1 or is_too_large(design):
        return outcome
    problem = design._replace(penalty=None), alpha, bounds, outcome
    return ops.patch(anywhere(alpha == 0), outcome, _directly, *problem)


def _directly(design: Design, alpha: Array, bounds: Box | None, outcome: Outcome) -> Outcome:
    xp = namespace(alpha)
    zero = xp.zeros_like(alpha[..., :1])
    parameters, verdict = (
        bounded.solve(design, zero, bounds) if bounds else per_target.solve(design, zero, "auto")
    )
    direct = Outcome(parameters.coef, zero + 1, verdict.error, verdict.error < 1)
    return map_arrays(lambda new, old: xp.where(alpha == 0, new, old), direct, outcome)
