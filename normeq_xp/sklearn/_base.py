"""What the estimators share: scikit-learn's input checks, attributes and prediction.

Each estimator derives from its original too, and so has its parameters, their checks, its tags and
its metadata routing in any version of scikit-learn. Fitting and predicting are ours.
"""

from collections.abc import Callable
from functools import lru_cache
from math import inf, nan
from numbers import Real
from typing import Any, ClassVar, Self

from array_api_compat import is_array_api_obj
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._api.metrics import r2
from .._api.prediction import new_rows, predict
from .._api.results import LinearFit
from .._backends import Array, backend_of, host, namespace
from .._design.plane import Local
from .._errors import warn
from .._inputs import frames
from .._inputs.arrays import as_arrays, check_unmasked, float_type
from .._stored import stamped, unstamped

SCALARS = (float, int, str)


class NotNumbersError(ValueError, TypeError):
    """Text in a data frame: a ValueError to scikit-learn, and a TypeError to this package."""


class LinearModel(BaseEstimator):  # type: ignore[misc]
    """A subclass supplies `_solve`."""

    fit_intercept: bool
    _target_names: frames.Names | None = None

    #: `coef_` and `intercept_` as they were fitted, and the fields of their `local`. Attributes are
    #: pickled as they are, so they hold no private class. Old pickles lack this and the one above.
    _fitted: dict[str, Any] | None = None

    #: The names of the fitted columns, including those in which scikit-learn sees none.
    _labels: frames.Names = ()

    #: Whether y of shape `(m, 1)` gives `coef_` of shape `(1, p)`. scikit-learn's models differ.
    _keeps_lone_target: ClassVar[bool] = False

    #: The fewest rows that `fit` takes.
    _least_rows: ClassVar[int] = 1

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, and forget any earlier ones."""
        return self._fit(self._solve, X, y, sample_weight)

    def _fit(self, solve: Callable[..., LinearFit], X: Any, y: Any, weights: Any) -> Self:
        X, y, weights = self._checked(X, y, weights, self._least_rows, reset=True)
        try:
            fit = solve(X, y, weights)
        except TypeError:
            _raise_for_text(X=X, y=y)
            raise
        self._store(fit, X)
        return self

    def predict(self, X: Any) -> Array:
        """`X @ coef_.T + intercept_`. The columns of a data frame are matched by name."""
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        is_plain = (
            _is_plain(X, 2, 1)
            and X.shape[1] == vars(self).get("n_features_in_")
            and not self._labels
        )
        if not is_plain:
            X = _checked_array(self._in_fitted_order(X), "X", self, ensure_all_finite=True)
            validate_data(self, X, skip_check_array=True, reset=False)
        coef, intercept = as_arrays(coef_=self.coef_, intercept_=self.intercept_)
        try:
            rows = new_rows(X, self._local(coef, intercept), None, coef.shape[-1])
        except TypeError:
            _raise_for_text(X=X)
            raise
        predicted = predict(*rows, coef, 1)
        # NaN and inf show in the answer, which spares a pass, unless BLAS skips a column for its 0.
        if is_plain and not _is_finite(predicted if namespace(coef).all(coef != 0) else X):
            check_array(X, input_name="X", estimator=self)
        return predicted if coef.ndim == 2 else predicted[..., 0]

    def _local(self, coef: Array, intercept: Array) -> Local:
        """The fit about the centre of its data, unless the attributes have been changed since."""
        xp, then = namespace(coef), self._fitted
        if then and _are_equal(coef, then["coef_"]) and _are_equal(intercept, then["intercept_"]):
            return Local(**then["local"])
        coef = coef.mT if coef.ndim == 2 else coef[:, None]
        coef = xp.astype(coef, float_type(coef))
        level = xp.reshape(xp.astype(intercept, coef.dtype), (1, -1))
        return Local(xp.zeros_like(coef[:, :1]).mT, None, coef, level)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on these rows, averaged over targets. Those of a data frame are matched by name."""
        frames.check_aligned(X=X, y=y, sample_weight=sample_weight)
        y = _checked_array(frames.by_target(y, self._target_names, "y"), "y", self, ensure_2d=False)
        score = float(r2(y, self.predict(X), weights=sample_weight))
        if y.shape[0] > 1:
            return score
        warn("R² needs at least two rows. Score by an error instead.", UndefinedMetricWarning)
        return nan

    def __getstate__(self) -> dict[str, Any]:
        return stamped(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The parameters are scikit-learn's, so another version of it may have had fewer.
        super().__setstate__(vars(type(self)()) | unstamped(state)[1])

    def _solve(self, X: Any, y: Any, weights: Any) -> LinearFit:
        raise NotImplementedError

    def _options(self, weights: Any) -> dict[str, Any]:
        """The arguments that all the functions take."""
        options = {"weights": weights, "intercept": self.fit_intercept}
        return options | {"bounds": (0.0, inf)} if getattr(self, "positive", False) else options

    def _check_parameters(self) -> None:
        """scikit-learn's checks take as long as a small fit, so settings pass them only once."""
        values = [getattr(self, name, None) for name in self._parameter_constraints]
        settings = [(type(v), v if isinstance(v, SCALARS) else None) for v in values]
        passed = _passed((type(self), *settings))
        if not (passed or get_config()["skip_parameter_validation"]):
            self._validate_params()
            # Of these the checks read only the type, or else a value that is in the settings.
            if all(v is None or isinstance(v, (*SCALARS, tuple, list)) for v in values):
                passed.append(True)

    def _checked(
        self, X: Any, y: Any, weights: Any, least_rows: int, *, reset: bool
    ) -> tuple[Any, Any, Any]:
        self._check_parameters()
        # scikit-learn's checks take longer than a small fit, and would find nothing in these.
        if reset and _is_plain(X, 2, least_rows) and _is_plain(y, 1, least_rows):
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_, self._labels = X.shape[1], ()
        else:
            # NaN is left to the solvers, which find it at no cost and name its column.
            options = {"ensure_all_finite": False, "ensure_min_samples": least_rows}
            X = _checked_array(X if reset else self._in_fitted_order(X), "X", self, **options)
            validate_data(self, X, y, skip_check_array=True, reset=reset)
            self._labels = (frames.column_names(X) or ()) if reset else self._labels
            y = _checked_array(y, "y", self, ensure_2d=False, **options)
        if weights is not None and isinstance(weights, Real):
            weights = host.xp.full(X.shape[0], weights)
        return X, y, weights

    def _in_fitted_order(self, X: Any) -> Any:
        found, fitted = set(frames.column_names(X) or ()), set(self._labels)
        if found > fitted:  # scikit-learn's check refuses the extra columns
            return X
        # scikit-learn sees no names in labels such as 0, 1, 2, but their order matters as much.
        by_name = hasattr(self, "feature_names_in_") or (fitted and found == fitted)
        return frames.select(X, self._labels) if by_name else X

    def _store(self, fit: LinearFit, X: Any) -> None:
        if frames.is_labelled(X):
            X = as_arrays(X=X[:1], fit=fit.coef)[0]
        elif hasattr(X, "tocsr"):
            X = host.xp.empty(0, X.dtype)
        elif backend_of(X) is not backend_of(fit.coef):
            X = as_arrays(X=X[:1, :], fit=fit.coef)[0]
        dtype = float_type(X)  # as in scikit-learn, not by y
        coef, intercept = (namespace(a).astype(a, dtype) for a in (fit.coef, fit.intercept))
        if coef.ndim == 2:
            coef = coef[:, 0] if coef.shape[1] == 1 and not self._keeps_lone_target else coef.mT
        self.coef_, self._target_names = coef, fit.target_names
        self.intercept_: Any = intercept if self.fit_intercept else 0.0
        coef, intercept = (namespace(a).asarray(a, copy=True) for a in (coef, intercept))
        fitted = {"coef_": coef, "intercept_": intercept, "local": fit._local._asdict()}
        self._fitted = fitted if self.fit_intercept else None


@lru_cache
def _passed(settings: tuple[Any, ...]) -> list[bool]:
    """Empty until these `settings` have passed the checks."""
    return []


def allowing_arrays(original: Any, name: str, *others: Any) -> dict[str, Any]:
    """The checks on the parameters of `original`, where `name` may be an array of any library."""
    checks = original._parameter_constraints
    return {**checks, name: [*checks[name], "array-like", *others]}


def _are_equal(a: Array, b: Array) -> bool:
    is_alike = backend_of(a) is backend_of(b) and a.shape == b.shape
    return is_alike and bool(namespace(a).all(a == b))


def _is_finite(a: Array) -> bool:
    """False also if the sum overflows."""
    with host.scope(a):
        return bool(abs(namespace(a).sum(a)) < inf)


def _is_plain(value: Any, least_axes: int, least_rows: int) -> bool:
    """Whether `value` is a NumPy array of floats in a shape that needs no check."""
    if type(value) is not host.xp.ndarray or value.dtype.char not in "fd":
        return False
    return bool(least_axes <= value.ndim <= 2 and value.size and len(value) >= least_rows)


def _raise_for_text(**values: Any) -> None:
    try:
        as_arrays(**{name: value for name, value in values.items() if frames.is_labelled(value)})
    except TypeError as error:
        raise NotNumbersError(*error.args) from None


def is_on_device(value: Any) -> bool:
    return is_array_api_obj(value) and not hasattr(value, "tocsr") and backend_of(value) is not host


def _checked_array(value: Any, name: str, estimator: Any, **options: Any) -> Any:
    """scikit-learn's checks, unless they would take names off `value` or move it to the host."""
    if not (is_on_device(value) or frames.is_labelled(value)):
        check_unmasked(name, value)
        formats = name == "X" and ("csr", "csc", "coo")
        return check_array(value, formats, input_name=name, estimator=estimator, **options)
    if not hasattr(value, "shape"):  # a PyArrow column
        value = frames.read(value, name)[0]
    if len(value.shape) not in ((2,) if name == "X" else (1, 2)):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}. Reshape your data to (rows, columns)."
        )
    return value
