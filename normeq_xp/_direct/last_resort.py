"""A small problem that the ladder could not certify, solved on exact sums in decimals.

Its least norm, or its answer under a weak penalty, hangs on digits that no factor in floats keeps.
Or it has a penalty matrix on raw powers of far columns.
"""

from dataclasses import replace
from decimal import Decimal

from .._backends import Array, backend_of, host, namespace
from .._design.design import Design
from .._design.normal import MOST_WORK, normal_equations
from .._design.plane import ENOUGH_DIGITS
from .._numerics.decimals import decimals, sweep
from .._numerics.dense import epsilon, may_hold
from .doubt import in_place_of, where_doubted
from .solution import WORST_OK_ERROR, Answer

np = host.xp

#: Terms whose fit keeps under this share of the digits are nearly parallel. Their products may
#: then pass for dependent, though a weak penalty would leave them a part.
PARALLEL_DIGITS = 0.6


def improved(answer: Answer, design: Design, alpha: Array) -> Answer:
    """`answer`, or if that is not `ok` the exact one, which has NaN for derivatives."""
    ops, model, error = backend_of(alpha), design.model, answer.verdict.error
    p = design.columns
    # On plain columns, a penalty matrix fails only where its own rounding decides. And no training
    # step should wait for decimals, nor a plain fit for its device.
    may_help = model.degree > 1 if design.has_penalty_matrix else ops.reads_freely
    if not may_help or max(design.y.shape[1], p) * (p + design.y.shape[2]) ** 2 > MOST_WORK:
        return answer
    doubted = error > WORST_OK_ERROR[model.result_bits]
    is_graded = design.is_wide or model.degree > 1
    if design.has_penalty_matrix or (is_graded and design.penalty is None):
        doubted |= ops.xp.isnan(error) & (alpha >= 0) & ops.xp.isfinite(alpha)  # as by overflow
    wanted, eps = doubted, epsilon(error)
    if design.has_penalty_matrix and not model.intercept:  # it predicts by raw terms, which cancel
        wanted = doubted | (eps * answer.verdict.cond > eps**ENOUGH_DIGITS)
    elif model.degree > 1 and not design.has_penalty_matrix:
        wanted = doubted | (alpha > 0) & (answer.verdict.rank == p) & (error > eps**PARALLEL_DIGITS)
    if not may_hold(wanted):
        return answer
    new, verdict = ops.solve_batch(where_doubted, wanted, answer, _exactly, design, alpha)
    is_new = doubted & (verdict.error >= 0) & (verdict.error != error)
    return Answer(in_place_of(answer.parameters, new, model.degree, is_new), verdict)


def _exactly(answer: Answer, design: Design, alpha: Array) -> Answer:
    xp, p, old = namespace(alpha), design.columns, answer.verdict
    if design.penalty is not None and not xp.all(xp.isfinite(design.penalty)):
        return answer
    if xp.all(alpha == 0):  # the least norm is then in the caller's units
        design = design._replace(model=replace(design.model, standardize=False))
    with normal_equations(design, None, alpha) as normal:
        if normal is None:
            return answer
        form = np.full((p, 1), 1) if design.penalty is None else decimals(design.penalty)[0]
        form = (form + form.T) / 2 if design.has_penalty_matrix else np.diag(form[:, 0])
        strength = decimals(alpha)[0, 0, 0] / normal.weight
        table = normal.gram + strength * form * np.outer(normal.metric, normal.metric)
        sizes = np.sqrt(abs(table.diagonal()))[:, None]
        for j in range(p):
            if not table[j, j] > 0:  # a penalty matrix may be indefinite by its rounding
                return answer
            sweep(table, j)
        coef = -table @ normal.cross
        moved = abs(sizes * (table @ (normal.damping[:, None] * coef))).sum(axis=0)
        is_exact = moved <= Decimal(epsilon(alpha)) * abs(sizes * coef).max(axis=0)
        rank = p + round(table.diagonal() @ normal.damping)
        # Without a penalty, a direction that the ladder took for rounding must stay dropped.
        is_same = strength > 0 or rank == int(old.rank[0, 0, 0])
        if not (is_exact.all() and (is_same or _was_lost(old.error, design, rank))):
            return answer
        found, miss = normal.rounded(design, coef, np.arange(coef.shape[1]))
    cond = xp.where(xp.isnan(old.cond), 1 / epsilon(alpha), old.cond)
    rank, error = (xp.full_like(alpha, a) for a in (rank, epsilon(alpha) + miss))
    return Answer(found, old._replace(rank=rank, cond=cond, error=error))


def _was_lost(error: Array, design: Design, rank: int) -> bool:
    """Whether the ladder left no rank to go by, and the exact one has nothing to drop."""
    xp = namespace(error)
    return bool(xp.all(xp.isnan(error) & (design.freedom(error) == rank)))
