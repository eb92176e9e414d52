"""`Summary`: a regression table, and what follows from it by SciPy's distributions."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from math import prod
from numbers import Real
from typing import Any

from scipy import special

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._inputs.arrays import as_arrays, to_host
from .._inputs.frames import Names, check_aligned
from .._inputs.labels import Labels
from .._inputs.options import broadcasts, check_choice, check_not_negative
from .._inputs.problem import Layout, scalar_if_empty
from .._inputs.restrictions import check_restrictions
from .._stats import diagnostics
from .._stats.combinations import stderr_at, wald_statistic
from .._stats.covariance import Covariance
from .._stats.diagnostics import Case, Figures, diagnose
from .._stats.inference import Evidence
from .._stored import plain, stamped
from .prediction import new_rows, without_row_axis
from .results import STATIC, Fit, Result, is_known, read_only
from .summary_cells import notes, reports
from .summary_report import as_html, as_text
from .wald import WaldTest

#: The fields with an entry for each parameter, or for each but the intercept.
BY_TERM = ("params", "stderr", "tvalues", "pvalues", "importance", "vif")


class _Diagnostic:
    """An attribute that is computed with the rest of its `group`, when one is first read."""

    def __init__(self, group: Callable[[Case], Figures]) -> None:
        self.group = group

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, table: "Summary | None", owner: type) -> Array:
        if table is None:
            return self
        if isinstance(table._diagnostics, dict):
            return read_only(table._diagnostics[self.name])
        ops, parts = backend_of(table.params), (table._covariance, table.fit.coef, table._layout)
        figures = map_arrays(read_only, ops.call(diagnose, self.group, table._diagnostics, *parts))
        if not any(map(ops.is_traced, figures.values())):  # a tracer must not outlive its trace
            vars(table).update(figures)
        return figures[self.name]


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
        n_clusters, lags: those that `cov` used. None for any other `cov`.
        effects: `(groups[, k])`, the intercept of each of the sorted `effect_labels`. Like
            `within_r2`, the R² about the groups' means, they are None without `absorb`.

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
    n_obs: Array
    df_model: Array = field(repr=False)
    df_resid: Array = field(repr=False)
    df_breusch_pagan: Array = field(repr=False)
    residual_sd: Array
    is_exact: Array = field(repr=False)
    fitted: Array = field(repr=False)
    residuals: Array = field(repr=False)
    leverage: Array = field(repr=False)
    _covariance: Covariance = field(repr=False)
    _diagnostics: Evidence | Figures = field(repr=False)  #: a pickle holds the finished figures
    row_names: Names | None = field(default=None, repr=False, metadata=STATIC)
    n_clusters: Array | None = field(default=None, repr=False)
    lags: Array | None = field(default=None, repr=False)
    effects: Array | None = field(default=None, repr=False)
    _labels: Labels | None = field(default=None, repr=False, metadata=STATIC)

    r2 = _Diagnostic(diagnostics.explained)
    adj_r2 = _Diagnostic(diagnostics.explained)
    within_r2 = _Diagnostic(diagnostics.explained)
    f = _Diagnostic(diagnostics.overall_test)
    log_likelihood = _Diagnostic(diagnostics.likelihood)
    aic = _Diagnostic(diagnostics.likelihood)
    bic = _Diagnostic(diagnostics.likelihood)
    skewness = _Diagnostic(diagnostics.residual_tests)
    kurtosis = _Diagnostic(diagnostics.residual_tests)
    jarque_bera = _Diagnostic(diagnostics.residual_tests)
    breusch_pagan = _Diagnostic(diagnostics.residual_tests)
    durbin_watson = _Diagnostic(diagnostics.residual_tests)
    standardized_residuals = _Diagnostic(diagnostics.influence)
    studentized_residuals = _Diagnostic(diagnostics.influence)
    cooks_distance = _Diagnostic(diagnostics.influence)
    importance = _Diagnostic(diagnostics.of_terms)
    vif = _Diagnostic(diagnostics.of_terms)
    correlation = _Diagnostic(diagnostics.of_terms)
    _cond = _Diagnostic(diagnostics.conditioning)

    def __post_init__(self) -> None:
        # No caller can reach the many arrays of the private parts.
        vars(self).update({name: read_only(value) for name, value in vars(self).items()})

    def __getstate__(self) -> dict[str, Any]:
        state = {f.name: getattr(self, f.name) for f in fields(self)}
        return stamped(plain(state | {"_diagnostics": self._all_diagnostics()}))

    def _all_diagnostics(self) -> Figures:
        names = (name for name, value in vars(Summary).items() if isinstance(value, _Diagnostic))
        return {name: getattr(self, name) for name in names}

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
    def effect_labels(self) -> Array | None:
        """The distinct labels of `absorb`, sorted, as a NumPy array."""
        return None if self._labels is None else read_only(self._labels.values)

    @property
    def r2_is_centred(self) -> Array:
        """Whether the model spans a constant, so that `r2`, `adj_r2` and `f` are about the mean."""
        return self.df_model + self.df_resid < self.n_obs

    @property
    def cond(self) -> Array:
        """The condition number of the weighted, centred columns at unit norm."""
        # With a degree, the basis is of the products about the centre.
        return self.fit.cond if self.fit.degree > 1 else scalar_if_empty(self._cond)

    @property
    def rss(self) -> Array:
        """The weighted sum of the squared residuals, `([k])`."""
        ops, sd = backend_of(self.params), self.residual_sd
        with ops.scope(sd):
            freedom = ops.xp.astype(self._like(self.df_resid, sd), sd.dtype)
            is_saturated = self.is_exact & (freedom == 0)
            return scalar_if_empty(ops.xp.where(is_saturated, 0.0, sd * sd * freedom))

    @property
    def df_inference(self) -> Array:
        """The degrees of freedom of t and F: `df_resid`, or one less than the clusters."""
        return self.df_resid if self.n_clusters is None else self.n_clusters - 1

    @property
    def tvalues(self) -> Array:
        """`params / stderr`."""
        ops = backend_of(self.params)
        with ops.scope(self.params):
            return ops.xp.where(self._by_row(self.is_exact), ops.xp.nan, self.params / self.stderr)

    @property
    def pvalues(self) -> Array:
        """Two-sided, from Student's t with `df_inference` degrees of freedom for every `cov`."""
        return self._evaluate(
            lambda df, t: 2 * special.stdtr(df, -abs(t)), self.df_inference, self.tvalues
        )

    @property
    def f_pvalue(self) -> Array:
        """The chance of so large an `f` if no term has an effect."""
        return self._evaluate(special.fdtrc, self.df_model, self.df_inference, self.f)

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

        self._check_single("its names")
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

    def to_dict(self, *, level: float = 0.95) -> dict[str, Any]:
        """The coefficient table, as columns on the host for `pandas.DataFrame` or Polars'.

        Several targets follow one another, and are told apart by a column `"target"`.

        >>> list(nq.summary([0, 1, 2, 3], [1, 3, 4, 8]).to_dict())
        ['term', 'coef', 'stderr', 't', 'pvalue', 'lower', 'upper', 'importance', 'vif']
        """
        self._check_single("its table")
        np, terms, k = host.xp, self.terms, prod(self.residual_sd.shape)
        limits = self.conf_int(level=level)
        figures = {"coef": self.params, "stderr": self.stderr, "t": self.tvalues}
        figures |= {"pvalue": self.pvalues, "lower": limits[..., 0], "upper": limits[..., 1]}
        figures |= {"importance": self.importance, "vif": self.vif}
        targets = [target for target in self.target_names or range(k) for _ in terms]
        table: dict[str, Any] = {"target": targets} if self._has_targets else {}
        table["term"] = list(terms) * k
        for name, values in map_arrays(to_host, figures).items():
            column = np.full((k, len(terms)), np.nan, values.dtype)  # the intercept has no `vif`
            column[:, len(terms) - len(values) :] = values.T
            table[name] = column.ravel()
        return table

    def wald(self, restrictions: Any, value: Any = 0) -> WaldTest:
        """Test `restrictions @ params == value`, with the covariance that `cov` chose.

        Args:
            restrictions: the name of one of `terms`, or a list of them; or a matrix `(r, q)`, with
                a column for each of `params`.
            value: a number, or one for each restriction.

        >>> boston = nq.load_boston()
        >>> round(float(nq.summary(boston.X, boston.y).wald(["x2", "x6"]).pvalue), 3)
        0.944
        """
        ops, like, layout = backend_of(self.params), self._covariance.scale, self._layout
        matrix, value = check_restrictions(restrictions, value, self.terms)
        matrix = host.xp.pad(matrix, ((0, 0), (int(not self.has_intercept), 0)))
        with ops.scope(like):
            given = (ops.asarray(a, like, like.dtype) for a in (matrix, value))
            f = ops.call(wald_statistic, *given, self.fit._local, self._covariance, layout)
            df_num = ops.xp.full_like(self.df_resid, len(value))
            is_moot = self.is_exact
            if self.n_clusters is not None:  # their scores sum to zero, so they span one less
                is_moot = is_moot | self._like(df_num >= self.n_clusters, f)
            f = scalar_if_empty(ops.xp.where(is_moot, ops.xp.nan, f))
        pvalue = self._evaluate(special.fdtrc, df_num, self.df_inference, f)
        return WaldTest(f, pvalue, scalar_if_empty(df_num), self.df_inference)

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
        return bool(self.residual_sd.ndim > self.n_obs.ndim)

    @property
    def _layout(self) -> Layout:
        batch, sd = tuple(self.n_obs.shape), self.residual_sd
        rows, targets = self.leverage.shape[-1], tuple(sd.shape[len(batch) :])
        return Layout(batch, rows, self.fit.n_features, targets, sd.dtype)

    def _check_single(self, what: str) -> None:
        if self.n_obs.ndim:
            raise ValueError(f"This is the summary of a batch. Summarise one problem for {what}.")

    def _like(self, per_problem: Array, other: Array) -> Array:
        return per_problem[(..., *[None] * (other.ndim - self.n_obs.ndim))]

    def _by_row(self, per_target: Array) -> Array:
        """With an axis for rows, so that it broadcasts against `params` or a prediction."""
        return per_target[..., None, :] if self._has_targets else per_target[..., None]

    def _predict(self, X: Any) -> tuple[Array, Array]:
        """The prediction at each row, and its standard error."""
        if self.effects is not None:
            raise ValueError("A summary with absorb has no intervals for new rows. Use dummies.")
        fit = self.fit
        pieces, local = new_rows(X, fit._local, fit.feature_names, fit.n_features)
        predicted, X = fit._predict_rows(X), pieces[0]
        covariance = map_arrays(lambda a: as_arrays(fit=a, X=X)[0], self._covariance)
        stderr = backend_of(X).call(stderr_at, pieces, local, covariance, fit.degree)
        stderr = stderr if self._has_targets else stderr[..., 0]
        return predicted, namespace(X).astype(stderr, predicted.dtype)

    def _like_predict(self, X: Any, limits: Array) -> Array:
        one_row = self.fit._is_one_row(X)
        return without_row_axis(limits, 1 + self._has_targets) if one_row else limits

    def _interval(self, centre: Array, stderr: Array, level: float) -> Array:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        tail = namespace(self.params).full_like(self.residual_sd, (1 - level) / 2)
        quantile = -self._evaluate(special.stdtrit, self.df_inference, tail)
        quantile, _ = as_arrays(fit=quantile, X=centre)
        margin = stderr * self._by_row(quantile)
        return namespace(centre).stack([centre - margin, centre + margin], axis=-1)

    def _evaluate(self, distribution: Callable[..., Array], *arguments: Array) -> Array:
        """SciPy's `distribution` of some degrees of freedom and then a statistic."""
        *freedoms, at = arguments
        freedoms = [self._like(df, at) for df in freedoms]
        return scalar_if_empty(backend_of(at).on_host(distribution, *freedoms, at))
