"""What the fitting functions return: immutable, picklable, and pytrees to JAX."""

from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, ClassVar, Self

from .._backends import Array, backend_of, host, map_arrays, namespace, register_result
from .._design.plane import Local
from .._design.polynomial import term_names
from .._design.rounding import negligible
from .._direct.solution import ROUTES
from .._inputs.arrays import as_arrays
from .._inputs.frames import Names, by_target, check_aligned
from .._inputs.problem import scalar_if_empty
from .._numerics.dense import epsilon
from .._stored import plain, result_state, stamped
from .metrics import r2
from .prediction import is_one_row, new_rows, predict, without_row_axis

#: A printed fit lists no more coefficients than this.
MOST_PRINTED = 20

STATIC = {"static": True}
"""Marks a field that holds no array, and so is part of a pytree's structure."""


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The base of every result."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        register_result(cls)  # here, so that unpickling registers it too
        return super().__new__(cls)

    def __post_init__(self) -> None:
        state, holders = vars(self), (host.xp.ndarray, tuple)
        for name, value in state.items():
            if issubclass(type(value), holders) and name != "_local":  # which no caller can reach
                state[name] = map_arrays(read_only, value)

    @classmethod
    def _of(cls, *parts: dict[str, Any]) -> Self:
        """From all its fields. A frozen dataclass's own way in is slow for a small fit."""
        result = cls.__new__(cls)
        for part in parts:
            vars(result).update(part)
        result.__post_init__()
        return result

    def __getstate__(self) -> dict[str, Any]:
        return stamped(plain(vars(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(result_state(state))
        self.__post_init__()

    def __repr__(self) -> str:
        shown = (f"{f.name}={brief(getattr(self, f.name))}" for f in fields(self) if f.repr)
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit(Result):
    """A linear model. `...` stands for the leading dimensions of a batch.

    Attributes:
        coef: `(..., p)` or `(..., p, k)`, in the caller's units.
        intercept: `(...)` or `(..., k)`; zero if none was fitted.
        ok: `(...)`, whether the answer can be trusted.
        feature_names: the names of the input columns, or None if they had none.
        target_names: likewise, of the targets.
        n_features: the number of input columns.
        degree: the degree to which they are expanded.
    """

    coef: Array = field(repr=False)
    intercept: Array = field(repr=False)
    ok: Array
    feature_names: Names | None = field(repr=False, metadata=STATIC)
    n_features: int = field(repr=False, metadata=STATIC)
    degree: int = field(repr=False, metadata=STATIC)
    target_names: Names | None = field(default=None, kw_only=True, repr=False, metadata=STATIC)
    _flat: bool = field(default=True, kw_only=True, repr=False, metadata=STATIC)  #: X was 1-D
    _local: Local = field(kw_only=True, repr=False)  #: the same function, about the data's centre

    _hides_zeros: ClassVar[bool] = False

    @property
    def terms(self) -> Names:
        """A name for each coefficient, such as `RM*LSTAT`. Unnamed columns are `x0`, `x1`, ..."""
        return term_names(self.n_features, self.feature_names, self.degree)

    def __getitem__(self, index: Any) -> Self:
        """The problems of a batch that `index` picks, as it would from `ok`.

        >>> nq.ols([[[0], [1]], [[0], [1]]], [[0, 2], [0, 3]])[1].coef
        array([3.])
        """
        batch, index = tuple(self.ok.shape), index if isinstance(index, tuple) else (index,)
        if not batch:
            raise TypeError("This fit is one problem, not a batch, and cannot be indexed.")
        if all(isinstance(i, (Integral, slice)) for i in index):
            host.xp.broadcast_to(False, batch)[index]  # JAX would not refuse one out of range
        index += () if any(i is ... for i in index) else (...,)

        def picked(a: Array) -> Array:
            return scalar_if_empty(a[(*index, *[slice(None)] * (a.ndim - len(batch)))])

        return replace(self, **map_arrays(picked, vars(self)))

    def predict(self, X: Any) -> Array:
        """The fitted values of raw rows `(..., n, features)`, as `(..., n)` or `(..., n, k)`.

        One row, `(features,)`, gives no axis `n`, as in `X @ coef`. If the fitted X was 1-D, one
        row is a number, and a 1-D `X` is a column; so is a longer one for any fit of one feature.
        The columns of a data frame are matched by name. A row that holds NaN gets NaN.
        """
        predicted = self._predict_rows(X)
        return without_row_axis(predicted, self._has_targets) if self._is_one_row(X) else predicted

    def _is_one_row(self, X: Any) -> bool:
        return is_one_row(X, self.feature_names, self.n_features, self._flat)

    def _predict_rows(self, X: Any) -> Array:
        rows = new_rows(X, self._local, self.feature_names, self.n_features)
        predicted = predict(*rows, self.coef, self.degree, getattr(self, "cond", None))
        return predicted if self._has_targets else namespace(predicted).squeeze(predicted, -1)

    def score(self, X: Any, y: Any, *, weights: Any = None) -> Array:
        """R² on these rows, averaged over targets: one number for each problem.

        Named targets are matched by name.
        """
        check_aligned(X=X, y=y, weights=weights)
        predicted, y = as_arrays(X=self._predict_rows(X), y=by_target(y, self.target_names, "y"))
        if not self._has_targets:
            y = y[..., None] if y.ndim <= predicted.ndim else y
            predicted = predicted[..., None]
        return r2(y, predicted, weights=weights)

    @property
    def _has_targets(self) -> bool:
        return bool(self.intercept.ndim > self.ok.ndim)

    def __repr__(self) -> str:
        heading = super().__repr__()
        if not (is_known(self.coef) and self.coef.ndim == 1):
            return f"{heading[:-1]}, coef={brief(self.coef)}, intercept={brief(self.intercept)})"
        terms, coef = self.terms, backend_of(self.coef).to_host(self.coef)
        listed = coef.nonzero()[0] if self._hides_zeros else range(len(terms))
        rows = [("intercept", as_float(self.intercept))]
        rows += [(terms[i], float(coef[i])) for i in listed[:MOST_PRINTED]]
        width = max(len(term) for term, _ in rows)
        lines = [heading, *(f"  {term:<{width}}  {value: .8g}" for term, value in rows)]
        if len(listed) > MOST_PRINTED:
            lines.append(f"  and {len(listed) - MOST_PRINTED} more")
        if len(listed) < len(terms):
            lines.append(f"  and {len(terms) - len(listed)} at 0")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(LinearFit):
    """The answer of a direct solver: a `LinearFit`, and how far it can be trusted.

    Attributes:
        rank: `(...)`, the directions kept, without the intercept. Penalty rows count.
        cond: `(...)`, the condition number on those directions, after weighting, centring,
            adding the penalty rows and scaling the columns to unit norm.
        error: `(...)`, the estimated relative error of the coefficients, each weighed by the
            norm of its column.
        factorisation: `(...)`, `method` as a place in `("cholesky", "lu", "qr", "svd")`, which
            compiled code can read.

    >>> fit = nq.ols([[0, 0], [1, 1], [2, 2]], [1, 3, 5])
    >>> int(fit.rank), fit.method, bool(fit.error < 1e-12), fit.predict([[3, 3]])
    (1, 'svd', True, array([7.]))
    """

    rank: Array
    cond: Array
    error: Array
    factorisation: Array = field(repr=False)

    @property
    def method(self) -> str:
        """The factorisation that ran; in a batch, the most stable that any problem needed."""
        return ROUTES[int(namespace(self.factorisation).max(self.factorisation))]

    def __repr__(self) -> str:
        method = f"method={self.method!r}, " if is_known(self.factorisation) else ""
        return "\n".join([super().__repr__().replace("(", f"({method}", 1), *self._notes()])

    def _notes(self) -> list[str]:
        """Beside an intercept, a column of ones is centred on 1 and gets no coefficient."""
        if not (is_known(self.coef) and self.coef.ndim == 1):
            return []
        ops, least = backend_of(self.coef), epsilon(self.coef) * abs(as_float(self.intercept))
        centres, coef = ops.to_host(self._local.origin)[0], ops.to_host(self.coef)
        at_one = abs(centres - 1) <= negligible(1.0, epsilon(self.coef))
        (ones,) = (at_one & (abs(coef[: len(centres)]) <= least)).nonzero()
        advice = "which repeats the intercept. Drop it, or pass intercept=False."
        return [f"{self.terms[i]!r} looks like a column of ones, {advice}" for i in ones[:1]]


@dataclass(frozen=True, eq=False, repr=False)
class IterativeFit(LinearFit):
    """The answer of an iterative solver: a `LinearFit`, and how the iteration ended.

    Attributes:
        n_iter: `(...)`, the steps taken.
        optimality: `(...)`, the relative residual that is compared with `tol`.

    >>> fit = nq.conjugate_gradient([0, 1, 2], [1, 3, 5])
    >>> fit.coef, bool(fit.ok), int(fit.n_iter)
    (array([2.]), True, 1)
    """

    n_iter: Array
    optimality: Array

    _hides_zeros: ClassVar[bool] = True  # most of a lasso's terms may be


# A process that only opens a serialised JAX export makes no fit before it needs these.
for _kind in Fit, IterativeFit:
    register_result(_kind)


def brief(value: Any) -> str:
    """A number as itself, and an array by its shape, which copies nothing from a device."""
    if not is_known(value):
        return repr(value)
    if value.ndim:
        return f"<{'×'.join(map(str, value.shape))} array>"
    is_bool = namespace(value).isdtype(value.dtype, "bool")
    return str(bool(value)) if is_bool else f"{as_float(value):.4g}"


def is_known(value: Any) -> bool:
    """Whether `value` is an array with numbers in it. JAX puts other things in pytrees."""
    return (
        hasattr(value, "__float__")
        and hasattr(value, "ndim")
        and not backend_of(value).is_traced(value)
    )


def read_only(array: Array) -> Array:
    if isinstance(array, host.xp.ndarray):
        array = array.view()  # the array itself may be the caller's
        array.setflags(write=False)
    return array


def as_float(value: Array) -> float:
    return float(backend_of(value).stop_gradient(value))
