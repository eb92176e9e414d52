"""The result of choosing alpha."""

from dataclasses import dataclass, field

from .._backends import Array, namespace
from .._inputs.arrays import known_to_fail
from .._inputs.diagnose import raise_for_bad_values
from .._inputs.problem import Problem
from .results import LinearFit, Result


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """The scores of a grid of alphas, the best of them, and the fit there.

    `...` stands for the leading dimensions of a batch, and `k` is there if y has an axis of
    targets.

    Attributes:
        alpha: `(...)`, the one of least `mse`, averaged over targets; `(..., k)` if per target.
        at_edge: like `alpha`, whether a better one may lie outside the grid: it is the largest,
            or the smallest and not 0.
        alphas: `(..., n_alphas)`, in the order given.
        mse: `(..., n_alphas, k)`, the weighted mean over all test rows.
        fold_mse: `(..., n_folds, n_alphas, k)`, and NaN for a fold whose test rows have no weight.
            None for leave-one-out.
        fold_r2: likewise, each about the mean of its own test rows.
        path: `(..., n_alphas, p, k)`, the coefficients on all rows, in the caller's units.
        fit: the fit of all rows at `alpha`.
        term_sd: `(..., p)`, the weighted deviation of each term, about 0 without an intercept.
            `path` times this compares across terms.

    >>> selection = nq.ridge_cv([0, 1, 2, 3, 4], [0, 2, 1, 4, 3], [0.1, 1.0, 10.0])
    >>> float(selection.alpha), selection.mse.shape, selection.path.shape
    (1.0, (3,), (3, 1))
    """

    alpha: Array
    at_edge: Array
    alphas: Array
    mse: Array
    fold_mse: Array | None = field(repr=False)
    fold_r2: Array | None = field(repr=False)
    path: Array = field(repr=False)
    fit: LinearFit = field(repr=False)
    term_sd: Array | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.fit!r}"


def raise_if_unscored(problem: Problem, alpha: Array, also: str = "") -> None:
    """Outside tracing, name the reason why a lone problem has no best alpha."""
    if problem.layout.batch or not known_to_fail(~namespace(alpha).isnan(alpha)):
        return
    raise_for_bad_values(problem)
    raise ValueError(
        "The alphas cannot be scored: a fold has no training rows with any weight, no test row "
        "has any, or the coefficients overflow. Check cv and weights, or rescale the data." + also
    )
