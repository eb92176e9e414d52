"""Fast, accurate least squares and ridge regression for any Python array API library."""

from ._api.grouped import GroupedFit, grouped
from ._api.iterative import conjugate_gradient, gradient_descent
from ._api.lasso import lasso, lasso_cv
from ._api.lstsq import lstsq
from ._api.metrics import mae, mse, r2, rmse
from ._api.moments import Moments
from ._api.preprocessing import Scaler, polynomial_features
from ._api.regression import ols, ridge
from ._api.results import Fit, IterativeFit
from ._api.ridge_cv import ridge_cv
from ._api.rolling import rolling
from ._api.selection import Selection
from ._api.summary import summary
from ._api.summary_result import Summary
from ._api.wald import WaldTest
from ._backends.devices import enter_devices as _enter_devices
from ._data import Dataset, load_boston
from ._errors import AccuracyWarning, ConvergenceWarning, SingularError
from ._stored import publish as _publish

__version__ = "0.2.0"

__all__ = [
    "AccuracyWarning",
    "ConvergenceWarning",
    "Dataset",
    "Fit",
    "GroupedFit",
    "IterativeFit",
    "Moments",
    "Scaler",
    "Selection",
    "SingularError",
    "Summary",
    "WaldTest",
    "conjugate_gradient",
    "gradient_descent",
    "grouped",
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
    "rolling",
    "summary",
]

_publish(__name__, map(globals().get, __all__))
_enter_devices(globals())
