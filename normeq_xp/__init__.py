"""Fast, accurate least squares and ridge regression for any Python array API library."""

from ._data import load_boston
from ._errors import AccuracyWarning, ConvergenceWarning, SingularError
from ._iterative import conjugate_gradient, gradient_descent
from ._lstsq import lstsq
from ._metrics import mae, mse, r2, rmse
from ._moments import Moments
from ._preprocessing import Scaler, polynomial_features
from ._regression import ols, ridge
from ._results import Fit, IterativeFit
from ._selection.lasso import lasso, lasso_cv
from ._selection.ridge import ridge_cv
from ._selection.selection import Selection
from ._stats.result import Summary
from ._stats.summary import summary

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "ConvergenceWarning",
    "Fit",
    "IterativeFit",
    "Moments",
    "Scaler",
    "Selection",
    "SingularError",
    "Summary",
    "conjugate_gradient",
    "gradient_descent",
    "lasso",
    "lasso_cv",
    "load_boston",
    "lstsq",
    "mae",
    "mse",
    "ols",
    "polynomial_features",
    "r2",
    "ridge",
    "ridge_cv",
    "rmse",
    "summary",
]
