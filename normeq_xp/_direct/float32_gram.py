"""A rung below the ladder: the Gram matrix in float32, where that is twice as fast.

The factor only steers the corrections, which are computed in float64 from the caller's data, so
the answer is as accurate as ever. It takes a pass or two more, and fails beyond `cond` 20 or so.
The factor is too rough to serve derivatives or singular values.
"""

from dataclasses import replace

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._numerics.dense import everywhere
from . import cholesky, ladder, refine
from .convergence import tolerance
from .factor import Factor
from .solution import Solution

#: With fewer columns, the extra passes cost more than the faster Gram matrix saves.
FEWEST_COLUMNS = 160

#: Below this many multiplications in the Gram matrix, the fixed cost of trying is not repaid.
LEAST_WORK = 10**8

#: Each target adds this many columns' worth of work to every correction.
COLUMNS_PER_TARGET = 32

#: A trial on this many rows per column overstates `cond` threefold, so the contraction ninefold.
TRIAL_ROWS_PER_COLUMN = 4
TRIAL_CONTRACTION = 9 * ladder.TRUSTED_CONTRACTION

#: A trial on more than this share of the rows is dearer than the failures that it would avoid.
LARGEST_TRIAL = 0.1

#: y must vary by this share of its size, or float32 has not seen it vary.
LEAST_VARIATION = 1e-4


def is_worth_trying(design: Design) -> bool:
    (batch, rows, targets), columns = design.y.shape, design.columns
    return bool(
        backend_of(design.X).gains_from_float32
        and not design.model.standardize  # the variances would come from the float32 sums
        and batch == 1
        and rows >= TRIAL_ROWS_PER_COLUMN * columns
        and columns >= max(FEWEST_COLUMNS, COLUMNS_PER_TARGET * targets)
        and rows * columns**2 >= LEAST_WORK
    )


def solve(design: Design, alpha: Array) -> Solution:
    """The answer of `auto`, to which this falls back."""
    stride = design.y.shape[-2] // (TRIAL_ROWS_PER_COLUMN * design.columns)
    if stride * LARGEST_TRIAL >= 1:
        trial = map_arrays(lambda a: a[:, ::stride, :], design)
        if not _rough_factor(trial, alpha / stride).contraction < TRIAL_CONTRACTION:
            return ladder.solve_tall(design, alpha)
    factor = _rough_factor(design, alpha)
    scaling = factor.scaling
    trusted = ladder.is_trusted(factor, design.model) & scaling.is_valid
    trusted = trusted & everywhere(scaling.y_spread > LEAST_VARIATION * scaling.y_size)
    solution = refine.refine_plainly(design, factor, trusted)
    if trusted & (solution.error <= tolerance(design)):
        return solution
    return ladder.solve_tall(design, alpha)


def _rough_factor(design: Design, alpha: Array) -> Factor:
    xp = namespace(alpha)
    single = design._replace(model=replace(design.model, dtype=xp.float32))
    factor = cholesky.factorise(cholesky.normal_equations(single, xp.astype(alpha, xp.float32)))
    factor = map_arrays(lambda a: xp.astype(a, alpha.dtype), factor)
    return factor._replace(scaling=factor.scaling.penalised(alpha, factor.scaling.metric))
