"""`RidgeCV`: the scores of `ridge_cv`, and scikit-learn's rule for choosing among them."""

from typing import Any

from .._api.regression import ridge
from .._api.results import LinearFit
from .._api.ridge_cv import ridge_cv
from .._api.selection import Selection
from .._backends import Array, host
from .._inputs.arrays import to_host
from .._inputs.options import check_choice, flag
from ._base import LinearModel


class RidgeCV(LinearModel):
    """Ridge with alpha chosen by `ridge_cv`. `gcv_mode` and `store_cv_results` are unsupported.

    Without `cv` it takes the least leave-one-out error. With `cv` it takes the best mean R² of the
    folds, or their least mean squared error if `scoring` is `"neg_mean_squared_error"`.

    Attributes:
        coef_, intercept_, n_features_in_, feature_names_in_: as in scikit-learn.
        alpha_, best_score_: numbers, or `(k,)` with `alpha_per_target`.

    >>> from normeq_xp.sklearn import RidgeCV
    >>> RidgeCV().fit([[0], [1], [2], [3], [4]], [0, 2, 1, 4, 3]).alpha_
    1.0
    """

    _unsupported = "gcv_mode", "store_cv_results"
    _least_rows = 2

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | None = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas, self.fit_intercept, self.scoring, self.cv = alphas, fit_intercept, scoring, cv
        self.gcv_mode, self.store_cv_results = gcv_mode, store_cv_results
        self.alpha_per_target = alpha_per_target

    def _solve(self, X: Any, y: Any, weights: Any) -> LinearFit:
        only_for_folds = [] if self.cv is None else ["r2"]
        check_choice("scoring", self.scoring, [None, "neg_mean_squared_error", *only_for_folds])
        options: dict[str, Any] = {"weights": weights, "intercept": self.fit_intercept}
        per_target = flag("alpha_per_target", self.alpha_per_target)
        selection = ridge_cv(X, y, self.alphas, cv=self.cv, per_target=per_target, **options)

        # The scores are one number for each alpha, fold and target, so the host can choose.
        np = host.xp
        alphas = to_host(selection.alphas)
        scores = self._scores(selection, weights).reshape(len(alphas), -1)
        mse = to_host(selection.mse).reshape(scores.shape)
        if not per_target or mse.shape[1] == 1:
            scores, mse = scores.mean(axis=1), mse.mean(axis=1)
        # Folds of one row have no R², and tie. The error then decides; or `selection`, if the
        # squares of y leave the range of floats.
        passed_over = np.not_equal.outer(alphas, to_host(selection.alpha)).reshape(scores.shape)
        best = np.lexsort((mse, passed_over, -scores), axis=0)[0]
        given = alphas if self.alphas is None else np.ravel(to_host(self.alphas)).astype(float)
        self.alpha_, self.best_score_ = (
            a if a.ndim else float(a) for a in (given[best], scores.max(axis=0))
        )
        if np.all(alphas[best] == to_host(selection.alpha)):
            return selection.fit
        return ridge(X, y, self.alpha_, **options)

    def _scores(self, selection: Selection, weights: Any) -> Array:
        """scikit-learn's score for each alpha and target, on the host."""
        if self.cv is not None:
            by_error = self.scoring == "neg_mean_squared_error"
            folds = -to_host(selection.fold_mse) if by_error else to_host(selection.fold_r2)
            return host.xp.nanmean(folds, axis=0)
        if weights is None or self.scoring:
            return -to_host(selection.mse)
        # Its default divides the weighted squares by the number of rows, not by their weight.
        return -to_host(selection.mse) * to_host(weights).mean()
