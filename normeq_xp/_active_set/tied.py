"""Corrections to a fit on a face whose held coefficients pull on the others by a penalty matrix.

The direct solvers have no linear term, so `face.fit` shifts the coefficients, and rounds that.
Here the factor of the free columns steers, and the gradient is the whole problem's, almost exact.
"""

from math import inf

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.form import Form
from .._design.penalty import Penalty
from .._design.residual import exact_products
from .._design.scaling import Scaling
from .._direct import ladder
from .._direct.convergence import SLOWEST_CONTRACTION
from .._direct.solution import Verdict
from .._numerics.dense import anywhere, epsilon, frobenius, norm, or_one, where_each
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH
from .face import Face, emptied

#: `coef` above the intercept; the energy of the last correction; and whether to make another.
_State = tuple[Pair, Array, Array]


def corrected(design: Design, alpha: Array, face: Face, verdict: Verdict) -> tuple[Array, Verdict]:
    """The coefficients that `face.fit` found, to the usual accuracy, and their verdict."""
    (coef, free), ties = face, design.penalty != 0
    is_tied = anywhere(ties & free & (~free & (coef != 0)).mT) & (alpha > 0)
    fit = coef, verdict
    return backend_of(alpha).patch(is_tied, fit, _refined, design, alpha, face, verdict)


def _refined(design: Design, alpha: Array, face: Face, verdict: Verdict) -> tuple[Array, Verdict]:
    ops, free, part = backend_of(alpha), face.free, emptied(design, face.free)
    xp, eps, centred = ops.xp, epsilon(alpha), float(design.model.intercept)
    scaling = Scaling.of(design, alpha)
    units, mean, norms = scaling.units, scaling.mean, xp.where(free, scaling.norms, 0.0)
    whitener = xp.where(free, ladder.solve(part, alpha).inverse.whitener / units.weighted_x, 0.0)
    slack = Penalty.of(alpha, scaling.metric, units, Form.of(part.penalty)).rooted().slack(whitener)
    assert slack is not None
    gain = frobenius(norms * whitener)

    def error_of(params: Pair, energy: Array) -> Array:
        return gain * energy / or_one(norm(scaling.norms * params.high[:, :-1, :]))

    def correct(state: _State) -> _State:
        params, last, wanted = state
        pull, held, of_ones = _pulls(design, scaling, params)
        pull = pull.minus(held).plus(slack.left_out(xp.where(free, held.high, 0.0))[0])
        whitened = whitener.mT @ pull.high
        step, energy = whitener @ whitened, norm(whitened)
        level = centred * of_ones / scaling.weight - mean.mT @ step
        params = params.plus(xp.concat([step, level], axis=1))
        again = (error_of(params, energy) > eps) & (energy < SLOWEST_CONTRACTION * last)
        return where_each(wanted, (params, energy, again), state)

    coef = face.coef / units.x * units.y
    first = Pair.of(xp.concat([coef, scaling.y_mean.low - mean.mT @ coef], axis=1))
    start = first, xp.full_like(alpha, inf), xp.ones_like(alpha) > 0
    params, energy, _ = ops.loop(lambda state: state[2], correct, start)
    error = error_of(params, energy) + eps + scaling.metric_error(design.model)
    coef = xp.where(free, params.high[:, :-1, :] * units.x / units.y, face.coef)
    return coef, verdict._replace(error=error)


def _pulls(design: Design, scaling: Scaling, params: Pair) -> tuple[Pair, Pair, Array]:
    """Of the residual on the centred columns; of the penalty; and of the residual on the ones."""
    pulls, _ = exact_products(design, scaling.units, scaling.y_mean.high, params, FULL_DEPTH)
    pull, coef = map_arrays(lambda a: a[:, :-1, :], (pulls, params))
    of_ones = map_arrays(lambda a: namespace(a).broadcast_to(a[:, -1:, :], coef.high.shape), pulls)
    pull = pull.minus(of_ones.times(Pair(scaling.mean, scaling.mean_low)))
    return pull, scaling.penalty.exactly_times(coef), pulls.high[:, -1:, :]
