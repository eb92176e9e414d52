"""scikit-learn's linear models, with its parameters, attributes and shapes, on our solvers.

CuPy, JAX and PyTorch arrays stay on their device, whether or not scikit-learn's array API dispatch
is on. X is `(m, p)`, dense or sparse, y is `(m,)` or `(m, k)`, and `coef_` is `(p,)` or `(k, p)`.
"""

from .._backends.devices import enter_devices as _enter_devices
from .._errors import require
from .._stored import publish as _publish

require("sklearn", "scikit-learn", __name__)

from ._direct import LinearRegression, Ridge
from ._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from ._ridge_cv import RidgeCV

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]

_publish(__name__, map(globals().get, __all__))
_enter_devices(globals())
