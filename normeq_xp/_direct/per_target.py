"""The way into the direct solvers, for one alpha or for one for each target.

Targets that share a value share a factorisation, so the cost is one fit for each distinct alpha.
A problem fails if any of its targets does.
"""

from .._backends import Array, backend_of, map_arrays
from .._design.design import Design
from .._numerics.dense import as_columns, capped, floored, map_columns, pick_rows
from . import float32_gram, methods
from .derivative import differentiable
from .solution import Answer, Solution

#: Targets solved at once, as a share of the columns: more would cost more than the Gram matrix.
TARGETS_PER_COLUMN = 0.25

#: So few targets cost little beyond reading the rows.
FREE_TARGETS = 8

#: A group's targets are copied if they have at most this many elements: 16 MB. Otherwise every
#: target is solved with each alpha, which costs arithmetic but no memory.
LARGEST_COPY = 2**21


def solve(design: Design, alpha: Array, method: str) -> Answer:
    """Differentiable. `alpha` is `(batch, 1, 1)` or `(batch, 1, k)`."""
    ops = backend_of(alpha)
    if alpha.shape[-1] == 1:
        if method == "auto" and float32_gram.is_worth_trying(design):
            return ops.solve_batch(float32_gram.solve, design, alpha).answer()
        solution: Solution = ops.solve_batch(methods.solve, design, alpha, method)
        answer, (coef, intercept) = solution.answer(), differentiable(design, alpha, solution)
    else:
        answer = ops.solve_batch(_solve_in_groups, design, alpha, method)
        inputs = design, alpha, method
        coef, intercept = ops.with_derivatives(answer[:2], _solve_singly, inputs, None)
    return answer._replace(coef=coef, intercept=intercept)


def _solve_in_groups(design: Design, alpha: Array, method: str) -> Answer:
    ops = backend_of(alpha)
    xp, (batch, _, k), p = ops.xp, alpha.shape, design.columns
    width = min(k, max(int(TARGETS_PER_COLUMN * p), FREE_TARGETS))
    copied = width < k and design.y.shape[1] * width <= LARGEST_COPY
    width = width if copied else k
    alpha, targets = alpha.mT, ops.arange(k, alpha)[:, None]

    def solve_group(state: tuple[Array, Answer]) -> tuple[Array, Answer]:
        waiting, answer = state
        first = xp.argmax(xp.astype(waiting, alpha.dtype), axis=1, keepdims=True)
        shared = pick_rows(alpha, first)
        alike = waiting & ((alpha == shared) | (targets == xp.astype(first, alpha.dtype)))
        place = xp.cumulative_sum(xp.astype(alike, first.dtype), axis=1) - 1
        chosen = alike & (place < width)
        members = xp.argsort(xp.astype(~chosen, first.dtype), axis=1, stable=True)[:, :width, :]
        members = xp.where(pick_rows(chosen, members), members, first)
        if copied:
            y = backend_of(design.y).map_rows(lambda y: pick_rows(y.mT, members).mT, design.y, k)
            place = capped(floored(place, 0), width - 1)
        else:
            y, place = design.y, xp.broadcast_to(xp.astype(targets, first.dtype), place.shape)
        group = ops.solve_batch(methods.solve, design._replace(y=y), shared, method)

        coef, intercept = map_arrays(
            lambda new, old: xp.where(chosen, pick_rows(new.mT, place), old.mT).mT,
            group[:2],
            answer[:2],
        )
        rank = xp.minimum(answer.rank, group.rank)
        worst = map_arrays(xp.maximum, answer[3:], group.answer()[3:])
        return waiting & ~chosen, Answer(coef, intercept, rank, *worst)

    zero = ops.full((batch, 1, 1), 0.0, alpha)
    coef, intercept = (ops.full((batch, rows, k), 0.0, alpha) for rows in (p, 1))
    start = xp.ones_like(alpha) > 0, Answer(coef, intercept, zero + p, zero, zero, zero)
    return ops.loop(lambda state: state[0], solve_group, start)[1]


def _solve_singly(inputs: tuple[Design, Array, str], _: None) -> tuple[Array, Array]:
    """Each target on its own: slower, but equal alphas then keep separate derivatives."""
    design, alpha, method = inputs

    def one(target: tuple[Array, Array]) -> tuple[Array, Array]:
        return solve(design._replace(y=target[0]), target[1], method)[:2]

    return map_arrays(as_columns, map_columns(one, (design.y, alpha)))
