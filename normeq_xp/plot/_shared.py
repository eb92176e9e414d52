"""What every picture needs: axes, one target's values on the host, and names that stay text."""

from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes

from .._api.selection import Selection
from .._api.summary_result import Summary
from .._backends import Array
from .._inputs.arrays import to_host
from .._inputs.options import whole_number

GUIDE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 1}


def labelled_axes(ax: Axes | None, **settings: str) -> Axes:
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    ax.set(**settings)
    return ax


def check_result(result: Summary | Selection, kind: type) -> None:
    if not isinstance(result, kind):
        source = "summary" if kind is Summary else "ridge_cv or lasso_cv"
        raise TypeError(
            f"This picture needs the {kind.__name__} that {source} returns, "
            f"not a {type(result).__name__}."
        )
    if result.fit.ok.ndim:
        raise ValueError("This is the result of a batch. Fit one problem alone to plot it.")


def of_target(result: Summary | Selection, target: int | None, *arrays: Array) -> list[Array]:
    """`arrays` on the host, without their last axis if that is for targets."""
    shape = tuple(result.fit.intercept.shape)
    count = shape[0] if shape else 1
    if target is None and count > 1:
        raise ValueError(f"There are {count} targets. Choose one with target=.")
    if (place := whole_number("target", target or 0, 0)) >= count:
        raise ValueError(f"target is {target}, but must be from 0 to {count - 1}.")
    return [to_host(a)[..., place] if shape else to_host(a) for a in arrays]


def literal(name: str) -> str:
    """matplotlib would read the text between two dollar signs as a formula."""
    return name.replace("$", r"\$")
