"""`LinearRegression` and `Ridge`, which can also be fitted a chunk at a time."""

from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from .._api.moments import Moments
from .._api.regression import fit_problem, ridge
from .._api.results import Fit
from .._backends import Array, backend_of, namespace
from .._design.scatter import deviations
from .._direct.normal_equations import NormalEquations
from .._inputs.arrays import as_arrays
from .._inputs.options import check_choice
from .._inputs.problem import Problem, check_problem
from .._numerics.dense import largest, singular_values
from ._base import LinearModel


class _Mergeable(LinearModel):
    """A model that `Moments` can fit."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, and forget any earlier ones."""
        super().fit(X, y, sample_weight)
        self.__dict__.pop("_moments", None)
        return self

    def _can_continue(self) -> bool:
        if hasattr(self, "coef_") and not hasattr(self, "_moments"):
            raise AttributeError(
                "fit keeps no summary of its rows, so partial_fit cannot add to them. "
                "Give the first rows to partial_fit too, on a clone of this estimator."
            )
        return True

    @available_if(_can_continue)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add these rows to those of earlier calls, and become the fit of them all.

        The order and size of the chunks matter only to rounding. Each call costs `m p² + p³`.
        """
        first = not hasattr(self, "_moments")
        X, y, weights = self._checked(X, y, sample_weight, 0, reset=first)
        moments = (0 if first else self._moments) + Moments.of(X, y, weights=weights)
        if moments.weight > 0:
            self._store(self._solve_moments(moments), X)
        self._moments: Moments = moments
        return self

    def _solve_moments(self, moments: Moments) -> Fit:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")


class LinearRegression(_Mergeable):
    """Least squares by `ols`. `tol` and `positive` are unsupported.

    Attributes:
        coef_, intercept_, n_features_in_, feature_names_in_: as in scikit-learn.
        rank_: of the centred X, by the rule of `ols`, which ignores the units of the columns.
        singular_: `(min(m, p),)`, of the centred X, to 1e-8 of the largest. Set by `fit` alone.

    >>> from normeq_xp.sklearn import LinearRegression
    >>> model = LinearRegression().partial_fit([[0], [1]], [1, 3]).partial_fit([[2]], [5])
    >>> model.predict([[10]]).round(9)
    array([21.])
    """

    _unsupported = "tol", "positive"
    _keeps_lone_target = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept, self.tol, self.positive = fit_intercept, tol, positive
        self.copy_X, self.n_jobs = copy_X, n_jobs

    def _solve(self, X: Any, y: Any, weights: Any) -> Fit:
        problem = check_problem(X, y, weights=weights, intercept=self.fit_intercept)
        fit = fit_problem(problem)
        self.rank_ = int(fit.rank)
        self.singular_ = backend_of(problem.X).call(_singular_values, problem)
        return fit

    def _solve_moments(self, moments: Moments) -> Fit:
        fit = moments.ols(intercept=self.fit_intercept)
        self.rank_ = int(fit.rank)
        return fit


class Ridge(_Mergeable):
    """Ridge regression by `ridge`. `max_iter`, `tol` and `positive` are unsupported.

    `alpha` is a number or `(k,)`. `solver` is `"auto"`, `"cholesky"` or `"svd"`.

    Attributes:
        coef_, intercept_, n_features_in_, feature_names_in_: as in scikit-learn.
        solver_: the factorisation that ran.
        n_iter_: 1, since the solvers are direct.

    >>> from normeq_xp.sklearn import Ridge
    >>> Ridge(alpha=5.0).fit([[0], [1], [2], [3]], [1, 3, 5, 7]).coef_
    array([1.])
    """

    _unsupported = "max_iter", "tol", "positive"

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha, self.fit_intercept, self.solver = alpha, fit_intercept, solver
        self.max_iter, self.tol, self.positive = max_iter, tol, positive
        self.copy_X, self.random_state = copy_X, random_state

    def _solve(self, X: Any, y: Any, weights: Any) -> Fit:
        options: dict[str, Any] = {"weights": weights, "intercept": self.fit_intercept}
        return self._noted(ridge(X, y, self._alpha(), method=self._method(), **options))

    def _solve_moments(self, moments: Moments) -> Fit:
        self._method()
        return self._noted(moments.ridge(self._alpha(), intercept=self.fit_intercept))

    def _alpha(self) -> Any:
        (alpha,) = as_arrays(alpha=self.alpha)
        return alpha[0] if alpha.shape == (1,) else self.alpha

    def _method(self) -> str:
        check_choice("solver", self.solver, ("auto", "cholesky", "svd"))
        # "auto" is Cholesky that falls back on a singular problem, as scikit-learn's does.
        return "svd" if self.solver == "svd" else "auto"

    def _noted(self, fit: Fit) -> Fit:
        self.solver_, self.n_iter_ = fit.method, 1
        return fit


def _singular_values(problem: Problem) -> Array:
    """Of the weighted design, centred if there is an intercept; good to 1e-8 of the largest."""
    design, xp = problem.design(), namespace(problem.alpha)
    if design.is_wide:
        values = singular_values(deviations(design.block(), problem.model.intercept)[0])
    else:
        scaling, gram, _ = NormalEquations.of(design, problem.penalties())
        sizes = 1 / scaling.units.weighted_x
        shares = sizes / largest(sizes)  # in the caller's units the matrix could overflow
        values = xp.sqrt(singular_values(gram * shares * shares.mT)) * largest(sizes)
    return problem.layout.rounded(values[0, 0, :])
