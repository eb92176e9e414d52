"""Pictures with a point for each row of the data."""

from typing import Any

from matplotlib.axes import Axes
from scipy import special

from .._api.summary_result import Summary
from .._backends import host
from .._inputs.arrays import as_arrays, to_host
from .._inputs.frames import check_aligned
from ._shared import GUIDE, check_result, labelled_axes, literal, of_target

np = host.xp

POINTS: dict[str, Any] = {"s": 12, "alpha": 0.55, "linewidths": 0}

#: The rows of largest Cook's distance that get their name.
ROWS_NAMED = 3


def residuals(summary: Summary, *, target: int | None = None, ax: Axes | None = None) -> Axes:
    """Residuals against fitted values. A sound model shows a level band.

    Those of a weighted fit are standardised, since its rows are meant to differ in variance.

    >>> import normeq_xp as nq
    >>> from normeq_xp import plot
    >>> plot.residuals(nq.summary([0, 1, 2, 3], [1, 3, 4, 8])).get_xlabel()
    'Fitted value'
    """
    check_result(summary, Summary)
    if summary.has_weights:
        label, misses = "Standardised residual", summary.standardized_residuals
    else:
        label, misses = "Residual", summary.residuals
    fitted, misses = of_target(summary, target, summary.fitted, misses)
    ax = labelled_axes(ax, xlabel="Fitted value", ylabel=label)
    ax.scatter(fitted, misses, **POINTS)
    ax.axhline(0, **GUIDE)
    return ax


def qq(summary: Summary, *, target: int | None = None, ax: Axes | None = None) -> Axes:
    """Sorted standardised residuals against normal quantiles. Normal errors follow the line.

    >>> import normeq_xp as nq
    >>> from normeq_xp import plot
    >>> plot.qq(nq.summary([0, 1, 2, 3], [1, 3, 4, 8])).get_xlabel()
    'Normal quantile'
    """
    check_result(summary, Summary)
    (misses,) = of_target(summary, target, summary.standardized_residuals)
    misses = np.sort(misses[np.isfinite(misses)])
    ax = labelled_axes(ax, xlabel="Normal quantile", ylabel="Standardised residual")
    ax.scatter(special.ndtri((np.arange(misses.size) + 0.5) / misses.size), misses, **POINTS)
    ax.axline((0, 0), slope=1, **GUIDE)
    return ax


def predicted(y_true: Any, y_pred: Any, *, ax: Axes | None = None) -> Axes:
    """Predictions against the actual values, both `(m,)`, with the line of a perfect fit.

    >>> from normeq_xp import plot
    >>> plot.predicted([1, 2, 4], [1.5, 2, 3]).get_ylabel()
    'Predicted'
    """
    check_aligned(y_true=y_true, y_pred=y_pred)
    actual, guessed = map(to_host, as_arrays(y_true=y_true, y_pred=y_pred))
    if actual.size != guessed.size or not 0 < actual.size == len(actual) == len(guessed):
        raise ValueError(
            f"y_true has shape {actual.shape} and y_pred has shape {guessed.shape}, "
            "but each must be one column, of the same length."
        )
    ax = labelled_axes(ax, xlabel="Actual", ylabel="Predicted")
    ax.scatter(actual, guessed, **POINTS)
    ends = [np.nanmin(actual), np.nanmax(actual)]
    ax.plot(ends, ends, **GUIDE)
    return ax


def leverage(summary: Summary, *, target: int | None = None, ax: Axes | None = None) -> Axes:
    """Studentised residuals against leverage, with Cook's distance as the area of each point.

    The most influential rows carry their labels in a pandas index, or else their numbers, counted
    from 0. A row of leverage 1 has no residual to judge, and is drawn as a cross.

    >>> import normeq_xp as nq
    >>> from normeq_xp import plot
    >>> plot.leverage(nq.summary([0, 1, 2, 5], [1, 3, 4, 8])).get_xlabel()
    'Leverage'
    """
    check_result(summary, Summary)
    misses, cook = of_target(summary, target, summary.studentized_residuals, summary.cooks_distance)
    hats, cook = to_host(summary.leverage), np.nan_to_num(cook)
    ax = labelled_axes(ax, xlabel="Leverage", ylabel="Studentised residual")
    ax.scatter(hats, misses, **POINTS | {"s": 8 + 200 * cook / (cook.max() or 1)})
    if forced := np.count_nonzero((hats == 1) & np.isnan(misses)):  # others only round to 1
        ax.scatter(1, 0, marker="x", color="C3", label=f"leverage 1: {forced} of the rows")
        ax.legend()
    ax.axhline(0, **GUIDE)
    ax.margins(0.08)
    for row in np.argsort(-cook)[:ROWS_NAMED]:
        name = literal(summary.row_names[row]) if summary.row_names else str(row)
        ax.annotate(name, (hats[row], misses[row]), (8, 0), textcoords="offset points", va="center")
    return ax
