"""`Lasso`, and the duality gap that it reports."""

from inspect import signature
from typing import Any

from scipy.sparse import csr_array

from .._api.lasso import lasso
from .._api.results import LinearFit
from .._backends import Array, backend_of, host, namespace
from .._design.design import Design
from .._design.plane import Local
from .._inputs.arrays import to_host
from .._inputs.problem import Problem, check_problem
from .._numerics.dense import capped, largest, or_one, total
from ._base import LinearModel


class Lasso(LinearModel):
    """The lasso by `lasso`. `precompute`, `warm_start`, `positive` and `selection` are unsupported.

    The search runs to the exact answer, so `tol` only sets when to warn. `max_iter` limits its
    steps, and at its default lets the limit grow with the problem.

    Attributes:
        coef_, sparse_coef_, intercept_, n_features_in_, feature_names_in_: as in scikit-learn.
        n_iter_: the steps taken; a list with one for each target if there are several.
        dual_gap_: a number or `(k,)`: the most by which the objective can exceed its minimum.

    >>> from normeq_xp.sklearn import Lasso
    >>> Lasso().fit([[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]).coef_
    array([2., 0.])
    """

    _unsupported = "precompute", "warm_start", "positive", "selection"
    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: bool = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept
        self.max_iter, self.tol = max_iter, tol
        self.precompute, self.warm_start, self.positive = precompute, warm_start, positive
        self.selection, self.copy_X, self.random_state = selection, copy_X, random_state

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a SciPy matrix with a row for each target."""
        return csr_array(host.xp.atleast_2d(to_host(self.coef_)))

    def _solve(self, X: Any, y: Any, weights: Any) -> LinearFit:
        options: dict[str, Any] = {"weights": weights, "intercept": self.fit_intercept}
        is_default = self.max_iter == signature(Lasso).parameters["max_iter"].default
        limit = None if is_default else self.max_iter
        fit = lasso(X, y, self.alpha, max_iter=limit, tol=self.tol, **options)
        problem = check_problem(X, y, alpha=self.alpha, **options)
        gaps = backend_of(problem.X).call(_duality_gaps, problem, fit._local)
        steps, targets = max(int(fit.n_iter), 1), gaps.shape[0]  # finding that 0 is best is a step
        self.n_iter_ = [steps] * targets if targets > 1 else steps
        self.dual_gap_ = gaps if targets > 1 else gaps[0]
        return fit


def _duality_gaps(problem: Problem, local: Local) -> Array:
    """The lasso's objective less that of the residual, shrunk until it is a feasible dual point."""
    (design, coef, intercept), alpha, xp = (
        problem.about(local),
        problem.penalties(),
        namespace(local.coef),
    )

    def kernel(rows: Design) -> Array:
        terms, y, weights = rows.block()
        residual = y - terms @ coef - intercept
        weights = xp.ones_like(y) if weights is None else xp.broadcast_to(weights, y.shape)
        weighted = weights * residual
        return xp.concat([total(weights), total(weighted * residual), terms.mT @ weighted], axis=1)

    sums = design.fold(kernel, xp.add)
    error, pulls = sums[:, 1:2, :] / sums[:, :1, :], sums[:, 2:, :] / sums[:, :1, :]
    shrink = capped(alpha / or_one(largest(xp.abs(pulls), -2)), 1.0)
    gaps = error * (1 - shrink) ** 2 / 2 + total(alpha * xp.abs(coef) - shrink * pulls * coef)
    return problem.layout.rounded(gaps[0, 0, :])
