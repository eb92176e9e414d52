"""The lasso where a Gram matrix of floats cannot find it: on nearly parallel columns or raw powers.

The search is made again in decimals, one problem at a time. Among plain columns, only those in
play take part: the ones that are not zero, and the ones that floats cannot vouch for staying so.
"""

from decimal import Decimal
from typing import Any

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._design.design import Design
from .._design.normal import MOST_WORK, Rounded, normal_equations
from .._design.plane import Local, Parameters
from .._direct.doubt import in_place_of, where_doubted
from .._numerics.decimals import decimals
from .._numerics.dense import anywhere, epsilon, everywhere, may_hold, total
from .columns import DAMPING
from .decimal_search import Search
from .face import only
from .normalised import Normalised
from .path import Settings
from .search import Box, Outcome

np = host.xp

#: A search that meets the conditions to fewer than this share of the digits is in doubt: 1e-9.
SURE_DIGITS = 0.58


def is_doubted(outcome: Outcome) -> Array:
    xp, optimality = namespace(outcome.coef), outcome.optimality
    is_sure = outcome.finished & (optimality <= epsilon(optimality) ** SURE_DIGITS)
    return anywhere(~is_sure) & everywhere(xp.isfinite(outcome.coef))


def improved(
    found: Parameters, outcome: Outcome, wanted: Array, design: Design, *problem: Any
) -> tuple[Parameters, Outcome]:
    """Where `wanted`, the answer to the `problem` of `solve`, which has NaN for derivatives."""
    ops = backend_of(wanted)
    if not may_hold(wanted):
        return found, outcome
    current = found, outcome, ops.xp.zeros_like(wanted)
    new, outcome, is_new = ops.solve_batch(where_doubted, wanted, current, _again, design, *problem)
    return in_place_of(found, new, design.model.degree, is_new), outcome


def _again(
    current: tuple[Parameters, Outcome, Array],
    design: Design,
    alpha: Array,
    bounds: Box | None,
    settings: Settings,
) -> tuple[Parameters, Outcome, Array]:
    _, outcome, is_new = current
    if (found := solve(design, alpha, bounds, settings, outcome.coef)) is None:
        return current
    return found.parameters, settled(outcome, found.parameters.coef, found.miss), ~is_new


def settled(outcome: Outcome, coef: Array, miss: float = 0.0) -> Outcome:
    """With the `coef` of `solve`, which met the conditions until it was rounded."""
    xp, (_, steps, optimality, finished) = namespace(coef), outcome
    optimality = xp.full_like(optimality, epsilon(coef) + miss)
    return Outcome(coef, steps, optimality, xp.ones_like(finished))


def solve(
    design: Design,
    alphas: Array,
    bounds: Box | None,
    settings: Settings,
    guess: Array,
    jobs: int = 1,
) -> Rounded | None:
    """For `alphas`, `(1, A, 1 or k)`: `A k` columns. None if that many `jobs` would take too long.

    The columns in which the `guess` is not all zero are likely to be in play.
    """
    xp, k, length = namespace(alphas), design.y.shape[-1], alphas.shape[1]
    alphas = xp.broadcast_to(alphas, (1, length, k))
    systems = 1 if settings.l1_ratio == 1 else length

    def is_affordable(n: int) -> bool:
        return jobs * k * n * n * (n * systems + length) <= MOST_WORK and n <= settings.max_iter

    if design.model.degree > 1:
        return _path(design, alphas, bounds, settings) if is_affordable(design.columns) else None
    problem, _ = Normalised.of(design, bounds)
    start = in_play(guess)
    while is_affordable(int(xp.count_nonzero(start))):
        part, chosen = only(design, start)
        box = map_arrays(lambda a, c=chosen: xp.take(a, c, axis=1), bounds)
        if (found := _path(part, alphas, box, settings)) is None:
            return None
        whole = _among_all(found.parameters, start)
        entrants = _may_pull(problem, whole.coef, alphas, settings.l1_ratio) & ~start
        if not xp.any(entrants):
            return found._replace(parameters=whole)
        start = start | entrants
    return None


def in_play(coef: Array) -> Array:
    """The columns with any coefficient, and the first, so that there is one."""
    ops = backend_of(coef)
    is_first = ops.arange(coef.shape[1], coef)[:, None] == 0
    return ops.xp.any(coef != 0, axis=-1, keepdims=True) | is_first


def _among_all(found: Parameters, chosen: Array) -> Parameters:
    """With zeros for the columns that took no part."""
    xp, (origin, low, near, level) = namespace(chosen), found.local
    places = xp.clip(xp.cumulative_sum(xp.astype(chosen[0, :, 0], xp.int32)) - 1, 0, None)

    def spread(a: Array) -> Array:
        return xp.where(chosen, xp.take(a, places, axis=1), 0.0)

    local = Local(*map_arrays(lambda a: spread(a.mT).mT, (origin, low)), spread(near), level)
    return Parameters(spread(found.coef), found.intercept, local)


def _may_pull(problem: Normalised, coef: Array, alphas: Array, l1_ratio: float) -> Array:
    """The columns that, for all that floats can tell, would leave zero at one of the alphas."""
    xp, (_, length, k), box = namespace(coef), alphas.shape, problem.box()
    to_threshold, pulling = l1_ratio * problem.y_scale * problem.penalty_units()[0], in_play(coef)
    for i in range(length):
        own = problem.scaled(coef[..., i * k : (i + 1) * k])
        pull = problem.correlations - problem.columns.times(own)
        room = alphas[:, i : i + 1, :] * to_threshold
        room = room - DAMPING * epsilon(own) * (1 + total(xp.abs(own)))
        up, down = pull > room, -pull > room
        wants = up | down if box is None else up & (box.upper > 0) | down & (box.lower < 0)
        pulling = pulling | xp.any(wants & (problem.x_scale > 0), axis=-1, keepdims=True)
    return pulling


def _path(design: Design, alphas: Array, bounds: Box | None, settings: Settings) -> Rounded | None:
    p, grid, l1_ratio = design.columns, decimals(alphas)[0], Decimal(settings.l1_ratio)
    factors = np.full(p, 1) if design.penalty is None else decimals(design.penalty)[0, :, 0]
    box = [np.full(p, Decimal(end)) for end in ("-inf", "inf")]
    box = box if bounds is None else [decimals(a)[0, :, 0] for a in bounds]
    is_free = (factors == 0) | (grid == 0).any()
    with normal_equations(design, is_free, alphas[:, :1, :1]) as normal:
        if normal is None:
            return None
        coef, weighed = np.empty((p, *grid.shape), object), factors * normal.metric
        for target, pulls in enumerate(normal.cross.T):
            search = None
            for place in np.argsort(-grid[:, target]):
                alpha = grid[place, target]
                if search is None or l1_ratio < 1:
                    ridge = np.diag(alpha * (1 - l1_ratio) * weighed * normal.metric)
                    search = Search(normal.gram + ridge, pulls, *box)
                if (found := search.solve(alpha * l1_ratio * weighed, settings.max_iter)) is None:
                    return None
                coef[:, place, target] = found
        targets = np.tile(np.arange(grid.shape[1]), len(grid))
        return normal.rounded(design, coef.reshape(p, -1), targets)
