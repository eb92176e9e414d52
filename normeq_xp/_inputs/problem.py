"""A regression problem with its shapes checked, and the way back to the caller's shapes."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import inf, prod
from numbers import Real
from typing import Any, NamedTuple

from .._active_set.search import Box
from .._backends import Array, backend_of, host, map_arrays, namespace
from .._design.design import Design, Model
from .._design.plane import Local
from .._design.polynomial import column_count
from .._numerics.dense import float_limits, may_hold
from .._numerics.pair import Pair
from . import frames
from .arrays import as_arrays, common_backend, float_type, known_shape
from .bounds import checked_bounds, stacked_bounds
from .options import (
    check_alpha_shape,
    check_expansion_solvable,
    check_not_negative,
    check_weights,
    checked_columns,
    flag,
    whole_number,
)
from .penalty import checked_penalty, stacked_penalty
from .precision import Numbers, shifted
from .sparse import check_unexpanded

Shape = tuple[int, ...]

#: The alpha of least squares. Unlike any other 0, it is known to a compiler and has no derivative.
NO_PENALTY = host.xp.zeros(())

#: For plain arrays of floats, the checks depend on nothing but shapes, types and options. They
#: are a tenth of a small fit, so their outcomes are kept, for up to this many kinds of call.
MOST_REMEMBERED = 256
_remembered: dict[tuple[Any, ...], tuple[Model, "Layout"]] = {}


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is slow to make
class Layout:
    """How the caller's arrays map to the solvers' `(batch, rows, columns)`, and back."""

    batch: tuple[int, ...]
    rows: int  #: infinite if it is not known until the rows are read
    features: int
    targets: tuple[int, ...]  #: `(k,)`, or `()` if y has no axis for targets
    dtype: Any  #: of the results

    # Compiled code reads no names, so new ones compile nothing.
    feature_names: frames.Names | None = field(default=None, compare=False)
    target_names: frames.Names | None = field(default=None, compare=False)
    arguments: tuple[str, str] = field(default=("X", "y"), compare=False)  #: as messages call them
    flat: bool = field(default=False, compare=False)  #: whether X is 1-D

    def per_problem(self, a: Array) -> Array:
        """From `(batch, 1, 1)`, in its own type."""
        return namespace(a).reshape(a, self.batch) if self.batch else a[0, 0, 0]

    def per_target(self, a: Array) -> Array:
        """From `(batch, 1, k)`, in the results' type."""
        a = self.rounded(a)
        return self.unstacked(a[:, 0, :]) if self.targets else self.per_problem(a)

    def coefficients(self, a: Array) -> Array:
        """From `(batch, n, k)`, in the results' type."""
        return self.unstacked(self.rounded(a if self.targets else a[..., 0]))

    def unstacked(self, a: Array) -> Array:
        """From `(batch, ...)` to the caller's leading dimensions, in its own type."""
        return namespace(a).reshape(a, (*self.batch, *a.shape[1:])) if self.batch else a[0, ...]

    def rounded(self, a: Array) -> Array:
        return a if a.dtype == self.dtype else namespace(a).astype(a, self.dtype)


