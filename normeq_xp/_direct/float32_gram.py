"""A rung below the ladder: the Gram matrix in float32, where that is twice as fast.

The factor only steers the corrections, which are computed in float64 from the caller's data, so
the answer is as accurate as ever. It takes a pass or two more, and fails beyond `cond` 20 or so.
The factor is too rough to serve derivatives or singular values.
"""

from dataclasses import replace

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.penalty import Penalty
from .._design.rounding import allowance, coarsest_rounding
from .._numerics.dense import everywhere, float_limits
from . import lean
from .convergence import TRUSTED_CONTRACTION
from .factor import STABLE_NOISE
from .solution import Solution

#: With fewer columns, the extra passes cost more than the faster Gram matrix saves.
FEWEST_COLUMNS = 160

#: Below this many multiplications in the Gram matrix, the fixed cost of trying is not repaid.
LEAST_WORK = 10**8

#: Each target adds this many columns' worth of work to every correction.
COLUMNS_PER_TARGET = 32

#: A trial on this many rows per column overstates `cond` threefold, so the contraction ninefold.
TRIAL_ROWS_PER_COLUMN = 4
TRIAL_CONTRACTION = 9 * TRUSTED_CONTRACTION

#: A trial on more than this share of the rows is dearer than the failures that it would avoid.
LARGEST_TRIAL = 0.1

#: y must vary by this share of its size, or float32 has not seen it vary.
LEAST_VARIATION = 1e-4


def is_worth_trying(design: Design, alpha: Array) -> bool:
    (batch, rows, targets), columns = design.y.shape, design.columns
    return bool(
        columns >= max(FEWEST_COLUMNS, COLUMNS_PER_TARGET * targets)
        and backend_of(design.X).gains_from_float32
        and not design.model.standardize  # the variances would come from the float32 sums
        and design.penalty is None
        and batch == 1
        and design.origin is None
        and not design.is_one_block
        and rows >= TRIAL_ROWS_PER_COLUMN * columns
        and rows * columns**2 >= LEAST_WORK
        and _passes_trial(design, alpha)
    )


def solve(design: Design, alpha: Array, _: None) -> tuple[Solution, Array, None]:
    attempt = _rough_attempt(design, alpha)
    return lean.answer(design, attempt), attempt.trusted, None


def _passes_trial(design: Design, alpha: Array) -> bool:
    stride = design.y.shape[-2] // (TRIAL_ROWS_PER_COLUMN * design.columns)
    if stride * LARGEST_TRIAL < 1:
        return True
    X, y, weights = map_arrays(lambda a: a[:, ::stride, :], design[:3])
    trial = _rough_attempt(Design(X, y, weights, design.model), alpha / stride)
    return bool(trial.factor.contraction < TRIAL_CONTRACTION)


def _rough_attempt(design: Design, alpha: Array) -> lean.Attempt:
    xp = namespace(alpha)
    eps = float_limits(xp, xp.float32)[0]
    rounding = max(coarsest_rounding(design), allowance(eps))
    single = design._replace(model=replace(design.model, dtype=xp.float32, rounding=rounding))
    attempt = lean.factorise(single, xp.astype(alpha, xp.float32))
    sums, penalty, columns, root, factor, trusted = map_arrays(
        lambda a: a if a.dtype == xp.bool else xp.astype(a, alpha.dtype), attempt
    )
    # The rows were rounded before they were centred.
    contraction = factor.contraction + STABLE_NOISE * eps * factor.gains.level
    trusted &= contraction < TRUSTED_CONTRACTION
    trusted &= everywhere(factor.sizes.y_spread > LEAST_VARIATION * factor.sizes.y_size)
    penalty = penalty and Penalty.of(alpha, penalty.metric)
    factor = factor._replace(contraction=contraction)
    return lean.Attempt(sums, penalty, columns, root, factor, trusted)
