"""The upper rungs: any factor that can steer, and corrections from an almost exact gradient.

With `g = Xᵀ W (y - X coef - b) - Λ coef`, a correction is `T Tᵀ g`. The factor `T` only sets how
fast that converges. Where it converges to is set by the precision of `g`. Each correction costs one
pass over the rows. It stalls if the factor has no correct digit, and `error` then says so.
"""

from typing import Any, NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design, Units
from .._design.extent import Extent
from .._design.penalty import Penalty, Slack
from .._design.plane import Locations, Plane
from .._design.residual import exact_products
from .._design.rounding import Resolution, input_rounding
from .._design.scaling import Scaling, is_safe, scaling_of, unscaled
from .._design.scatter import Scatter, scatter
from .._design.triangle import triangle
from .._numerics.dense import capped, epsilon, may_hold, times, which_may_hold, worst
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH, rounding
from .convergence import SLOWEST_CONTRACTION, Correction, Estimate, goal, iterate
from .draft import Draft
from .factor import Factor, Norms, Sizes
from .lean import Attempt
from .normal_equations import NormalEquations
from .solution import Solution
from .stable import qr, rotation, svd

#: Up to this many numbers in a table, QR and an SVD cost less than the calls of a cheaper factor.
LARGEST_PLAIN_QR = 2**15


class _Located(NamedTuple):
    """A design that is near zero if an exact shift can bring it there, and its extent."""

    design: Design
    units: Units
    resolution: Resolution

    @staticmethod
    def of(design: Design, like: Array, *questions: Array) -> tuple["_Located", list[bool]]:
        """With whether each of the `questions` may hold, which one wait for the device tells."""
        extent, p = Extent.of(design), design.columns
        origin = extent.exact_origin()[..., :p]
        is_far, *answers = which_may_hold(origin != 0, *questions)
        if is_far and design.model.intercept and design.model.degree == 1:
            design = design._replace(origin=Pair(origin, None))
        resolution = Resolution(extent.ranges[..., :p], input_rounding(design, like))
        return _Located(design, extent.units(p), resolution), answers

    @property
    def shift(self) -> Array | None:
        origin = self.design.origin
        return origin.high if origin and self.design.model.degree == 1 else None

    def sizes(self, scaling: Scaling) -> Sizes:
        return Sizes.of(scaling, self.shift)

    def scatter(self, *, products: bool = True) -> Scatter:
        intercept, units = self.design.model.intercept, self.units
        return scatter(self.design, units, centred=intercept, products=products)


def solve_tall(
    design: Design, alpha: Array, below: Attempt | None, aim: float | None = None
) -> Solution:
    """From the lean rung's factor if that is to be trusted, and otherwise from a stable one."""
    if design.y.shape[1] * design.columns <= LARGEST_PLAIN_QR:
        near, _ = _Located.of(design, alpha)
        draft = _by_qr(near, alpha)
    elif design.penalty is not None:
        near, _ = _Located.of(design, alpha)
        draft = _by_rotation(near, alpha)
    else:
        near, draft = _by_gram_matrices(design, alpha, below)
    first = _first_estimate(near.design, draft)
    final = _refine(near.design, draft, first, goal(design) if aim is None else aim)
    return _solution(near, draft, final)


def _by_qr(near: _Located, alpha: Array) -> Draft:
    design, units, resolution = near
    sums = triangle(design, units, centred=design.model.intercept)
    scaling, further = scaling_of(design, alpha, sums.scatter(), units, resolution)
    reduced = qr.reduce_triangle(design, scaling, sums, further)
    return svd.factorise(design, reduced, near.sizes(scaling), polish=True)


def _by_rotation(near: _Located, alpha: Array) -> Draft:
    """With the penalty added afterwards, since its null space is judged against the data alone."""
    (design, units, resolution), sums = near, near.scatter()
    scaling, further = scaling_of(design, alpha, sums, units, resolution)
    bare = scaling._replace(penalty=Penalty.of(0 * alpha, scaling.metric))
    data = rotation.reduce_rows(design, NormalEquations.of_sums(bare, sums, further))
    reduced = qr.penalised(design, scaling, data.root, data.target, data.residual)
    return svd.factorise(design, reduced, near.sizes(scaling), polish=True)


