"""What the estimators share: scikit-learn's input checks, attributes and prediction."""

from inspect import signature
from math import nan
from numbers import Real
from typing import Any, ClassVar, Self

from array_api_compat import is_array_api_obj
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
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
from .._inputs.options import check_choice
from .._stored import stamped, unstamped


class LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass supplies its parameters and `_solve`."""

    fit_intercept: bool
    _target_names: frames.Names | None = None

    #: `coef_` and `intercept_` as they were fitted, and the fields of their `local`. Attributes are
    #: pickled as they are, so they hold no private class. Old pickles lack this and the one above.
    _fitted: dict[str, Any] | None = None

    #: Parameters that exist for compatibility, and must be left at their defaults.
    _unsupported: ClassVar[tuple[str, ...]] = ()

    #: Whether y of shape `(m, 1)` gives `coef_` of shape `(1, p)`. scikit-learn's models differ.
    _keeps_lone_target: ClassVar[bool] = False

    #: The fewest rows that `fit` takes.
    _least_rows: ClassVar[int] = 1

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, and forget any earlier ones."""
        X, y, weights = self._checked(X, y, sample_weight, self._least_rows, reset=True)
        self._store(self._solve(X, y, weights), X)
        return self

    def predict(self, X: Any) -> Array:
        """`X @ coef_.T + intercept_`. The columns of a data frame are matched by name."""
        check_is_fitted(self)
        X = _checked_array(self._in_fitted_order(X), "X", self, ensure_all_finite=True)
        validate_data(self, X, skip_check_array=True, reset=False)
        coef, intercept = as_arrays(coef_=self.coef_, intercept_=self.intercept_)
        predicted = predict(
            *new_rows(X, self._local(coef, intercept), None, coef.shape[-1]), coef, 1
        )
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
        super().__setstate__(unstamped(state)[1])

    def _solve(self, X: Any, y: Any, weights: Any) -> LinearFit:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        # A user's subclass may have a constructor of its own.
        owner = next(kind for kind in type(self).__mro__ if "_unsupported" in vars(kind))
        for name in self._unsupported:
            value, default = getattr(self, name), signature(owner).parameters[name].default
            if host.xp.ndim(value) or value != default:
                raise ValueError(
                    f"{type(self).__name__} does not support {name}={value!r}. "
                    f"Leave {name} at its default, {default!r}."
                )

    def _checked(
        self, X: Any, y: Any, weights: Any, least_rows: int, *, reset: bool
    ) -> tuple[Any, Any, Any]:
        self._check_parameters()
        # NaN is left to the solvers, which find it at no cost and name its column.
        options = {"ensure_all_finite": False, "ensure_min_samples": least_rows}
        X = _checked_array(X if reset else self._in_fitted_order(X), "X", self, **options)
        validate_data(self, X, y, skip_check_array=True, reset=reset)
        if reset:
            self._labels: frames.Names = frames.column_names(X) or ()
        y = _checked_array(y, "y", self, ensure_2d=False, **options)
        if isinstance(weights, Real):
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
        row = X[:1] if frames.is_labelled(X) else X[:1, :]
        dtype = float_type(as_arrays(X=row, fit=fit.coef)[0])  # as in scikit-learn, not by y
        coef, intercept = (namespace(a).astype(a, dtype) for a in (fit.coef, fit.intercept))
        if coef.ndim == 2:
            coef = coef[:, 0] if coef.shape[1] == 1 and not self._keeps_lone_target else coef.mT
        self.coef_, self._target_names = coef, fit.target_names
        self.intercept_ = intercept if self.fit_intercept else 0.0
        coef, intercept = (namespace(a).asarray(a, copy=True) for a in (coef, intercept))
        fitted = {"coef_": coef, "intercept_": intercept, "local": fit._local._asdict()}
        self._fitted = fitted if self.fit_intercept else None


def _are_equal(a: Array, b: Array) -> bool:
    is_alike = backend_of(a) is backend_of(b) and a.shape == b.shape
    return is_alike and bool(namespace(a).all(a == b))


def _checked_array(value: Any, name: str, estimator: Any, **options: int) -> Any:
    """scikit-learn's checks, unless they would take names off `value` or move it to the host."""
    on_device = is_array_api_obj(value) and backend_of(value) is not host
    if not (on_device or frames.is_labelled(value)):
        check_unmasked(name, value)
        return check_array(value, input_name=name, estimator=estimator, **options)
    if not hasattr(value, "shape"):  # a PyArrow column
        value = frames.read(value, name)[0]
    if len(value.shape) not in ((2,) if name == "X" else (1, 2)):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}. Reshape your data to (rows, columns)."
        )
    return value
