"""The way into the direct solvers, for one alpha or for one for each target.

Many values share a factorisation in `spectral`. The targets which that cannot certify, or all if
the values are few, are solved in groups, at the cost of one fit for each distinct alpha.
A problem fails if any of its targets does.
"""

from .._backends import Array, backend_of, map_arrays
from .._design.design import Design
from .._design.plane import Local, Parameters
from .._numerics.dense import as_columns, capped, count, everywhere, floored, map_columns, pick_rows
from . import far_fit, last_resort, methods, one_pass, spectral
from .derivative import differentiable
from .doubt import is_easy
from .solution import Answer, Verdict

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
        solution, origin = ops.solve_batch(methods.solve, design, alpha, method, False)
        plane = differentiable(design, origin, alpha, solution)
        about = design if origin is None else design._replace(origin=origin)
        answer = solution.answer(about, plane)
        if method != "auto" or is_easy(answer.verdict):
            return answer
        if design.model.degree > 1:
            answer = far_fit.improved(answer, design, alpha, None, one_pass.solution_of)
        return last_resort.improved(answer, design, alpha)
    parameters, verdict = ops.solve_batch(_solve_in_groups, design, alpha, method)
    return Answer(like_exact(parameters, design, alpha, method), verdict)


def like_exact(parameters: Parameters, design: Design, alpha: Array, method: str) -> Parameters:
    """With the derivatives of a direct fit of each target, in which equal alphas stay apart."""
    local, inputs = parameters.local, (design, alpha, method)
    moving = backend_of(alpha).with_derivatives(parameters.by_target, _by_target, inputs, local)
    return Parameters.of_targets(moving, local)


def _by_target(inputs: tuple[Design, Array, str], near: Local) -> tuple[Array, ...]:
    design, alpha, method = inputs

    def one(targets: tuple[Array, Array]) -> tuple[Array, ...]:
        parameters = solve(design._replace(y=targets[0]), targets[1], method).parameters
        return parameters.about(near, design.model.degree).by_target

    if alpha.shape[-1] == 1:
        return one((design.y, alpha))
    return map_arrays(as_columns, map_columns(one, (design.y, alpha)))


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
        group, verdict = solve(design._replace(y=y), shared, method)
        # All targets predict about one origin, that of the first group.
        origin = map_arrays(
            lambda new, old: xp.where(everywhere(waiting), new, old),
            group.local[:2],
            answer.parameters.local[:2],
        )
        near = Local(*origin, None, None)
        found = map_arrays(
            lambda new, old: xp.where(chosen, pick_rows(new.mT, place), old.mT).mT,
            group.about(near, design.model.degree).by_target,
            answer.parameters.by_target,
        )
        return waiting & ~chosen, Answer(
            Parameters.of_targets(found, near), answer.verdict.worst(verdict)
        )

    shapes = (1, 1), (1, design.X.shape[-1]), (p, k), (1, k)
    zero, origin, coef, level = (ops.full((batch, *shape), 0.0, alpha) for shape in shapes)
    nothing = Parameters(coef, level, Local(origin, origin if design.base else None, coef, level))
    start = xp.ones_like(alpha) > 0, Answer(nothing, Verdict(zero + p, zero, zero, zero))
    is_plain = method == "auto" and design.penalty is None
    if is_plain and k > FREE_TARGETS and spectral.is_cheaper(design, k):
        rising = xp.sort(alpha, axis=1)
        fits = 1 + count(rising[:, 1:, :] > rising[:, :-1, :], alpha)
        start = ops.patch(spectral.is_cheaper(design, fits), start, _solve_at_once, design, alpha)
    return ops.loop(lambda state: state[0], solve_group, start)[1]


def _solve_at_once(design: Design, alpha: Array) -> tuple[Array, Answer]:
    """The targets that are still waiting, and the answer of the others."""
    solution, certified = spectral.solve(design, alpha.mT)
    return ~certified.mT, solution.answer(design)
