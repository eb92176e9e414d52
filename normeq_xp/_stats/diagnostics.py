"""The figures of a summary that are computed only when one of their group is read.

None needs X. Each function returns its group by name, in the caller's shapes.
"""

from collections.abc import Callable
from math import log, pi, prod
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._inputs.problem import Layout
from .._numerics.dense import (
    anywhere,
    capped,
    floored,
    largest,
    norm,
    or_one,
    pick_rows,
    singular_values,
    total,
    with_one_batch_axis,
)
from .covariance import Covariance
from .inference import Evidence

Figures = dict[str, Array]


class Case(NamedTuple):
    """What each group is computed from, in the solvers' shapes."""

    evidence: Evidence
    covariance: Covariance
    coef: Array
    layout: Layout

    @property
    def squares(self) -> Array:
        return backend_of(self.coef).column_squares(self.evidence.rows.errors)

    @property
    def spreads(self) -> tuple[Array, Array]:
        """The centred norms of the raw terms, in the caller's units; and of y, in the fit's."""
        units, centred, p = self.evidence.fitted.units, self.evidence.centred, self.coef.shape[1]
        norms = centred.spreads * (units.row / centred.units.row)
        return norms[..., :p].mT / centred.units.x, norms[..., p:] / centred.units.y * units.y

    @property
    def sizes(self) -> tuple[Array, Array]:
        """`spreads`, or the norms about zero if the model spans no constant."""
        xp, fitted, p = namespace(self.coef), self.evidence.fitted, self.coef.shape[1]
        raw = fitted.sizes[..., :p].mT / fitted.units.x, fitted.sizes[..., p:]
        return map_arrays(lambda *a: xp.where(self.evidence.has_constant, *a), self.spreads, raw)

    @property
    def unexplained(self) -> Array:
        """Of what is left once any groups are absorbed."""
        return capped(self.squares / _positive(self.sizes[1]) ** 2, 1.0)

    def tests(self, **statistics: Array) -> Figures:
        """One for each target, which means nothing if the residuals are only rounding."""
        xp, exact = namespace(self.coef), self.evidence.is_exact
        return map_arrays(lambda a: self.layout.per_target(xp.where(exact, xp.nan, a)), statistics)


def diagnose(
    group: Callable[[Case], Figures],
    evidence: Evidence,
    covariance: Covariance,
    coef: Array,
    layout: Layout,
) -> Figures:
    """The figures of `group`, from the parts of a summary as that holds them."""
    xp, problems = namespace(coef), prod(layout.batch)
    # The evidence of a lone problem keeps its axis for the batch, also inside that of a `vmap`.
    evidence = map_arrays(lambda a: xp.reshape(a, (problems, *a.shape[-2:])), evidence)
    coef = xp.astype(xp.reshape(coef, (problems, -1, prod(layout.targets))), evidence.sd.dtype)
    covariance = with_one_batch_axis(covariance, layout.batch, len(layout.batch))
    return group(Case(evidence, covariance, coef, layout))


def explained(case: Case) -> Figures:
    found, xp, unexplained = case.evidence, namespace(case.coef), case.unexplained
    n, df_model, freedom, *_ = found.counts
    within, before = None, df_model + freedom
    if found.y_deviation is not None:
        size = found.y_deviation * found.fitted.units.y * xp.sqrt(found.fitted.weight)
        within, before = 1 - unexplained, n - 1
        unexplained = capped(case.squares / _positive(size) ** 2, 1.0)
    adjusted = 1 - unexplained * before / _positive(freedom)
    figures = {"r2": 1 - unexplained, "adj_r2": adjusted, "within_r2": within}
    return map_arrays(case.layout.per_target, figures)


def overall_test(case: Case) -> Figures:
    ops, found = backend_of(case.coef), case.evidence
    xp, counts = ops.xp, found.counts
    if found.y_and_ones is None:
        unexplained = case.unexplained
        distance = counts.df_resid * (1 - unexplained) / unexplained
    else:
        y, ones = found.y_and_ones[..., :-1], found.y_and_ones[..., -1:]
        constant = xp.where(found.has_constant, ones / or_one(norm(ones)), 0.0)
        tested = ops.eye(ones.shape[1], ones) - constant * constant.mT
        along, remote = tested @ y / found.sd, tested @ found.rows.remote.coordinates
        distance = case.covariance.distance(tested, along, remote, counts.df_model)
    if counts.n_clusters is not None:  # their scores sum to zero, so they span one less
        distance = xp.where(counts.df_model < counts.n_clusters, distance, xp.nan)
    return case.tests(f=distance / _positive(counts.df_model))


