"""A rung below the ladder: the Gram matrix in float32, where that is twice as fast.

The factor only steers the corrections, which are computed in float64 from the caller's data, so
the answer is as accurate as ever. It takes a pass or two more, and fails beyond `cond` 20 or so.
The factor is too rough to serve derivatives or singular values.
"""

from dataclasses import replace

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import everywhere
from .._rows.table import Table
from . import auto, cholesky, refine
from .factor import Factor
from .iteration import tolerance
from .solution import Solution

#: With fewer columns, the extra passes cost more than the faster Gram matrix saves.
FEWEST_COLUMNS = 160

#: Below this many multiplications in the Gram matrix, the fixed cost of trying is not repaid.
LEAST_WORK = 10**8

#: Each target adds this many columns' worth of work to every correction.
COLUMNS_PER_TARGET = 32

#: A trial on this many rows per column overstates `cond` threefold, so the contraction ninefold.
TRIAL_ROWS_PER_COLUMN = 4
TRIAL_CONTRACTION = 9 * auto.TRUSTED_CONTRACTION

#: A trial on more than this share of the rows is dearer than the failures that it would avoid.
LARGEST_TRIAL = 0.1

#: y must vary by this share of its size, or float32 has not seen it vary.
LEAST_VARIATION = 1e-4


def is_worth_trying(table: Table) -> bool:
    (batch, rows, targets), columns = table.y.shape, table.columns
    return bool(
        backend_of(table.X).gains_from_float32
        and not table.model.standardize  # the variances would come from the float32 sums
        and batch == 1
        and rows >= TRIAL_ROWS_PER_COLUMN * columns
        and columns >= max(FEWEST_COLUMNS, COLUMNS_PER_TARGET * targets)
        and rows * columns**2 >= LEAST_WORK
    )


def solve(table: Table, alpha: Array) -> Solution:
    """The answer of `auto`, to which this falls back."""
    stride = table.y.shape[-2] // (TRIAL_ROWS_PER_COLUMN * table.columns)
    if stride * LARGEST_TRIAL >= 1:
        trial = map_arrays(lambda a: a[:, ::stride, :], table)
        if not _rough_factor(trial, alpha / stride).contraction < TRIAL_CONTRACTION:
            return auto.solve_tall(table, alpha)
    factor = _rough_factor(table, alpha)
    frame = factor.frame
    trusted = auto.is_trusted(factor, table.model) & frame.is_valid
    trusted = trusted & everywhere(frame.y_spread > LEAST_VARIATION * frame.y_size)
    solution = refine.refine_plainly(table, factor, trusted)
    if trusted & (solution.error <= tolerance(table)):
        return solution
    return auto.solve_tall(table, alpha)


def _rough_factor(table: Table, alpha: Array) -> Factor:
    xp = namespace(alpha)
    single = table._replace(model=replace(table.model, dtype=xp.float32))
    factor = cholesky.factorise(cholesky.normal_equations(single, xp.astype(alpha, xp.float32)))
    factor = map_arrays(lambda a: xp.astype(a, alpha.dtype), factor)
    return factor._replace(frame=factor.frame.penalised(alpha, factor.frame.metric))
