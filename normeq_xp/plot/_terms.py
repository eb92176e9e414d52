"""Pictures with a place for each term of the model."""

from typing import Any

from matplotlib.axes import Axes

from .._api.summary import summary as summarise
from .._api.summary_result import Summary
from .._backends import host
from .._inputs.arrays import as_arrays, to_host
from ._shared import GUIDE, check_result, labelled_axes, literal, of_target

np = host.xp

#: More names than this overlap along the side of a figure of the default size.
MOST_TICKS = 30

#: Past this many columns, a cell of the heat map has no room for its number.
MOST_NUMBERED = 15


def correlation(data: Any, *, ax: Axes | None = None) -> Axes:
    """A heat map of the correlations of a `Summary`'s terms, or of the columns of a table `(m, p)`.

    >>> from normeq_xp import plot
    >>> [text.get_text() for text in plot.correlation([[0, 2], [1, 1], [2, 0]]).texts]
    ['1', '-1', '-1', '1']
    """
    if not isinstance(data, Summary):
        (table,) = as_arrays(X=data)
        data = summarise(data, np.zeros(table.shape[: max(table.ndim - 1, 1)]))
    check_result(data, Summary)
    matrix, terms = to_host(data.correlation), data.fit.terms
    ax = labelled_axes(ax)
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="Correlation")
    places = range(0, len(terms), -(-len(terms) // MOST_TICKS))
    labels = [literal(terms[i]) for i in places]
    ax.set_xticks(places, labels, rotation=90, fontsize="small")
    ax.set_yticks(places, labels, fontsize="small")
    if len(terms) <= MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(matrix):
            text = f"{value:z.2f}".replace("0.", ".").replace("1.00", "1").replace("nan", "")
            colour = "white" if abs(value) > 0.6 else "black"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="x-small")
    return ax


def coefficients(
    summary: Summary,
    *,
    level: float = 0.95,
    standardize: bool = True,
    target: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The coefficients with their confidence intervals, the most important on top; 30 at most.

    They are standardised, so that they can be compared, unless `standardize` is false.

    >>> import normeq_xp as nq
    >>> from normeq_xp import plot
    >>> plot.coefficients(nq.summary([0, 1, 2, 3], [1, 3, 4, 8]), level=0.9).get_xlabel()
    'Standardised coefficient, with its 90% interval'
    """
    check_result(summary, Summary)
    upper = summary.conf_int(level=level)[..., 1]
    importance, coef, upper = of_target(
        summary, target, summary.importance, summary.fit.coef, upper
    )
    shown = importance if standardize else coef
    with np.errstate(invalid="ignore"):
        margins = (upper[-len(coef) :] - coef) * (importance / coef if standardize else 1)
    order = np.argsort(-abs(importance), kind="stable")[:MOST_TICKS][::-1]
    name = "Standardised coefficient" if standardize else "Coefficient"
    ax = labelled_axes(ax, xlabel=f"{name}, with its {100 * level:g}% interval")
    ax.errorbar(shown[order], range(len(order)), xerr=margins[order], fmt="o", markersize=4)
    terms, loose = summary.fit.terms, np.isinf(to_host(summary.vif))
    # A point without a bar would otherwise look like the surest of them.
    labels = [literal(terms[i]) + (" (not identified)" if loose[i] else "") for i in order]
    ax.set_yticks(range(len(order)), labels, fontsize="small")
    if len(order) < len(terms):
        ax.set_ylabel(f"The {len(order)} most important of {len(terms)} terms")
    ax.axvline(0, **GUIDE)
    return ax