class Problem(NamedTuple):
    """Arrays of one library and device, still in the caller's shapes and types.

    Reshaping copies in some libraries, so `design` is best called inside `Backend.call`.
    """

    X: Array
    y: Array
    weights: Array | None
    alpha: Array
    model: Model
    layout: Layout
    base: Pair | None = None  #: what has been taken from X, `(batch, 1, features)`
    y_base: Pair | None = None
    penalty: Array | None = None  #: factors `(p,)` or a matrix `(p, p)`, which a batch shares
    bounds: Array | None = None  #: `(2, p)`, likewise

    @property
    def columns(self) -> int:
        """`p`, the width of the design."""
        return column_count(self.layout.features, self.model.degree)

    @property
    def result_bits(self) -> int:
        return 32 if self.layout.dtype == namespace(self.X).float32 else 64

    def labels(self) -> dict[str, Any]:
        """The fields of a `LinearFit` that describe its columns."""
        return {
            "feature_names": self.layout.feature_names,
            "target_names": self.layout.target_names,
            "n_features": self.layout.features,
            "degree": self.model.degree,
            "_flat": self.layout.flat,
        }

    def design(self) -> Design:
        ops, layout, base = backend_of(self.X), self.layout, self.base
        problems, rows = prod(layout.batch), layout.rows
        X = ops.stacked(self.X, (problems, rows, layout.features))
        y = ops.stacked(self.y, (problems, rows, prod(layout.targets)))
        weights, penalty = _stacked_weights(self.weights, layout), self.penalty
        if penalty is not None:
            penalty = stacked_penalty(penalty, problems, self.model.dtype)
        design = Design(X, y, weights, self.model, base, None, penalty)
        return design.in_raw_terms() if base else design

    def box(self) -> Box | None:
        if self.bounds is None:
            return None
        return Box(*stacked_bounds(self.bounds, prod(self.layout.batch), self.model.dtype))

    def about(self, local: Local) -> tuple[Design, Array, Array]:
        """The design about the origin of a fit, and the fit's coefficients and level there."""
        ops, problems = backend_of(local.coef), prod(self.layout.batch)
        origin, low, coef, level = (
            a if a is None else ops.stacked(ops.stop_gradient(a), (problems, *a.shape[-2:]))
            for a in local
        )
        level = level if self.y_base is None else level - self.y_base.high - self.y_base.low
        if self.base is not None:
            return self.design()._replace(origin=Pair(origin, low).minus(self.base)), coef, level
        moved = Pair.of(origin) if may_hold(origin != 0) else None
        return self.design()._replace(origin=moved), coef, level

    def check_in_memory(self, what: str) -> None:
        if backend_of(self.X).is_lazy:
            raise TypeError(
                f"{what} needs all rows in memory, but was given a Dask array. Call its compute(), "
                "or use ols, ridge or ridge_cv, which read it chunk by chunk."
            )

    def stacked_alpha(self) -> Array:
        """alpha in the working type: `(batch, 1, 1)`, or `(batch, 1, k)` if it is per target."""
        xp, batch = namespace(self.alpha), self.layout.batch
        if not batch and self.alpha.ndim == 0 and self.alpha.dtype == self.model.dtype:
            return self.alpha[None, None, None]
        shape = batch if self.alpha.ndim <= len(batch) else batch + self.layout.targets
        alpha = xp.broadcast_to(xp.astype(self.alpha, self.model.dtype), shape)
        return xp.reshape(alpha, (prod(batch), 1, prod(shape[len(batch) :])))


def check_problem(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    alpha: Any = NO_PENALTY,
    penalty: Any = None,
    bounds: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
    arguments: tuple[str, str] = ("X", "y"),
    allow_empty: bool = False,
    counted: bool = False,
) -> Problem:
    """Check all that can be checked without reading the rows. `diagnose` does the rest.

    If `counted`, rows that a lazy array cannot count without reading them are read.
    """
    degree, kind = whole_number("degree", degree, 1), None
    if weights is penalty is bounds is None and _are_plain(X, y, alpha, intercept, standardize):
        options = alpha is NO_PENALTY, intercept, standardize, arguments, allow_empty
        kind = (X.shape, X.dtype, y.shape, y.dtype, degree, options)
        if known := _remembered.get(kind):
            alpha = alpha if alpha is NO_PENALTY else _checked_alpha(alpha, None)
            return Problem(X, y, None, alpha, *known)
    x_name, y_name = arguments
    frames.check_aligned(**{x_name: X, y_name: y}, weights=weights)
    names = frames.column_names(X), frames.column_names(y)
    if penalised := alpha is not NO_PENALTY:
        alpha = _checked_alpha(alpha, names[1])
    x_given, y_given = Numbers.of(X, x_name), Numbers.of(y, y_name)
    data = {x_name: x_given.values, y_name: y_given.values}
    X, y, weights, alpha = as_arrays(**data, weights=weights, alpha=alpha)
    if penalty is not None or bounds is not None:
        terms = X.shape[-1] if X.ndim > 1 else 1, names[0], degree
        penalty = None if penalty is None else checked_penalty(penalty, *terms)
        bounds = None if bounds is None else checked_bounds(bounds, *terms)
        given = {x_name: X, y_name: y, "weights": weights, "alpha": alpha}
        X, y, weights, alpha, penalty, bounds = as_arrays(**given, penalty=penalty, bounds=bounds)
    ops = common_backend(X, y, weights)
    X, y, weights = ops.paired((X, y, weights), counted=counted)

    sizes, columns = _checked_sizes(X.shape, y.shape, alpha.shape, degree, arguments)
    layout = Layout(*sizes, float_type(X, y), *names, arguments, X.ndim == 1)
    if layout.rows == 0 and not allow_empty:
        raise ValueError(f"{x_name} has no rows: its shape is {tuple(X.shape)}.")
    if weights is not None:
        check_weights(weights, (*layout.batch, layout.rows), values=False)
    if layout.rows <= columns:  # the wide solvers need all rows at once, which are under p × p
        X, y, weights = ops.computed((X, y, weights))
        if not allow_empty:  # a chunk is only summed
            check_unexpanded(X, degree, "where that gives as many terms as rows")

    model = Model(
        intercept=flag("intercept", intercept),
        degree=degree,
        standardize=flag("standardize", standardize),
        dtype=ops.widest_float(X),
        penalised=penalised,
        rounding=x_given.rounding_in(X),
        result_eps=float_limits(ops.xp, layout.dtype)[0],
    )
    base = y_base = None
    if model.intercept or degree > 1:  # an expansion adds the base again as it forms its terms
        X, base = _near_zero(x_given, X, weights, layout, model)
    if model.intercept:
        y, y_base = _near_zero(y_given, y, weights, layout, model)
    if kind:
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        _remembered[kind] = model, layout
    return Problem(X, y, weights, alpha, model, layout, base, y_base, penalty, bounds)


