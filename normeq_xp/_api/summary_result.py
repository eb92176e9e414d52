"""`Summary`: a regression table, and what follows from it by SciPy's distributions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from scipy import special

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.plane import Local
from .._design.polynomial import expand
from .._inputs.arrays import as_arrays
from .._inputs.frames import Names, check_aligned
from .._inputs.options import broadcasts, check_choice, check_not_negative
from .._inputs.problem import scalar_if_empty
from .._stats.covariance import Covariance
from .prediction import from_origin, new_rows, without_row_axis
from .results import STATIC, Fit, Result, is_known
from .summary_cells import notes, reports
from .summary_report import as_html, as_text

#: The fields with an entry for each parameter, or for each but the intercept.
BY_TERM = ("params", "stderr", "tvalues", "pvalues", "importance", "vif")


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Result):
    """A least squares fit with its uncertainty and diagnostics. It prints as a table.

    `q` counts the parameters: the `p` terms, and the intercept if there is one. `[k]` is an axis
    for targets if y had one, and a batch puts its dimensions before every shape. A statistic that
    the data do not define is NaN. Tests and diagnostics use the weighted residuals.

    Attributes:
        fit: the `Fit` that `ols` gives.
        params: `(q[, k])`, the intercept first.
        stderr: `(q[, k])`, by `cov`. NaN for a parameter that is not identified.
        importance: `(p[, k])`, standardised coefficients: `coef * sd(x) / sd(y)`.
        vif: `(p,)`, variance inflation factors. Infinite for a term that is not identified.
        correlation: `(p, p)`, of the terms, weighted.
        n_obs: the number of rows with a weight above 0.
        df_model, df_resid: degrees of freedom, from the rank.
        residual_sd: `([k])`, the estimated deviation of a row of weight 1.
        is_exact: `([k])`, whether the residuals are only rounding. Every test is then NaN.
        r2, adj_r2: `([k])`, about the mean if the model spans a constant, and otherwise about 0.
        f: `([k])`, against that constant or 0. With a robust `cov` it is Wald's statistic.
        log_likelihood, aic, bic: `([k])`, for normal errors. σ is not counted as a parameter.
        fitted, residuals: `(m[, k])`, unweighted.
        leverage: `(m,)`, the diagonal of the hat matrix.
        standardized_residuals: `(m[, k])`, each residual over its own standard error.
        studentized_residuals: `(m[, k])`, the same with σ estimated from the other rows.
        cooks_distance: `(m[, k])`.
        breusch_pagan: `([k])`, Koenker's statistic for unequal variance, with `df_breusch_pagan`.
        jarque_bera: `([k])`, the statistic for normality, from `skewness` and `kurtosis`.
        durbin_watson: `([k])`, near 2 if neighbouring residuals are uncorrelated.
        row_names: the pandas index of the rows, as text. None if that only counts them from 0.

    >>> import normeq_xp as nq
    >>> boston = nq.load_boston()
    >>> table = nq.summary(boston.X, boston.y, cov="HC3")
    >>> round(float(table.stderr[6]), 3), round(float(table.vif.max()), 2)
    (0.89, 9.01)
    """

    fit: Fit = field(repr=False)
    cov: str = field(metadata=STATIC)
    target_names: Names | None = field(repr=False, metadata=STATIC)
    has_intercept: bool = field(repr=False, metadata=STATIC)
    has_weights: bool = field(repr=False, metadata=STATIC)
    params: Array
    stderr: Array
    importance: Array = field(repr=False)
    vif: Array = field(repr=False)
    correlation: Array = field(repr=False)
    n_obs: Array
    df_model: Array = field(repr=False)
    df_resid: Array = field(repr=False)
    residual_sd: Array
    is_exact: Array = field(repr=False)
    r2: Array
    adj_r2: Array = field(repr=False)
    f: Array = field(repr=False)
    log_likelihood: Array = field(repr=False)
    aic: Array = field(repr=False)
    bic: Array = field(repr=False)
    fitted: Array = field(repr=False)
    residuals: Array = field(repr=False)
    leverage: Array = field(repr=False)
    standardized_residuals: Array = field(repr=False)
    studentized_residuals: Array = field(repr=False)
    cooks_distance: Array = field(repr=False)
    breusch_pagan: Array = field(repr=False)
    df_breusch_pagan: Array = field(repr=False)
    jarque_bera: Array = field(repr=False)
    skewness: Array = field(repr=False)
    kurtosis: Array = field(repr=False)
    durbin_watson: Array = field(repr=False)
    _covariance: Covariance = field(repr=False)
    row_names: Names | None = field(default=None, repr=False, metadata=STATIC)

    @property
    def terms(self) -> Names:
        """A name for each of `params`. `by_term` pairs the names with any field."""
        return ("intercept",) * self.has_intercept + self.fit.terms

    def by_term(self, name: str) -> dict[str, Array]:
        """A field such as `"stderr"` or `"vif"`, under each of `terms`.

        The intercept has no `vif` or `importance`, and gets NaN for those.

        >>> import normeq_xp as nq
        >>> float(nq.summary([0, 1, 2, 3], [1, 3, 4, 8]).by_term("vif")["x0"].round(3))
        1.0
        """
        check_choice("name", name, BY_TERM)
        xp, terms = namespace(self.params), self.terms
        if len(set(terms)) < len(terms):
            raise ValueError("Two terms have the same name. Rename the column.")
        values = xp.moveaxis(getattr(self, name), self.n_obs.ndim, 0)
        entries = [values[i, ...] for i in range(values.shape[0])]
        blank = [xp.full_like(entries[0], xp.nan)] * (len(terms) - len(entries))
        return dict(zip(terms, blank + entries, strict=True))

    @property
    def r2_is_centred(self) -> Array:
        """Whether the model spans a constant, so that `r2`, `adj_r2` and `f` are about the mean."""
        return self.df_model + self.df_resid < self.n_obs

    @property
    def cond(self) -> Array:
        """The condition number of the weighted, centred columns at unit norm."""
        if self.fit.degree > 1:  # the basis is of the products about the centre
            return self.fit.cond
        cond = self._covariance.basis.cond
        return scalar_if_empty(namespace(cond).astype(cond, self.params.dtype)[..., 0, 0])

    @property
    def tvalues(self) -> Array:
        """`params / stderr`."""
        ops = backend_of(self.params)
        with ops.scope(self.params):
            return ops.xp.where(self._by_row(self.is_exact), ops.xp.nan, self.params / self.stderr)

    @property
    def pvalues(self) -> Array:
        """Two-sided, from Student's t with `df_resid` degrees of freedom for every `cov`."""
        return self._evaluate(
            lambda df, t: 2 * special.stdtr(df, -abs(t)), self.df_resid, self.tvalues
        )

    @property
    def f_pvalue(self) -> Array:
        """The chance of so large an `f` if no term has an effect."""
        return self._evaluate(special.fdtrc, self.df_model, self.df_resid, self.f)

    @property
    def breusch_pagan_pvalue(self) -> Array:
        """Small if the variance of the errors changes with the terms."""
        return self._evaluate(special.chdtrc, self.df_breusch_pagan, self.breusch_pagan)

    @property
    def jarque_bera_pvalue(self) -> Array:
        """Small if the errors are not normal."""
        return self._evaluate(lambda value: special.chdtrc(2, value), self.jarque_bera)

    @property
    def cov_params(self) -> Array:
        """The covariance matrix of `params`, `(q, q[, k])`."""
        ops, first = backend_of(self.params), 0 if self.has_intercept else 1
        matrix = ops.call(Covariance.matrix, self._covariance)[..., first:, first:, :]
        return ops.xp.astype(matrix if self._has_targets else matrix[..., 0], self.params.dtype)

    @property
    def dependent(self) -> tuple[Names, ...]:
        """The groups of terms that depend on each other. A term alone is zero in every row.

        >>> import normeq_xp as nq
        >>> nq.summary([[0, 1, 3], [1, 0, 1], [0, 1, 4], [1, 0, 2]], [1, 2, 4, 3]).dependent
        (('intercept', 'x0', 'x1'),)
        """
        from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

        if self.n_obs.ndim:
            raise ValueError("This is the summary of a batch. Summarise one problem for its names.")
        ops, basis = backend_of(self.params), self._covariance.basis
        with ops.scope(self.params):
            unseen = ops.to_host(basis.unseen(basis.parameters()[0]))
        with_intercept, links = unseen[0], unseen[1:]
        (loose,) = links.any(axis=1).nonzero()
        _, labels = connected_components(links[loose] @ links[loose].T, directed=False)
        groups = (loose[labels == label] for label in dict.fromkeys(labels))
        terms = self.fit.terms
        return tuple(
            ("intercept",) * bool((with_intercept & links[group]).any())
            + tuple(terms[i] for i in group)
            for group in groups
        )

    def conf_int(self, *, level: float = 0.95) -> Array:
        """The lower and upper confidence limits of `params`, `(q[, k], 2)`."""
        return self._interval(self.params, self.stderr, level)

    def confidence_interval(self, X: Any, *, level: float = 0.95) -> Array:
        """Limits for the mean response at new rows `(n, features)`, as `(n[, k], 2)`.

        `X` is read as `Fit.predict` reads it, so one row gives no axis `n`. A row gets NaN if it
        breaks a dependence that the fitted columns have, since the data then say nothing of it.

        >>> import normeq_xp as nq
        >>> nq.summary([0, 1, 2, 3, 4], [1, 3, 4, 8, 9]).confidence_interval([2]).round(2)
        array([[3.87, 6.13]])
        """
        return self._like_predict(X, self._interval(*self._predict(X), level))

    def prediction_interval(self, X: Any, *, level: float = 0.95, weights: Any = None) -> Array:
        """Limits for a new observation at each row, with the shapes of `confidence_interval`.

        The errors are taken to have the variance `σ² / weights`, whatever `cov` is. So a weighted
        fit needs the `weights` of the new rows: one number, or `(n,)`.

        >>> import normeq_xp as nq
        >>> nq.summary([0, 1, 2, 3, 4], [1, 3, 4, 8, 9]).prediction_interval([2]).round(2)
        array([[2.23, 7.77]])
        """
        if weights is None and self.has_weights:
            raise ValueError("The fit has weights, so pass the weights of the new rows too.")
        check_aligned(X=X, weights=weights)
        predicted, stderr = self._predict(X)
        weights, sd, _ = as_arrays(
            weights=1.0 if weights is None else weights, fit=self.residual_sd, X=stderr
        )
        ops, rows = backend_of(stderr), tuple(stderr.shape[: stderr.ndim - self._has_targets])
        if self.fit._is_one_row(X) and weights.ndim < len(rows):
            weights = weights[..., None]
        if not broadcasts(weights.shape, rows):
            raise ValueError(
                f"weights has shape {tuple(weights.shape)}, but X has the rows {rows}."
            )
        check_not_negative("weights", weights)
        with ops.scope(stderr):
            roots = ops.xp.sqrt(ops.xp.astype(weights, stderr.dtype))
            noise = self._by_row(sd) / (roots[..., None] if self._has_targets else roots)
            limits = self._interval(predicted, ops.xp.hypot(stderr, noise), level)
        return self._like_predict(X, limits)

    def __repr__(self) -> str:
        return as_text(reports(self), notes(self)) if self._has_table else super().__repr__()

    def _repr_html_(self) -> str | None:
        return as_html(reports(self), notes(self)) if self._has_table else None

    @property
    def _has_table(self) -> bool:
        return is_known(self.n_obs) and self.n_obs.ndim == 0

    @property
    def _has_targets(self) -> bool:
        return bool(self.r2.ndim > self.n_obs.ndim)

    def _by_row(self, per_target: Array) -> Array:
        """With an axis for rows, so that it broadcasts against `params` or a prediction."""
        return per_target[..., None, :] if self._has_targets else per_target[..., None]

    def _predict(self, X: Any) -> tuple[Array, Array]:
        """The prediction at each row, and its standard error."""
        fit = self.fit
        pieces, local = new_rows(X, fit._local, fit.feature_names, fit.n_features)
        predicted, X = fit._predict_rows(X), pieces[0]
        covariance = map_arrays(lambda a: as_arrays(fit=a, X=X)[0], self._covariance)
        stderr = backend_of(X).call(_stderr_at, pieces, local, covariance, fit.degree)
        stderr = stderr if self._has_targets else stderr[..., 0]
        return predicted, namespace(X).astype(stderr, predicted.dtype)

    def _like_predict(self, X: Any, limits: Array) -> Array:
        one_row = self.fit._is_one_row(X)
        return without_row_axis(limits, 1 + self._has_targets) if one_row else limits

    def _interval(self, centre: Array, stderr: Array, level: float) -> Array:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        tail = namespace(self.r2).full_like(self.r2, (1 - level) / 2)
        quantile = -self._evaluate(special.stdtrit, self.df_resid, tail)
        quantile, _ = as_arrays(fit=quantile, X=centre)
        margin = stderr * self._by_row(quantile)
        return namespace(centre).stack([centre - margin, centre + margin], axis=-1)

    def _evaluate(self, distribution: Callable[..., Array], *arguments: Array) -> Array:
        """SciPy's `distribution` of some degrees of freedom and then a statistic."""
        *freedoms, at = arguments
        spread = (..., *[None] * (at.ndim - self.n_obs.ndim))
        values = backend_of(at).on_host(distribution, *(df[spread] for df in freedoms), at)
        return values[()] if values.ndim == 0 else values


def _stderr_at(
    pieces: tuple[Array, ...], local: Local, covariance: Covariance, degree: int
) -> Array:
    terms = expand(from_origin(pieces, local.origin, local.origin_low), degree)
    return covariance.stderr(covariance.basis.points(terms))