def _by_gram_matrices(given: Design, alpha: Array, below: Attempt | None) -> tuple[_Located, Draft]:
    def afresh(near: _Located) -> tuple[Units, Scatter]:
        return near.units, near.scatter()

    def equations_of(units: Units, sums: Scatter) -> tuple[NormalEquations, Sizes]:
        scaling, further = scaling_of(near.design, alpha, sums, units, near.resolution)
        return NormalEquations.of_sums(scaling, sums, further), near.sizes(scaling)

    def stably(design: Design, equations: NormalEquations, sizes: Sizes) -> Draft:
        return svd.factorise(design, rotation.reduce_rows(design, equations), sizes, polish=True)

    if below is None:
        near, _ = _Located.of(given, alpha)
        return near, stably(near.design, *equations_of(*afresh(near)))
    ops, unsafe, rough = backend_of(alpha), ~is_safe(given, alpha, below.sums), ~below.trusted
    near, (any_unsafe, any_rough) = _Located.of(given, alpha, unsafe, rough)
    summed = unscaled(given, alpha), below.sums.less(near.shift)
    summed = ops.patch(unsafe, summed, afresh, near) if any_unsafe else summed
    equations, sizes = equations_of(*summed)
    unit = equations.scaling.units.weighted_x
    draft = equations.by_factor(sizes, below.root * unit.mT, below.factor.whitener / unit)
    if any_rough:
        rough &= equations.scaling.is_valid
        draft = ops.patch(rough, draft, stably, near.design, equations, sizes)
    return near, draft


def solve_wide(design: Design, alpha: Array, _: object, aim: float | None = None) -> Solution:
    """By the SVD of the rows, within their span; and beyond it where a penalty leaves doubt."""
    ops, (near, _) = backend_of(alpha), _Located.of(design, alpha)
    xp, (design, units, resolution) = ops.xp, near
    scaling, _ = scaling_of(design, alpha, near.scatter(products=False), units, resolution)
    scaling = scaling.folded()
    draft, beyond = svd.factorise_wide(design, scaling, near.sizes(scaling), polish=True)
    aim, first = goal(design) if aim is None else aim, _first_estimate(design, draft)
    if not (design.model.penalised and may_hold(beyond.is_open)):
        return _solution(near, draft, _refine(design, draft, first, aim))
    aims, sizes = xp.where(beyond.is_open, 0.0, xp.full_like(alpha, aim)), draft.factor.sizes
    floor = beyond.exposure * rounding(alpha, FULL_DEPTH, design.columns + 1)
    State = tuple[Estimate, Array, Array]

    def within_then_beyond(state: State) -> State:
        now, last, _ = state
        now = _refine(design, draft, first._replace(params=now.params), aims)
        pulls, *_ = _gradient(design, scaling, now.params, FULL_DEPTH)
        step = beyond.step(scaling, pulls[:, :-1, :] - scaling.mean * pulls[:, -1:, :])
        scale = draft.factor.scale(sizes.norms(now.params.high[:, :-1, :] ** 2), design.model)
        size = worst(sizes.norms(step * step).scaled / scale)
        again = (size > floor + aim) & (size < SLOWEST_CONTRACTION * last)
        step = xp.where(again, xp.concat([step, -times(scaling.mean.mT, step)], axis=1), 0.0)
        return now._replace(params=now.params.plus(step)), size, again

    start = first, xp.full_like(alpha, xp.inf), xp.ones_like(beyond.is_open)
    final, outside, _ = ops.loop(lambda state: state[2], within_then_beyond, start)
    error = xp.where(beyond.is_open, (outside + floor) * beyond.leverage, draft.verdict.error)
    return _solution(near, draft._replace(verdict=draft.verdict._replace(error=error)), final)