def likelihood(case: Case) -> Figures:
    """Of normal errors whose variances are in inverse proportion to the weights."""
    found, xp = case.evidence, namespace(case.coef)
    n, parameters = found.counts.n_obs, found.counts.n_obs - found.counts.df_resid
    precisions = total(xp.log(or_one(found.rows.roots))) + n * xp.log(found.fitted.units.y)
    value = precisions - n / 2 * (log(2 * pi) + 1 + xp.log(case.squares / n))
    aic, bic = 2 * parameters - 2 * value, xp.log(n) * parameters - 2 * value
    return case.tests(log_likelihood=value, aic=aic, bic=bic)


def residual_tests(case: Case) -> Figures:
    found, xp = case.evidence, namespace(case.coef)
    errors, present, n = found.rows.errors / found.sd, found.rows.present, found.counts.n_obs

    def centred(values: Array) -> tuple[Array, Array]:
        deviations = xp.where(present, values - total(values) / n, 0.0)
        return deviations, total(deviations * deviations) / n

    deviations, variance = centred(errors)
    squares = deviations * deviations
    skewness = total(squares * deviations) / n / variance**1.5
    kurtosis = total(squares * squares) / n / variance**2
    # Koenker's form: `n R²` of the squared residuals on the columns. The constant comes first.
    scedastic = total(found.scedastic[:, 1:, :] ** 2) / centred(errors * errors)[1]
    return case.tests(
        skewness=skewness,
        kurtosis=kurtosis,
        jarque_bera=n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4),
        breusch_pagan=xp.where(found.counts.df_breusch_pagan > 0, scedastic, xp.nan),
        durbin_watson=_durbin_watson(errors, present),
    )


def _durbin_watson(errors: Array, present: Array) -> Array:
    ops = backend_of(errors)
    xp = ops.xp

    def closed_up(errors: Array, present: Array) -> tuple[Array, Array]:
        """The rows on both sides of an absent one are neighbours."""
        order = xp.argsort(xp.astype(~present, xp.int32), axis=1, stable=True)
        return pick_rows(errors, order), pick_rows(present, order)

    errors, present = ops.patch(anywhere(~present), (errors, present), closed_up, errors, present)
    steps = xp.where(present[:, 1:, :], errors[:, 1:, :] - errors[:, :-1, :], 0.0)
    return total(steps * steps) / total(errors * errors)


def influence(case: Case) -> Figures:
    """With no row refitted."""
    found, xp, (n, _, freedom, *_) = case.evidence, namespace(case.coef), case.evidence.counts
    rows, free = found.rows, found.rows.free
    standardized = rows.errors / (xp.where(found.is_exact, xp.nan, found.sd) * xp.sqrt(free))
    # The noise variance of a fit without the row, relative to that of the fit with it.
    without = floored(freedom - standardized**2, 0.0) / xp.where(freedom > 1, freedom - 1, xp.nan)
    cook = standardized**2 * rows.leverage / ((n - freedom) * free)
    figures = {
        "standardized_residuals": standardized,
        "studentized_residuals": standardized / xp.sqrt(without),
        "cooks_distance": xp.where(rows.present, cook, 0.0),
    }
    return map_arrays(case.layout.coefficients, figures)


def of_terms(case: Case) -> Figures:
    found, basis, layout = case.evidence, case.covariance.basis, case.layout
    xp, p, (x_spreads, y_spread) = namespace(case.coef), case.coef.shape[1], case.spreads
    importance = case.coef * x_spreads * found.fitted.units.y / _positive(y_spread)

    slopes, units = (a[:, 1:, :] for a in basis.parameters())
    vif = floored((case.sizes[0] * units * norm(slopes @ basis.whitener, -1)) ** 2, 1.0)
    vif = xp.where(xp.any(basis.unseen(slopes), axis=-1, keepdims=True), xp.inf, vif)
    vif = xp.where(found.fitted.is_valid, vif, xp.nan)

    lengths = _positive(found.centred.spreads[..., :p])
    correlation = floored(capped(found.centred.gram / (lengths * lengths.mT), 1.0), -1.0)
    return {
        "importance": layout.coefficients(importance),
        "vif": layout.rounded(layout.unstacked(vif[..., 0])),
        "correlation": layout.rounded(layout.unstacked(correlation)),
    }


def conditioning(case: Case) -> Figures:
    """The largest singular value of the scaled columns, times that of their inverse."""
    xp, fitted = namespace(case.coef), case.evidence.fitted
    lengths = fitted.spreads[..., : case.coef.shape[1]]
    top = largest(singular_values(fitted.gram / (lengths * lengths.mT)))
    gain = largest(singular_values(case.covariance.basis.whitener[:, 1:, 1:] * lengths.mT))
    cond = xp.where(fitted.is_valid, xp.sqrt(floored(top, 1.0)) * floored(gain, 1.0), xp.nan)
    return {"_cond": case.layout.per_problem(case.layout.rounded(cond))}


def _positive(a: Array) -> Array:
    """`a` with NaN in place of 0: a divisor for ratios that mean nothing then."""
    xp = namespace(a)
    return xp.where(a > 0, a, xp.nan)