def _are_plain(X: Any, y: Any, alpha: Any, intercept: Any, standardize: Any) -> bool:
    return (
        type(X) is type(y) is type(NO_PENALTY)
        and X.dtype.char in "fd"
        and y.dtype.char in "fd"
        and (alpha is NO_PENALTY or type(alpha) in (float, int, host.xp.float64))
        and type(intercept) is type(standardize) is bool
    )


def _checked_alpha(alpha: Any, target_names: frames.Names | None) -> Array:
    if isinstance(alpha, float) and 0 <= alpha < inf:
        return host.xp.asarray(alpha)
    (alpha,) = as_arrays(alpha=frames.by_target(alpha, target_names, "alpha"))
    alpha = backend_of(alpha).computed(alpha)
    check_not_negative("alpha", alpha)
    return alpha


def _near_zero(
    given: Numbers, converted: Array, weights: Array | None, layout: Layout, model: Model
) -> tuple[Array, Pair | None]:
    """`converted`; or, if that has lost digits which a shift saves, the shifted numbers."""
    rows_axis, weighted = len(layout.batch), weights is not None
    if not given.need_shift(converted, rows_axis, weighted):
        return converted, None
    ops = backend_of(converted)
    if backend_of(given.values).is_lazy:
        given = given._replace(values=converted)  # it may have been counted or read
    pieces = tuple(map(partial(_cut_like, converted), given.pieces(converted)))
    return ops.call(_shifted, pieces, weights, layout, model)


def _cut_like(rows: Array, piece: Array) -> Array:
    return backend_of(rows).paired((rows, piece))[1]


def _shifted(
    pieces: tuple[Array, ...], weights: Array | None, layout: Layout, model: Model
) -> tuple[Array, Pair]:
    weights = map_arrays(backend_of(pieces[0]).stop_gradient, _stacked_weights(weights, layout))
    return shifted(pieces, weights, layout.batch, model)


def _stacked_weights(weights: Array | None, layout: Layout) -> Array | None:
    if weights is None:
        return None
    ops, batch, rows = backend_of(weights), layout.batch, layout.rows
    weights = ops.xp.broadcast_to(weights, (*batch, rows)) if batch else weights
    return ops.stacked(weights, (prod(batch), rows, 1))


@lru_cache
def _checked_sizes(
    x_shape: Shape, y_shape: Shape, alpha_shape: Shape, degree: int, arguments: tuple[str, str]
) -> tuple[tuple[Shape, int, int, Shape], int]:
    """The first four fields of a `Layout`, and the width of the design."""
    (x_name, y_name), x_shape, y_shape = arguments, known_shape(x_shape), known_shape(y_shape)
    if not x_shape:
        raise ValueError(f"{x_name} is a single number, but needs the shape (rows, columns).")
    for name, shape in (x_name, x_shape), (y_name, y_shape):
        if not all(isinstance(size, Real) for size in shape):
            raise TypeError(
                f"{name} has the symbolic shape {shape}, but a fit needs its sizes. "
                "For any number of problems, export the vmap of one."
            )
    *batch, rows, features = x_shape if len(x_shape) > 1 else (*x_shape, 1)
    leading = (*batch, rows)
    if y_shape[: len(leading)] != leading or len(y_shape) > len(leading) + 1:
        raise ValueError(
            f"{x_name} has shape {x_shape} and {y_name} has shape {y_shape}, but their rows must "
            f"match: {y_name} needs the shape {leading}, with one more axis for several targets."
        )
    targets = y_shape[len(leading) :]
    sizes = {"columns": features, "problems in its batch": prod(batch)}
    for what, size in sizes.items():
        if size == 0:
            raise ValueError(f"{x_name} has no {what}: its shape is {x_shape}.")
    if targets == (0,):
        raise ValueError(f"{y_name} has no targets: its shape is {y_shape}.")
    check_alpha_shape(tuple(alpha_shape), tuple(batch), targets)
    columns = checked_columns(features, degree)
    check_expansion_solvable(degree, columns, prod(batch), rows)
    return (tuple(batch), rows, features, targets), columns


def scalar_if_empty(a: Array) -> Array:
    """NumPy's scalars print, round and format as numbers, which its 0-d arrays do not."""
    return a[()] if a.ndim == 0 else a
