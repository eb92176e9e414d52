"""`LinearRegression` and `Ridge`, which can also be fitted a chunk at a time."""

from typing import Any, ClassVar, Self

from sklearn import linear_model
from sklearn.utils.metaestimators import available_if

from .._api.moments import Moments
from .._api.regression import ols, ridge
from .._api.results import Fit
from .._backends.devices import on_its_device
from .._inputs.arrays import as_arrays
from ._base import LinearModel, allowing_arrays
from ._spectrum import ols_and_singular_values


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
    @on_its_device
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add these rows to those of earlier calls, and become the fit of them all.

        The order and size of the chunks matter only to rounding. Each call costs `m p² + p³`.
        """
        first = not hasattr(self, "_moments")
        X, y, weights = self._checked(X, y, sample_weight, 0, reset=first)
        if self.positive:
            raise ValueError("partial_fit does not support positive=True. Use fit.")
        moments = (0 if first else self._moments) + Moments.of(X, y, weights=weights)
        if moments.weight > 0:
            self._store(self._solve_moments(moments), X)
        self._moments: Moments = moments
        return self

    def _solve_moments(self, moments: Moments) -> Fit:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")


class LinearRegression(_Mergeable, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares by `ols`.

    Attributes:
        coef_, intercept_, n_features_in_, feature_names_in_: as in scikit-learn.
        rank_: of the centred X, by the rule of `ols`, which ignores the units of the columns.
        singular_: `(min(m, p),)`, of the centred X, to 1e-8 of the largest. Set by `fit` alone,
            and as in scikit-learn not for sparse X or with `positive`.

    >>> from normeq_xp.sklearn import LinearRegression
    >>> model = LinearRegression().partial_fit([[0], [1]], [1, 3]).partial_fit([[2]], [5])
    >>> model.predict([[10]]).round(9)
    array([21.])
    """

    _keeps_lone_target = True

    def _solve(self, X: Any, y: Any, weights: Any) -> Fit:
        if self.positive or hasattr(X, "tocsr"):
            for stale in "rank_", "singular_":
                self.__dict__.pop(stale, None)
            return ols(X, y, **self._options(weights))
        fit, self.singular_ = ols_and_singular_values(X, y, **self._options(weights))
        self.rank_ = int(fit.rank)
        return fit

    def _solve_moments(self, moments: Moments) -> Fit:
        fit = moments.ols(intercept=self.fit_intercept)
        self.rank_ = int(fit.rank)
        return fit


class Ridge(_Mergeable, linear_model.Ridge):  # type: ignore[misc]
    """Ridge regression by `ridge`, whatever `solver` says. `alpha` is a number or `(k,)`.

    Attributes:
        coef_, intercept_, n_features_in_, feature_names_in_: as in scikit-learn.
        solver_: the factorisation that ran.
        n_iter_: 1, since the solvers are direct.

    >>> from normeq_xp.sklearn import Ridge
    >>> Ridge(alpha=5.0).fit([[0], [1], [2], [3]], [1, 3, 5, 7]).coef_
    array([1.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = allowing_arrays(linear_model.Ridge, "alpha")

    def _solve(self, X: Any, y: Any, weights: Any) -> Fit:
        return self._noted(ridge(X, y, self._alpha(), **self._options(weights)))

    def _solve_moments(self, moments: Moments) -> Fit:
        return self._noted(moments.ridge(self._alpha(), intercept=self.fit_intercept))

    def _alpha(self) -> Any:
        if isinstance(self.alpha, float):
            return self.alpha
        (alpha,) = as_arrays(alpha=self.alpha)
        return alpha[0] if alpha.shape == (1,) else self.alpha

    def _noted(self, fit: Fit) -> Fit:
        self.solver_, self.n_iter_ = fit.method, 1
        return fit
