"""`Moments`: all that a linear fit needs of any number of rows, in a size that does not grow."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._design import held
from .._design.stream import Stream
from .._direct import one_pass
from .._errors import AccuracyWarning, warn
from .._inputs.arrays import as_arrays, float_type, known_to_fail
from .._inputs.columns import Columns
from .._inputs.diagnose import raise_for_bad_values
from .._inputs.frames import by_target
from .._inputs.options import check_not_negative, checked_columns, whole_number
from .._inputs.penalty import in_order
from .._inputs.problem import NO_PENALTY, Problem, check_problem
from .outcome import fit_fields, report_batch
from .prediction import beside
from .results import STATIC, Fit, LinearFit, Result, as_float, brief


@dataclass(frozen=True, eq=False, repr=False)
class Moments(Result):
    """A summary of rows, made in one pass, that merges by `+` or `sum` and can be fitted.

    It holds the means and the triangular factor of the centred `[X, y]`, `n = p + k` columns in
    all, in the widest float that the device has. Its fits are backward stable, like
    `method="qr"`, with an error that grows at most linearly with `merges`. It has no derivatives.
    Named targets are matched by name, and so are named columns at degree 1.

    >>> import normeq_xp as nq
    >>> chunks = [([0, 1], [1, 3]), ([2], [5]), ([3, 4], [7, 9])]
    >>> moments = sum(nq.Moments.of(X, y) for X, y in chunks)
    >>> moments
    Moments(weight=5, merges=2)
    >>> moments.ols().coef.round(12)
    array([2.])
    """

    _stream: Stream  #: with the caller's batch axes, so that `vmap` and `scan` can add their own
    _columns: Columns = field(metadata=STATIC)

    __array_ufunc__ = None  # so that an array times a summary is left to the summary

    @property
    def weight(self) -> Array:
        """`(...)`, the sum of the weights, or the number of rows."""
        return 1 * self._stream.sums.mean.weight[..., 0, 0]  # not a view of a shared constant

    @property
    def merges(self) -> Array:
        """`(...)`, the most merges that any row has been through. Those of faded rows fade too."""
        return self._stream.merges[..., 0, 0]

    @property
    def factor(self) -> Array:
        """`(..., n, n)`, upper triangular; `factor.mT @ factor` is the centred scatter."""
        ops, degree = backend_of(self.weight), self._columns.degree
        return (
            self._stream.sums.factor
            if degree == 1
            else ops.call(held.raw_factor, self._stream, degree)
        )

    def __repr__(self) -> str:
        return f"Moments(weight={brief(self.weight)}, merges={brief(self.merges)})"

    @staticmethod
    def of(X: Any, y: Any, *, weights: Any = None, degree: int = 1) -> "Moments":
        """Summarise `(..., m, p)` and `(..., m)` or `(..., m, k)`, as given to `ols`.

        A chunk may have one row or none, weights that are all zero, or dependent columns.

        >>> import normeq_xp as nq
        >>> nq.Moments.of([[0, 1], [2, 3]], [1, 2], weights=[1, 2])
        Moments(weight=3, merges=0)
        """
        problem = check_problem(X, y, weights=weights, degree=degree, allow_empty=True)
        layout = problem.layout
        columns = Columns(
            layout.features,
            problem.model.degree,
            layout.targets,
            layout.feature_names,
            narrow=layout.dtype != problem.model.dtype,
            target_names=layout.target_names,
            flat=layout.flat,
        )
        columns.check_size(layout.batch)
        if layout.rows == 0:
            return _empty(columns, layout.batch, problem.alpha)
        stream, finite = backend_of(problem.X).call(_summarise, problem)
        if not layout.batch and known_to_fail(finite):
            raise_for_bad_values(problem)
            raise ValueError("The sums of X, its powers or y overflow. Rescale the data.")
        return Moments(stream, columns)

    @staticmethod
    def empty(
        features: int, targets: int | None = None, *, degree: int = 1, like: Any = None
    ) -> "Moments":
        """The summary of no rows: the start of a loop, or the first carry of `jax.lax.scan`.

        Args:
            features: the number of columns of X.
            targets: the number of columns of y, or None if y is 1-D.
            like: an array of the chunks' library, device and float type. Without it, fits have
                the widest float.

        >>> import normeq_xp as nq
        >>> nq.Moments.empty(1) + nq.Moments.of([0, 1], [1, 3])
        Moments(weight=2, merges=0)
        """
        features, degree = whole_number("features", features, 1), whole_number("degree", degree, 1)
        shape = () if targets is None else (whole_number("targets", targets, 1),)
        (like,) = as_arrays(like=0.0 if like is None else like)
        like = backend_of(like).asarray(0.0, like, like.dtype)  # in memory, if `like` is lazy
        checked_columns(features, degree)
        narrow = float_type(like) != backend_of(like).widest_float(like)
        columns = Columns(features, degree, shape, None, narrow, flat=features == 1)
        columns.check_size(())
        return _empty(columns, (), like)

    def __add__(self, other: "Moments | int") -> "Moments":
        if isinstance(other, int) and other == 0:  # where `sum` starts
            return self
        if not isinstance(other, Moments):
            return NotImplemented
        places = self._columns.places_in(other._columns, "the other")
        if self.weight.shape != other.weight.shape:
            raise ValueError(
                f"Batches of shape {tuple(self.weight.shape)} and {tuple(other.weight.shape)} "
                "cannot be merged."
            )
        columns = self._columns.merged(other._columns)
        left = self._beside(other._stream.merges)
        right = held.reordered(other._beside(self._stream.merges), places)
        return Moments(
            backend_of(left.merges).call(held.merged, left, right, columns.degree), columns
        )

    __radd__ = __add__

    def __mul__(self, share: Any) -> "Moments":
        """Multiply the weight of every row by `share`: a number, or one for each problem.

        >>> import normeq_xp as nq
        >>> 0.5 * nq.Moments.of([0, 1], [1, 3]) + nq.Moments.of([2], [5])
        Moments(weight=2, merges=1)
        """
        if not (isinstance(share, Real) or hasattr(share, "shape")):
            return NotImplemented
        (share,) = as_arrays(share=share)
        check_not_negative("The factor of a summary", share)
        if share.ndim and share.shape != self.weight.shape:
            raise ValueError(
                f"The factor has shape {tuple(share.shape)}, but must be a number, or have the "
                f"summary's batch shape, {tuple(self.weight.shape)}."
            )
        share, _ = as_arrays(share=share, moments=self._stream.merges)
        return Moments(
            backend_of(share).call(held.scaled, self._beside(share), share), self._columns
        )

    __rmul__ = __mul__

    def sum(self, axis: int = 0) -> "Moments":
        """Merge, in pairs, the summaries along an axis of a batch, such as `vmap` makes.

        >>> import normeq_xp as nq
        >>> nq.Moments.of([[[0], [1]], [[2], [3]]], [[1, 3], [5, 7]]).sum()
        Moments(weight=4, merges=1)
        """
        batch = tuple(self.weight.shape)
        if whole_number("axis", axis, -len(batch)) >= len(batch) or batch[axis] == 0:
            raise ValueError(f"A batch of shape {batch} has no summaries along axis {axis}.")
        ops, degree = backend_of(self._stream.merges), self._columns.degree
        return Moments(
            ops.call(held.summed, self._stream, axis % len(batch), degree), self._columns
        )

    def psum(self, axis_name: Any) -> "Moments":
        """Merge across a named axis of JAX's `shard_map`, `pmap` or `vmap`. All get the result.

        `lax.psum` itself would add the arrays, and fits of what that gives have `ok` false.

        >>> import jax, normeq_xp as nq
        >>> merge = jax.vmap(lambda x: nq.Moments.of(x, x).psum("i").weight, axis_name="i")
        >>> merge(jax.numpy.ones((2, 3))).tolist()
        [6.0, 6.0]
        """
        from .._backends.jax_axes import gathered

        return Moments(gathered(self._stream, axis_name), self._columns).sum()

    def ols(self, *, intercept: bool = True) -> Fit:
        """The fit that `ols` makes of all the rows, without its refinement.

        >>> import normeq_xp as nq
        >>> float(nq.Moments.of([0, 1, 2], [1, 3, 5]).ols().intercept.round(12))
        1.0
        """
        return self.ridge(NO_PENALTY, intercept=intercept)

    def ridge(
        self, alpha: Any, *, penalty: Any = None, intercept: bool = True, standardize: bool = False
    ) -> Fit:
        """The fit that `ridge` makes of all the rows, without its refinement. Costs `p³`.

        It has derivatives in `alpha` and `penalty`, but none in the rows.

        >>> import normeq_xp as nq
        >>> nq.Moments.of([0, 1, 2, 3], [1, 3, 5, 7]).ridge(5.0).coef.round(12)
        array([1.])
        """
        columns, ops = self._columns, backend_of(self._stream.merges)
        if penalty is not None:
            penalty = in_order(penalty, columns.features, columns.names, columns.degree)
        # A problem with no rows has the checks of alpha, and the shapes of the results.
        dtype = ops.xp.float32 if columns.narrow else self._stream.merges.dtype
        like = ops.asarray(0.0, self._stream.merges, dtype)
        problem = check_problem(
            ops.full((*self.weight.shape, 0, columns.features), 0.0, like),
            ops.full((*self.weight.shape, 0, *columns.targets), 0.0, like),
            alpha=by_target(alpha, columns.target_names, "alpha"),
            penalty=penalty,
            intercept=intercept,
            degree=columns.degree,
            standardize=standardize,
            allow_empty=True,
        )
        fit = Fit(
            **backend_of(problem.X).call(_fit, self._beside(problem.X), problem),
            feature_names=columns.names,
            target_names=columns.target_names,
            n_features=columns.features,
            degree=columns.degree,
            _flat=columns.flat,
        )
        self._report_failure(fit)
        return fit

    def mse(self, fit: LinearFit) -> Array:
        """The mean squared error of `fit` on these rows, averaged over targets: `(...)`.

        >>> import normeq_xp as nq
        >>> fit = nq.ols([0, 1], [0, 2])
        >>> float(nq.Moments.of([2, 3], [5, 5]).mse(fit).round(12))
        1.0
        """
        return self._measure(fit)[0]

    def score(self, fit: LinearFit) -> Array:
        """R² of `fit` on these rows, averaged over targets: `(...)`.

        >>> import normeq_xp as nq
        >>> fit = nq.ols([0, 1], [0, 2])
        >>> float(nq.Moments.of([2, 4], [3, 7]).score(fit).round(12))
        0.75
        """
        return self._measure(fit)[1]

    def _measure(self, fit: LinearFit) -> tuple[Array, Array]:
        targets = tuple(fit.intercept.shape[fit.ok.ndim :])
        fitted = Columns(
            fit.n_features, fit.degree, targets, fit.feature_names, False, fit.target_names
        )
        places = self._columns.places_in(fitted, "the fit")
        self._check_has_rows()
        _, like = as_arrays(fit=fit.coef, moments=self.weight)
        stream = held.reordered(
            self._beside(like), sorted(range(len(places)), key=places.__getitem__)
        )
        degree, narrow = self._columns.degree, self._columns.narrow
        return backend_of(like).call(held.scores, stream, beside(fit._local, like), degree, narrow)

    def _beside(self, like: Array) -> Stream:
        """Our arrays, moved to the library of `like` if they are NumPy's."""
        stream, ops = self._stream, backend_of(like)
        if backend_of(stream.merges) is ops is host:
            return stream
        if backend_of(stream.merges) is host and ops.widest_float(like) == ops.xp.float32:
            stream = held.with_batch(
                held.with_batch(stream).for_float32(self._columns.degree), self.weight.shape
            )
        return map_arrays(lambda a: as_arrays(moments=a, other=like)[0], stream)

    def _check_has_rows(self) -> None:
        if self.weight.ndim == 0 and known_to_fail(self.weight != 0):
            raise ValueError("This summary has no rows, or only rows of weight 0.")

    def _report_failure(self, fit: Fit) -> None:
        if not known_to_fail(fit.ok):
            return
        self._check_has_rows()
        if fit.ok.ndim:
            report_batch(fit.ok)
        elif namespace(fit.error).isnan(fit.error):
            raise ValueError(
                "There is no answer: a chunk held NaN, inf or a negative weight, "
                "the coefficients overflow, or the arrays of summaries were added or averaged. "
                "Merge summaries by +, sum or psum."
            )
        else:
            warn(
                f"The coefficients may have a relative error of {as_float(fit.error):.1g}, from a "
                f"condition number of {as_float(fit.cond):.1g} and {int(self.merges)} merges. "
                "Add a penalty, use longer chunks, or give all the rows to ols or ridge, which "
                "refine.",
                AccuracyWarning,
            )


def _summarise(problem: Problem) -> tuple[Stream, Array]:
    design, ops = problem.design(), backend_of(problem.alpha)
    stream = ops.solve_batch(Stream.of, design).sealed()
    stream = ops.without_derivatives(stream, design, "Moments", whole=True)
    if problem.y_base:
        stream = stream.plus(problem.y_base, design.columns)
    finite = ops.xp.all(ops.xp.isfinite(stream.sums.factor + stream.sums.mean.offset))
    return held.with_batch(stream, problem.layout.batch), finite


def _fit(stream: Stream, problem: Problem) -> dict[str, Array]:
    alpha, ops = problem.stacked_alpha(), backend_of(problem.alpha)
    # A derivative in the summary has to pass through this zero, which refuses it.
    alpha = alpha + ops.without_derivatives(ops.xp.zeros_like(alpha), stream, "Moments", whole=True)
    stream = held.with_batch(map_arrays(ops.stop_gradient, stream)).opened()
    return fit_fields(
        one_pass.solve(stream, alpha, problem.model, problem.design().penalty), problem
    )


def _empty(columns: Columns, batch: tuple[int, ...], like: Array) -> Moments:
    return Moments(
        held.empty(batch, columns.features, columns.degree, columns.width, like), columns
    )
