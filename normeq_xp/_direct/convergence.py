"""When to stop refining: the loop, and the accuracy that it aims for."""

from collections.abc import Callable
from math import sqrt
from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._numerics.dense import capped, epsilon, floored, may_hold, where_each
from .._numerics.sliced import FULL_DEPTH

#: An estimated error that is safely inside the promised 1e-12.
FLOAT64_TOLERANCE = 3e-13

#: The same for float32's 1e-5, in eps.
FLOAT32_TOLERANCE = 64

#: Without float64 the promise grows with `cond`, and so does the tolerance, up to this: a tenth of
#: the worst error that is `ok`.
LOOSEST_TOLERANCE = 1e-3

#: Rounding averages out over many rows, but in a small problem it reaches the small
#: coefficients whole. Extra precision is cheap there, so the tolerance is this times √size.
TOLERANCE_PER_ROOT = 2e-15

#: Ordinary products are tried if their floor is under this share of the tolerance, and the rest
#: of the tolerance is left to the corrections not yet made.
FLOOR_SHARE = 0.75

#: Corrections go on to this share of the result's eps, if the tolerance has room for that: the
#: intercept is a difference of terms that may be far larger than itself.
SPARE_BITS = 2.0**-8

#: A Cholesky factor that gains fewer digits than this per pass costs more than a stable one.
TRUSTED_CONTRACTION = 1e-3

#: The same without float64, where there are far fewer digits to gain.
TRUSTED_IN_FLOAT32 = 0.1

#: A correction larger than this share of the one before is rounding, not progress.
SLOWEST_CONTRACTION = 0.5

#: A floor is relative to the answer at hand, so it means nothing unless that has a digit.
ONE_DIGIT = 0.1

#: Keeps the sum of the corrections to come, `rate / (1 - rate)`, finite after a stall.
HIGHEST_RATE = 0.9


def tolerance(design: Design) -> float:
    """The estimated error at which an answer is accepted without climbing further."""
    if design.model.result_eps > FLOAT64_TOLERANCE:
        return FLOAT32_TOLERANCE * design.model.result_eps
    return float64_tolerance(design)


def tolerance_at(design: Design, cond: Array) -> Array | float:
    """The same for a problem whose `cond` is known."""
    if has_float64(cond):
        return tolerance(design)
    return capped(tolerance(design) * floored(cond, 1.0), LOOSEST_TOLERANCE)


def trusted_contraction(like: Array) -> float:
    return TRUSTED_CONTRACTION if has_float64(like) else TRUSTED_IN_FLOAT32


def has_float64(like: Array) -> bool:
    """Whether that is the working type, which `like` has."""
    return epsilon(like) < FLOAT64_TOLERANCE


def float64_tolerance(design: Design) -> float:
    return min(
        FLOAT64_TOLERANCE, TOLERANCE_PER_ROOT * sqrt(max(design.y.shape[-2], design.columns))
    )


class Estimate(NamedTuple):
    """An answer in the making. All but `params` is per target, `(batch, 1, k)`."""

    params: Any
    step: Array  #: the energy of the last correction
    remaining: Array  #: the relative error that more corrections would remove
    floor: Array  #: the relative error that they would not
    improving: Array

    @staticmethod
    def first(params: Any, energy: Array, error: Array) -> "Estimate":
        """A factor's own answer, seen as a correction of zero."""
        return Estimate(params, energy, error, namespace(error).zeros_like(error), error > 0)

    @property
    def error(self) -> Array:
        return self.remaining + self.floor

    def if_worthwhile(self, trusted: Array, floor: Array, allowed: Array | float) -> "Estimate":
        """To be corrected only if that could bring it within the `allowed` error."""
        worthwhile = trusted & (floor < FLOOR_SHARE * allowed)
        return self._replace(floor=floor, improving=worthwhile)

    def cheapest_depth(self, floor_of_one: Array, aim: Array | float) -> int:
        """One slice if that is surely enough. A compiled program cannot know, and takes all."""
        room = aim * (FLOOR_SHARE / (1 - FLOOR_SHARE))  # as in the tolerance
        enough = (floor_of_one < room) & (self.remaining < ONE_DIGIT)
        return FULL_DEPTH if may_hold(~enough) else 1


class Correction(NamedTuple):
    params: Any  #: already corrected
    step: Array
    sensitivity: Array  #: relative error per unit of energy
    noise: Array  #: the energy of the rounding in this correction


def iterate(
    start: Estimate, correct: Callable[[Any], Correction], contraction: Array, goal: Array | float
) -> Estimate:
    """Correct each target until less than `goal` remains, or it stalls."""
    ops = backend_of(contraction)

    def advance(state: tuple[Estimate, Array]) -> tuple[Estimate, Array]:
        now, wanted = state
        params, step, sensitivity, noise = correct(now.params)
        verdict = ops.pointwise(_judged, step, now.step, contraction, sensitivity, noise)
        better = Estimate(params, step, *verdict)
        if wanted.shape != (1, 1, 1):  # the other problems and targets stand still
            better = where_each(wanted, better, now)
        return better, unfinished(better)

    def unfinished(now: Estimate) -> Array:
        return ops.pointwise(_is_unfinished, now.improving, now.remaining, now.floor, goal)

    return ops.loop(lambda state: state[1], advance, (start, unfinished(start)))[0]


def _judged(
    xp: Any, step: Array, last: Array, contraction: Array, sensitivity: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """The last three fields of an `Estimate`."""
    observed = step / xp.where(last == 0, 1.0, last)
    rate = xp.maximum(contraction, observed)
    rate = xp.where(rate > HIGHEST_RATE, HIGHEST_RATE, rate)
    remaining = step * sensitivity * rate / (1 - rate)
    return remaining, noise * sensitivity, observed < SLOWEST_CONTRACTION


def _is_unfinished(_: Any, improving: Array, remaining: Array, floor: Array, goal: Array) -> Array:
    return improving & (remaining > goal) & (remaining > floor / 4)


def goal(design: Design) -> float:
    """What may remain of the error that corrections could remove."""
    return max((1 - FLOOR_SHARE) * float64_tolerance(design), SPARE_BITS * design.model.result_eps)
