"""Curves over many fits: along alpha, or along the number of training rows."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from .._api.metrics import rmse
from .._api.regression import ols
from .._api.selection import Selection
from .._backends import Array, host
from .._inputs.arrays import as_arrays, to_host
from .._inputs.frames import check_aligned
from .._inputs.options import check_weights, whole_number
from ._shared import GUIDE, check_result, labelled_axes, literal, of_target

np = host.xp

#: As many paths get a name as there are colours in matplotlib's cycle.
MOST_PATHS_NAMED = 10

#: Errors that differ by more than this factor would flatten their minimum on a linear axis.
WIDEST_LINEAR_RANGE = 10


def validation_curve(
    selection: Selection, *, target: int | None = None, ax: Axes | None = None
) -> Axes:
    """The cross-validated error against alpha, each fold's in grey, and the chosen alpha.

    Without `target`, the errors of several targets are averaged, as they are to choose alpha.

    >>> import normeq_xp as nq
    >>> from normeq_xp import plot
    >>> plot.validation_curve(nq.ridge_cv([0, 1, 2, 3, 4], [0, 2, 1, 4, 3])).get_xscale()
    'log'
    """

    def averaged(errors: Array) -> Array:
        if target is None and selection.mse.ndim > 1:
            return to_host(errors).mean(axis=-1)
        return of_target(selection, target, errors)[0]

    check_result(selection, Selection)
    ax = labelled_axes(ax, ylabel="Cross-validated mean squared error")
    alphas, order = _alpha_axis(selection, target, ax)
    if selection.fold_mse is not None:
        folds = ax.plot(alphas, averaged(selection.fold_mse).T[order], color="0.8", linewidth=1)
        folds[0].set_label("each fold")
    ax.plot(alphas, averaged(selection.mse)[order], marker=".", color="C0", label="all rows")
    if 0 < WIDEST_LINEAR_RANGE * ax.dataLim.ymin < ax.dataLim.ymax:
        ax.set_yscale("log")
        _plain_numbers(ax.yaxis)
    ax.legend()
    return ax


def coefficient_path(
    selection: Selection, *, target: int | None = None, ax: Axes | None = None
) -> Axes:
    """Each coefficient against alpha. The ten most important at the chosen alpha are named.

    They are drawn in the caller's units, and ranked by `coef * sd(x)`, which no unit changes.

    >>> import normeq_xp as nq
    >>> from normeq_xp import plot
    >>> plot.coefficient_path(nq.ridge_cv([0, 1, 2, 3, 4], [0, 2, 1, 4, 3])).get_ylabel()
    'Coefficient'
    """
    check_result(selection, Selection)
    path, chosen = of_target(selection, target, selection.path, selection.fit.coef)
    ax = labelled_axes(ax, ylabel="Coefficient")
    alphas, order = _alpha_axis(selection, target, ax)
    sd = 1.0 if selection.term_sd is None else to_host(selection.term_sd)
    by_size, terms = np.argsort(-abs(chosen * sd), kind="stable"), selection.fit.terms
    named, others = by_size[:MOST_PATHS_NAMED], by_size[MOST_PATHS_NAMED:]
    ax.plot(alphas, path[order][:, others], color="0.8", linewidth=0.7)
    lines = ax.plot(alphas, path[order][:, named])
    labels = [literal(terms[i]) for i in named]
    ax.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    return ax


def learning_curve(
    X: Any,
    y: Any,
    fit: Callable[..., Any] = ols,
    *,
    sizes: Sequence[int] | None = None,
    cv: int = 5,
    seed: int = 0,
    weights: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Training and validation RMSE against the number of training rows. A gap is overfitting.

    Each line is the median of `cv` shuffled folds, in a band from the best to the worst.

    Args:
        X, y: `(m, p)`, and `(m,)` or `(m, k)`.
        fit: called as `fit(X, y, weights=..., **options)`, like `ols` or `ridge_cv`.
        sizes: numbers of training rows; by default ten, up to all that a fold has.

    >>> import normeq_xp as nq
    >>> from normeq_xp import plot
    >>> boston = nq.load_boston()
    >>> plot.learning_curve(boston.X, boston.y, nq.ridge, alpha=1.0).get_ylabel()
    'RMSE'
    """
    check_aligned(X=X, y=y, weights=weights)
    y, weights = as_arrays(y=y, weights=weights)
    rows, cv = y.shape[0], whole_number("cv", cv, 2)
    weights = np.ones(rows) if weights is None else to_host(weights)
    check_weights(weights, (rows,), values=True)
    present = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    folds = np.array_split(present, cv)
    most = len(present) - len(folds[0])
    if sizes is None:
        sizes = np.linspace(most / 10, most, 10).round().clip(1).astype(int)
    counts = np.unique([whole_number("each of sizes", size, 1) for size in sizes])
    if not (cv <= len(present) and counts.size and counts[-1] <= most):
        raise ValueError(
            f"{len(present)} rows in {cv} folds cannot give those sizes: each fold needs a row, "
            f"and each size must be from 1 to {most}."
        )

    def errors(fold: int, count: int) -> list[float]:
        # Each fold trains on the rows that follow it, so that small training sets differ too.
        train = np.concatenate(folds[fold + 1 :] + folds[:fold])[:count]
        # Rows are left out by their weights, so that every fit has one shape and one compilation.
        masks = [weights * np.isin(np.arange(rows), part) for part in (train, folds[fold])]
        result = fit(X, y, weights=masks[0], **options)
        fitted = (result.fit if isinstance(result, Selection) else result).predict(X)
        return [float(rmse(y, fitted, weights=mask)) for mask in masks]

    scores = np.array([[errors(fold, count) for count in counts] for fold in range(cv)])
    ax = labelled_axes(ax, xlabel="Training rows", ylabel="RMSE")
    for label, side in zip(("training", "validation"), np.moveaxis(scores, -1, 0), strict=True):
        (line,) = ax.plot(counts, np.median(side, axis=0), marker=".", label=label)
        ax.fill_between(
            counts,
            side.min(axis=0),
            side.max(axis=0),
            color=line.get_color(),
            alpha=0.15,
            linewidth=0,
        )
    # Errors explode where the rows just match the columns, and would flatten all the rest.
    ax.set_ylim(0, min(1.05 * scores.max(), 4 * scores[:, -1].max()) or None)
    ax.legend()
    return ax


def _alpha_axis(selection: Selection, target: int | None, ax: Axes) -> tuple[Array, Array]:
    """Lay alpha along `ax` and mark the choice. Returns the alphas, rising, and their order."""
    alphas, chosen = to_host(selection.alphas), to_host(selection.alpha)
    ax.set_xlabel("alpha")
    if alphas.all():
        ax.set_xscale("log")
    elif alphas.any():
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    if chosen.size == 1 or target is not None:
        best = chosen.flat[target if chosen.size > 1 else 0]
        ax.axvline(best, label=f"alpha = {best:.3g}", **GUIDE)
    order = np.argsort(alphas)
    return alphas[order], order


def _plain_numbers(axis: Any) -> None:
    """20 and 30 on a logarithmic axis, in place of 2 × 10¹ and 3 × 10¹."""
    axis.set_major_formatter(LogFormatter())
    axis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
