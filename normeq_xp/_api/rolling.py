"""`rolling`: a fit for every window of consecutive rows."""

from dataclasses import replace
from math import ceil, prod
from typing import Any

from .._backends import Array, backend_of, map_arrays
from .._design.windows import Spans
from .._direct import windows
from .._direct.solution import Answer
from .._inputs.options import MAX_ELEMENTS, whole_number
from .._inputs.problem import Problem
from .._inputs.table import Table, check_table
from .._numerics.pair import exact_sum
from .outcome import fit_fields, report_batch
from .results import Fit

#: The running sums of a span take this many arrays of `window` matrices at once.
COPIES_HELD = 10


def rolling(
    X: Any, y: Any, window: int, *, alpha: Any = 0.0, weights: Any = None, intercept: bool = True
) -> Fit:
    """A batch of `m - window + 1` fits, of which number `i` is of rows `i` to `i + window - 1`.

    No window is affected by rows outside it, and the cost does not grow with `window`. The fits
    are not refined: a well-conditioned one has ten digits or more. They have no derivatives.

    Args:
        X: `(..., m, p)`, or `(m,)`. Leading dimensions are separate series, and stay in front.
        alpha: a number, or one for each series. The other arguments are those of `ridge`.

    >>> nq.rolling([0, 1, 2, 3], [0, 1, 3, 6], 2).coef.round(12)
    array([[1.],
           [2.],
           [3.]])
    """
    window = whole_number("window", window, 1)
    table = check_table("rolling", X, y, weights=weights, alpha=alpha, intercept=intercept)
    problem, layout = table.problem, table.problem.layout
    if window > layout.rows:
        raise ValueError(f"window is {window}, but there are only {layout.rows} rows.")
    if problem.alpha.ndim > len(layout.batch):
        raise ValueError("rolling takes no alpha for each target. Fit the targets one at a time.")
    size = COPIES_HELD * window * (layout.features + prod(layout.targets)) ** 2
    if size > MAX_ELEMENTS:
        raise ValueError(
            f"Windows of {window:,} rows and so many columns need {size:,} numbers, and the limit "
            f"is {MAX_ELEMENTS:,}. Use a shorter window, or fewer columns or targets."
        )
    fit = Fit(**backend_of(problem.X).call(_fit, table, window), **problem.labels())
    report_batch(fit.ok)
    return fit


def _fit(table: Table, window: int) -> dict[str, Array]:
    problem, ops = table.problem, backend_of(table.problem.X)
    answer = _solve(map_arrays(ops.stop_gradient, table), window)
    answer = ops.without_derivatives(answer, table, "rolling", whole=True)
    batch = *problem.layout.batch, problem.layout.rows - window + 1
    layout = replace(problem.layout, batch=batch, rows=window)
    return fit_fields(answer, problem._replace(layout=layout, y_base=None))


def _solve(table: Table, window: int) -> Answer:
    """Cut each series into spans, and solve as many at a time as make a block."""
    problem, (values, low, weights) = table.problem, _columns(table)
    ops, alpha, rows = backend_of(values), problem.stacked_alpha(), problem.layout.rows
    xp, series, total = ops.xp, alpha.shape[0], rows - window + 1
    count = min(window, total)
    each = ceil(total / count)
    parts = ceil(
        series * each / max(ops.block_elements(values) // (window * values.shape[0] ** 2), 1)
    )

    def upto(stop: int) -> Array:
        return xp.arange(stop, device=ops.device(values))

    def start_of(span: Array) -> Array:  # the last of a series steps back to stay within it
        return xp.clip(span * count, None, total - count)

    moves = xp.concat([-upto(window), upto(window)])
    counted = xp.astype(upto(2 * window) != window, values.dtype)[:, None]

    def solve_part(spans: Array) -> Answer:
        own = spans // each
        places = xp.clip(start_of(spans % each)[:, None] + (window - 1) + moves, None, rows - 1)
        places = xp.reshape(own[:, None] * rows + places, (-1,))

        def gathered(a: Array) -> Array:
            a = xp.reshape(xp.take(a, places, axis=1), (a.shape[0], -1, 2 * window))
            return xp.moveaxis(a, 0, -1)

        given = Spans(*map_arrays(gathered, (values, low)), gathered(weights) * counted)
        sizes = problem.layout.features, count
        return ops.solve_batch(
            windows.solve, given, xp.take(alpha, own, axis=0), problem.model, *sizes
        )

    spans = xp.clip(upto(parts * ceil(series * each / parts)), None, series * each - 1)
    answer = windows.by_window(ops.map(solve_part, xp.reshape(spans, (parts, -1))), count)
    span = upto(total) // count
    places = upto(series)[:, None] * (each * count) + (span * count + upto(total) - start_of(span))
    return map_arrays(lambda a: xp.take(a, xp.reshape(places, (-1,)), axis=0), answer)


def _columns(table: Table) -> tuple[Array, Array | None, Array]:
    """The fields of `Spans` for all series end to end, as `(columns, rows)`."""
    problem: Problem = table.problem
    ops, dtype, design = backend_of(problem.X), problem.model.dtype, problem.design()
    xp, rows = ops.xp, prod(design.y.shape[:2])

    def turned(a: Array) -> Array:
        return xp.astype(xp.reshape(a, (rows, -1)).T, dtype, copy=False)

    values, low = xp.concat([turned(table.X[0]), turned(table.y[0])]), None
    if len(table.X) + len(table.y) > 2:
        rests = (sum(map(turned, a[1:]), xp.zeros_like(turned(a[0]))) for a in (table.X, table.y))
        values, low = exact_sum(values, xp.concat(list(rests)))
    weights = ops.full((1, rows), 1.0, values) if design.weights is None else turned(design.weights)
    return values, low, weights
