"""`RidgeCV`: the scores of `ridge_cv`, and scikit-learn's rules for choosing among them."""

from typing import Any, ClassVar

from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, LeaveOneOut

from .._api.regression import ridge
from .._api.results import LinearFit
from .._api.ridge_cv import ridge_cv
from .._api.selection import Selection
from .._backends import Array, host
from .._inputs.arrays import as_arrays, to_host
from ._base import allowing_arrays
from ._direct import Ridge
from ._left_out import left_out_residuals
from ._routing import Searching, is_routing

np = host.xp

BY_ERROR = "neg_mean_squared_error"


class RidgeCV(Searching, linear_model.RidgeCV):  # type: ignore[misc]
    """Ridge with alpha chosen by `ridge_cv`, whatever `gcv_mode` says.

    Without `cv` it takes the least leave-one-out error, or the best `scoring` of the leave-one-out
    predictions. With `cv` it takes the best mean score of the folds, by default R².

    Attributes:
        coef_, intercept_, cv_results_, n_features_in_, feature_names_in_: as in scikit-learn.
        alpha_, best_score_: numbers, or `(k,)` with `alpha_per_target`.

    >>> from normeq_xp.sklearn import RidgeCV
    >>> RidgeCV().fit([[0], [1], [2], [3], [4]], [0, 2, 1, 4, 3]).alpha_
    1.0
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = allowing_arrays(
        linear_model.RidgeCV, "alphas", None
    )

    def _solve(self, X: Any, y: Any, weights: Any, **params: Any) -> LinearFit:
        self.__dict__.pop("cv_results_", None)
        # Routing decides whether a scorer gets the weights.
        is_plain = self.scoring is None or not is_routing()
        options, cv = self._options(weights), None
        if self.cv is not None:
            if self.store_cv_results:
                raise ValueError("store_cv_results=True needs leave-one-out, which is cv=None.")
            if not (is_plain and self.scoring in (None, "r2", BY_ERROR)):
                return self._search(X, y, weights, params)
            cv = self._splits(X, y, weights, params)
        elif params and not is_routing():
            raise ValueError("Leave-one-out takes no groups. Give cv a splitter that does.")
        given = None if self.alphas is None else as_arrays(alphas=self.alphas)[0]
        selection = ridge_cv(X, y, given, cv=cv, per_target=self.alpha_per_target, **options)

        # The scores are one number for each alpha, fold and target, so the host can choose.
        alphas, chosen = to_host(selection.alphas), to_host(selection.alpha)
        scores = self._scores(selection, weights).reshape(len(alphas), -1)
        per_target = self.alpha_per_target and scores.shape[1] > 1
        scores = scores if per_target else scores.sum(axis=1) / scores.shape[1]
        by_error = cv is None and is_plain and self.scoring in (None, BY_ERROR)
        if cv is None and (self.store_cv_results or not by_error):
            predictions = self._left_out(X, y, weights, alphas)
            if not by_error:
                scores = self._scored(predictions, to_host(y), weights, params, per_target)
        # `selection` can choose by the error even if the squares of y leave the range of floats.
        passed_over = np.not_equal.outer(alphas, chosen).reshape(scores.shape)
        if by_error:
            best = passed_over.argmin(axis=0)
        elif self.scoring != BY_ERROR and _has_lone_row(cv, X.shape[0]):
            best, scores = passed_over.argmin(axis=0), scores * np.nan  # one row has no R²
        else:
            best = np.argsort(-scores, axis=0, stable=True)[0]  # NaN comes last
        given = alphas if given is None else to_host(given).ravel()
        found = given[best], np.fmax.reduce(scores)
        self.alpha_, self.best_score_ = (a.astype(float) if per_target else float(a) for a in found)
        if by_error or (alphas[best] == chosen).all():
            return selection.fit
        return ridge(X, y, self.alpha_, **options)

    def _scores(self, selection: Selection, weights: Any) -> Array:
        """scikit-learn's score for each alpha and target, on the host."""
        if self.cv is not None:
            folds = -selection.fold_mse if self.scoring == BY_ERROR else selection.fold_r2  # type: ignore[operator]
            return np.nanmean(to_host(folds), axis=0)
        if weights is None or self.scoring:
            return -to_host(selection.mse)
        # Its default divides the weighted squares by the number of rows, not by their weight.
        return -to_host(selection.mse) * to_host(weights).mean()

    def _left_out(self, X: Any, y: Any, weights: Any, alphas: Array) -> Array:
        """The predictions of each alpha, shaped like y. It also keeps the `cv_results_`."""
        residuals, y = left_out_residuals(X, y, alphas, **self._options(weights)), to_host(y)
        predictions = y - residuals.reshape(-1, *y.shape)
        if self.store_cv_results:
            squares = residuals**2 * (1.0 if weights is None else to_host(weights)[:, None])
            kept = squares.reshape(predictions.shape) if self.scoring is None else predictions
            self.cv_results_ = np.moveaxis(kept, 0, -1).astype(alphas.dtype)
        return predictions

    def _scored(
        self, predictions: Array, y: Array, weights: Any, params: dict[str, Any], per_target: bool
    ) -> Array:
        scorer, given = check_scoring(self, self.scoring), _Given()
        if is_routing():
            params = self._routed("scorer", "score", weights, params)
        elif weights is not None:
            params = {"sample_weight": to_host(weights)}
        targets = [np.s_[:, j] for j in range(y.shape[1])] if per_target else [...]
        scores = np.array(
            [[scorer(given, a[j], y[j], **params) for j in targets] for a in predictions]
        )
        return scores if per_target else scores[:, 0]

    def _search(self, X: Any, y: Any, weights: Any, params: dict[str, Any]) -> LinearFit:
        """A scorer may ask anything of a fold's model, so each is fitted."""
        if self.alpha_per_target or self.alphas is None:
            raise ValueError(
                f"With cv and scoring={self.scoring!r}, give alphas, and omit alpha_per_target."
            )
        model, alphas = Ridge(fit_intercept=self.fit_intercept), to_host(self.alphas).ravel()
        model = model.set_fit_request(sample_weight=True) if is_routing() else model
        grid = {"alpha": alphas.astype(float).tolist()}
        search = GridSearchCV(model, grid, cv=self.cv, scoring=self.scoring, refit=False)
        search.fit(X, y, **params, **({} if weights is None else {"sample_weight": weights}))
        self.alpha_, self.best_score_ = search.best_params_["alpha"], float(search.best_score_)
        return ridge(X, y, self.alpha_, **self._options(weights))


def _has_lone_row(cv: Any, rows: int) -> bool:
    """Whether a fold tests on one row."""
    if isinstance(cv, list) and isinstance(cv[0], tuple | list):
        tests = (to_host(test) for _, test in cv)
        return any((test.sum() if test.dtype == bool else test.size) == 1 for test in tests)
    return rows < 2 * cv if isinstance(cv, int) else isinstance(cv, LeaveOneOut)


class _Given(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A model whose predictions are its input, by which a scorer can judge any."""

    def predict(self, predictions: Array) -> Array:
        return predictions