def _first_estimate(design: Design, draft: Draft) -> Estimate:
    """Its `params` are `coef` above the intercept of the target `y - y_mean.high`."""
    scaling, xp = draft.scaling, namespace(draft.coef)
    level = scaling.y_mean.low - times(scaling.mean.mT, draft.coef)
    params = Pair.of(xp.concat([draft.coef, level], axis=-2))
    return Estimate.first(params, scaling.y_spread, draft.energy * draft.sensitivity(design))


def _gradient(
    design: Design, scaling: Scaling, params: Pair, depth: int, slack: Slack | None = None
) -> tuple[Array, Array, Array | None]:
    """`g`, shaped like `params`; the weighted sum of squared residuals; and the slack's noise."""
    noise = None
    pulls, squares = exact_products(design, scaling.units, scaling.y_mean.high, params, depth)
    if design.model.penalised:
        xp, coef = namespace(squares), map_arrays(lambda a: a[:, :-1, :], params)
        held = scaling.penalty.exactly_times(coef)
        if slack:
            rounded, noise = slack.left_out(held.high)
            held = held.plus(-rounded)
        zero = xp.zeros_like(squares)
        pulls = pulls.minus(map_arrays(lambda a: xp.concat([a, zero], axis=-2), held))
    return pulls.high, squares, noise


def _refine(design: Design, draft: Draft, first: Estimate, aim: Array | float) -> Estimate:
    factor, model, xp = draft.factor, design.model, namespace(draft.coef)
    one_slice = _noise(factor, factor.sizes.norms(draft.coef**2), draft.residual, 1)
    depth = first.cheapest_depth(one_slice * draft.sensitivity(design), aim)
    slack = draft.scaling.penalty.slack(factor.whitener)

    def correct(params: Pair) -> Correction:
        pulls, squares, stray = _gradient(design, draft.scaling, params, depth, slack)
        pull, of_ones = pulls[:, :-1, :], pulls[:, -1:, :]
        slopes, level, energy = factor.step(pull, of_ones if model.intercept else None)
        if model.intercept:  # rounding leaks its error into the slopes, unless a penalty pins them
            energy = energy + (capped(factor.gains.read, 1.0) * of_ones) ** 2
        params = params.plus(xp.concat([slopes, level], axis=-2))
        norms = factor.sizes.norms(params.high[:, :-1, :] ** 2)
        noise = _noise(factor, norms, xp.sqrt(squares), depth)
        noise = noise if stray is None else noise + stray
        return Correction(params, xp.sqrt(energy), factor.sensitivity(norms, model), noise)

    return iterate(first, correct, factor.contraction, aim)


def _noise(factor: Factor, coef: Norms, residual: Array, depth: int) -> Array:
    """The energy that rounding puts into a correction, with products sliced to `depth`."""
    ops, unit = backend_of(residual), rounding(residual, depth, factor.whitener.shape[-2] + 1)
    plain = epsilon(residual) / 2 / unit
    fitted, gain = (ops.pointwise(_rounded, a.read, a.scaled, plain) for a in (coef, factor.gains))
    return unit * factor.noise(fitted, gain, residual)


def _rounded(xp: Any, read: Array, scaled: Array, plain: float) -> Array:
    return xp.minimum(read * plain, read + scaled)  # a column under the grid is read plainly


def _solution(near: _Located, draft: Draft, final: Estimate) -> Solution:
    """Back in the caller's units."""
    scaling, (high, low), xp = draft.scaling, final.params, namespace(draft.coef)
    x, y, mean = scaling.units.x, scaling.units.y, scaling.column_means.high
    level = Pair(high[:, -1:, :], low[:, -1:, :]).plus(scaling.y_mean.high)
    centre = xp.zeros_like(mean) if near.shift is None else near.shift
    plane = Plane(centre, high[:, :-1, :] * x / y, level.high / y)
    is_expanded = near.design.model.degree > 1
    low = xp.concat([low[:, :-1, :] * x, level.low], axis=1) / y if is_expanded else None
    error = draft.verdict.error + worst(final.error) + scaling.metric_error(near.design.model)
    verdict = draft.verdict._replace(error=error)
    columns = Locations(centre, mean, scaling.deviations)
    solution = Solution(plane, verdict, columns, draft.inverse, low)
    return solution.only_where(scaling.is_valid)
