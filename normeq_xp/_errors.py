"""The package's own error and warnings."""

import sys
import warnings
from importlib import import_module
from pathlib import Path

from ._backends import host


class SingularError(host.xp.linalg.LinAlgError):  # type: ignore[misc, name-defined]
    """A named method met a problem that is singular to it. `method="auto"` solves those.

    >>> try:
    ...     nq.ols([[0, 0], [1, 1], [2, 2]], [0, 2, 4], method="cholesky")
    ... except nq.SingularError:
    ...     nq.ols([[0, 0], [1, 1], [2, 2]], [0, 2, 4]).coef
    array([1., 1.])
    """


class AccuracyWarning(UserWarning):
    """The estimated error of a fit is too large for it to be trusted.

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=nq.AccuracyWarning):
    ...     nq.ols([[[0], [1]], [[0], [np.nan]]], [[1, 2], [1, 2]]).ok
    array([ True, False])
    """


class ConvergenceWarning(UserWarning):
    """An iterative solver diverged, or stopped before it reached `tol`.

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=nq.ConvergenceWarning):
    ...     print(nq.gradient_descent([0, 10, 20], [1, 2, 3], learning_rate=1.0).ok)
    False
    """


def require(module: str, package: str, needed_by: str) -> None:
    """Import an optional dependency, or say which package to install."""
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        message = f"{needed_by} needs {package}. Install it with: pip install {package}"
        raise ModuleNotFoundError(message, name=module) from error


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package, which is the one that the user can change."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(str(Path(__file__).parent)):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
