"""The lasso and the elastic net, with a given alpha or one chosen by folds."""

from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

from scipy.sparse import csr_array
from sklearn import exceptions, linear_model

from .. import _errors
from .._api.lasso import TOLERANCE, lasso_and_gaps, lasso_cv
from .._api.results import LinearFit, as_float
from .._backends import Array, backend_of, host, map_arrays
from .._inputs.arrays import as_arrays, to_host
from .._inputs.options import check_not_negative
from .._inputs.problem import check_problem
from .._inputs.settings import check_grid
from .._selection.lasso_grid import DEFAULT_ALPHAS
from ._base import LinearModel, allowing_arrays
from ._lasso_path import path_and_gaps, strongest_pull
from ._routing import Searching

np = host.xp

#: The arguments of `path` that only say how to solve.
HOW_TO_SOLVE = {"precompute", "Xy", "copy_X", "coef_init", "verbose", "check_input"}
HOW_TO_SOLVE |= {"tol", "max_iter", "random_state", "selection"}


class ConvergenceWarning(_errors.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """A filter on either package's class catches it."""


class _Net(LinearModel):
    """The search runs to the exact answer, so `tol` only sets when to warn."""

    @staticmethod
    def path(
        X: Any,
        y: Any,
        *,
        l1_ratio: float = 0.5,
        eps: float = 1e-3,
        n_alphas: int = DEFAULT_ALPHAS,
        alphas: Any = None,
        return_n_iter: bool = False,
        positive: bool = False,
        **how: Any,
    ) -> tuple[Any, ...]:
        """As `enet_path`, with no intercept: the falling alphas, `(p, n_alphas)` and the gaps."""
        if unknown := set(how) - HOW_TO_SOLVE:
            raise ValueError(f"path got unexpected parameters: {sorted(unknown)}.")
        if len(np.shape(y)) != 1:
            raise ValueError("path takes a 1-D y. For the multi-task penalty, use enet_path.")
        net = ElasticNetCV(l1_ratio=l1_ratio, eps=eps, fit_intercept=False, positive=positive)
        X, y, _ = net._checked(X, y, None, 1, reset=True)
        net.alphas = n_alphas if alphas is None else alphas
        grid = net._grids(X, y, None, [l1_ratio])
        problem, alphas = check_grid(X, y, grid, 0, **net._options(None))
        path, gaps = map_arrays(
            backend_of(alphas).to_host, path_and_gaps(problem, alphas, l1_ratio)
        )
        net._warn_if_unfinished(path.optimality.max(), problem.result_bits)
        steps = path.steps[0].astype(int).tolist()
        return (grid, path.coef, gaps, steps)[: 4 if return_n_iter else 3]

    def _solve_at(self, X: Any, y: Any, weights: Any, alpha: Any, l1_ratio: float) -> LinearFit:
        problem = check_problem(X, y, alpha=alpha, **self._options(weights))
        fit, gaps = lasso_and_gaps(problem, l1_ratio)
        self._warn_if_unfinished(fit.optimality, problem.result_bits)
        steps, targets = max(int(fit.n_iter), 1), gaps.shape[0]  # finding that 0 is best is a step
        self.n_iter_ = [steps] * targets if targets > 1 else steps
        self.dual_gap_ = gaps if targets > 1 else gaps[0]
        return fit

    def _warn_if_unfinished(self, optimality: Array, bits: int) -> None:
        if not (optimality := as_float(optimality)) <= max(self.tol, TOLERANCE[bits]):
            _errors.warn(
                f"{type(self).__name__} did not converge: optimality is {optimality:.1e}. Raise "
                "tol or alpha, or drop nearly dependent columns.",
                ConvergenceWarning,
            )


class _Fixed(_Net):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit these rows, and forget any earlier ones. The input is always checked."""
        return super().fit(X, y, sample_weight)

    def _solve(self, X: Any, y: Any, weights: Any) -> LinearFit:
        return self._solve_at(X, y, weights, self.alpha, self.l1_ratio)

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a SciPy matrix with a row for each target."""
        return csr_array(np.atleast_2d(to_host(self.coef_)))


class ElasticNet(_Fixed, linear_model.ElasticNet):  # type: ignore[misc]
    """The elastic net by `lasso`: exact, whatever `max_iter`, `tol` or `warm_start` says.

    `alpha` is a number or `(k,)`.

    Attributes:
        coef_, sparse_coef_, intercept_, n_features_in_, feature_names_in_: as in scikit-learn.
        n_iter_: the steps taken; a list with one for each target if there are several.
        dual_gap_: a number or `(k,)`: the most by which the objective can exceed its minimum.

    >>> from normeq_xp.sklearn import ElasticNet
    >>> ElasticNet(2.0).fit([[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]).coef_
    array([1., 0.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = allowing_arrays(
        linear_model.ElasticNet, "alpha"
    )


class Lasso(_Fixed, linear_model.Lasso):  # type: ignore[misc]
    """`ElasticNet` with an `l1_ratio` of 1.

    >>> from normeq_xp.sklearn import Lasso
    >>> Lasso().fit([[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]).coef_
    array([2., 0.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = allowing_arrays(linear_model.Lasso, "alpha")

    l1_ratio = 1.0  # old pickles lack it


class _Chosen(_Net, Searching):
    def _solve(self, X: Any, y: Any, weights: Any, **params: Any) -> LinearFit:
        self._check_one_target(y)
        ratios = np.ravel(getattr(self, "l1_ratio", 1.0)).tolist()
        grids, cv = self._grids(X, y, weights, ratios), self._splits(X, y, weights, params)
        options, errors = self._options(weights), []
        for ratio, grid in zip(
            ratios, np.broadcast_to(grids, (len(ratios), grids.shape[-1])), strict=True
        ):
            selection = lasso_cv(X, y, grid, cv=cv, l1_ratio=ratio, tol=0, **options)
            folds = to_host(selection.fold_mse)
            self._warn_if_unfinished(selection.fit.optimality, np.finfo(folds.dtype).bits)  # type: ignore[attr-defined]
            errors.append(folds.reshape(-1, len(grid)).T)
        self.alphas_, self.mse_path_ = grids, np.squeeze(errors)
        row, place = divmod(int(np.nanmean(errors, axis=-1).argmin()), grids.shape[-1])
        self.alpha_ = float((grids if grids.ndim == 1 else grids[row])[place])
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[row]
        return self._solve_at(X, y, weights, self.alpha_, ratios[row])

    def _check_one_target(self, y: Any) -> None:
        if len(y.shape) == 1:
            return
        if y.shape[1] > 1:
            raise ValueError(
                f"For multi-task outputs, use MultiTask{type(self).__name__}, or lasso_cv."
            )
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        _errors.warn(message, exceptions.DataConversionWarning)

    def _grids(self, X: Any, y: Any, weights: Any, ratios: list[float]) -> Array:
        """`alphas_`: falling, and with a row for each of several ratios unless it was given."""
        if not isinstance(self.alphas, Integral | str | None):
            check_not_negative("alphas", *as_arrays(alphas=self.alphas))
            return np.sort(to_host(self.alphas))[::-1]
        if 0 in ratios:
            raise ValueError("With l1_ratio=0 no alpha zeroes the fit, so give a list of alphas.")
        # Before scikit-learn 1.9 the count was `n_alphas`.
        counts = self.alphas, getattr(self, "n_alphas", None), DEFAULT_ALPHAS
        count = next(n for n in counts if isinstance(n, Integral))
        problem = check_problem(X, y, weights=weights, intercept=self.fit_intercept)
        pull = as_float(backend_of(problem.X).call(strongest_pull, problem, bool(self.positive)))
        # Any alpha will do if there is nothing to fit, or if the data are bad, as the fit will say.
        top = pull if 0 < pull < np.inf else np.finfo(float).resolution
        grids = np.geomspace(top, top * self.eps, count) / np.array(ratios)[:, None]
        return grids if len(ratios) > 1 else grids[0]

    def _store(self, fit: LinearFit, X: Any) -> None:
        super()._store(fit, X)
        if getattr(self.intercept_, "ndim", 0):  # of a column y
            self.intercept_ = self.intercept_[0]


class ElasticNetCV(_Chosen, linear_model.ElasticNetCV):  # type: ignore[misc]
    """`ElasticNet` at the alpha and `l1_ratio` of least mean error over the folds, by `lasso_cv`.

    Attributes:
        alpha_, l1_ratio_, alphas_, mse_path_: as in scikit-learn, on the same default grid.
        coef_, intercept_, n_iter_, dual_gap_, n_features_in_, feature_names_in_: of that fit.

    >>> from normeq_xp.sklearn import ElasticNetCV
    >>> boston = nq.load_boston()
    >>> ElasticNetCV(l1_ratio=[0.1, 0.9], alphas=[1, 0.1]).fit(boston.X, boston.y).mse_path_.shape
    (2, 2, 5)
    """


class LassoCV(_Chosen, linear_model.LassoCV):  # type: ignore[misc]
    """`ElasticNetCV` with an `l1_ratio` of 1.

    >>> from normeq_xp.sklearn import LassoCV
    >>> boston = nq.load_boston()
    >>> round(LassoCV().fit(boston.X, boston.y).alpha_, 3)
    0.725
    """

    path = staticmethod(partial(_Net.path, l1_ratio=1.0))
