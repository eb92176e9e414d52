"""Fast, accurate least squares and ridge regression for any Python array API library."""

from ._data import load_boston
from ._errors import AccuracyWarning, ConvergenceWarning, SingularError
from ._iterative import conjugate_gradient, gradient_descent
from ._lstsq import lstsq
from ._moments import Moments
from ._preprocessing import Scaler, polynomial_features
from ._regression import ols, ridge
from ._results import Fit, IterativeFit
from ._stats.metrics import mae, mse, r2, rmse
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
    "SingularError",
    "Summary",
    "conjugate_gradient",
    "gradient_descent",
    "load_boston",
    "lstsq",
    "mae",
    "mse",
    "ols",
    "polynomial_features",
    "r2",
    "ridge",
    "rmse",
    "summary",
]
