"""What the table of a `Summary` says: its cells and notes, before any layout."""

from collections.abc import Iterator
from math import ceil, log10, prod
from typing import Any

from .._backends import Array, backend_of, namespace
from .._inputs.frames import listed
from .._numerics.dense import smallest_normal
from .results import as_float
from .summary_report import Report, cell

#: More tables than this fill several screens.
MOST_TARGETS = 5

#: A note on dependent columns names no more of them than this, and there are no more such notes.
MOST_NAMED = 12


def reports(s: Any) -> Iterator[Report]:
    ops, targets = backend_of(s.params), prod(s.r2.shape)
    limits, least = s.conf_int(), ceil(log10(smallest_normal(s.params)))
    blank = [""] * s.has_intercept
    kind = "Weighted" if s.has_weights else "Ordinary"
    about = "" if s.r2_is_centred else " (uncentred)"
    for target in range(min(targets, MOST_TARGETS)):

        def shown(values: Array, digits: int = 4, target: int = target) -> list[str]:
            return [cell(v, digits) for v in ops.to_host(values).reshape(-1, targets)[:, target]]

        def chances(pvalues: Array) -> list[str]:
            texts = shown(pvalues, 2)
            return [f"<1e{least}" if t != "-" and float(t) < 10.0**least else t for t in texts]

        def tested(statistic: Array, pvalue: Array) -> str:
            return f"{shown(statistic)[0]} (p = {chances(pvalue)[0]})".replace("= <", "< ")

        cells = (
            [term if term.isprintable() else repr(term) for term in s.terms],
            shown(s.params, 5),
            shown(s.stderr),
            shown(s.tvalues, 3),
            chances(s.pvalues),
            shown(limits[..., 0]),
            shown(limits[..., 1]),
            blank + shown(s.importance, 3),
            blank + [cell(value, 3) for value in ops.to_host(s.vif)],
        )
        figures = [
            ("Residual sd", f"{shown(s.residual_sd)[0]} on {int(s.df_resid)} df"),
            (f"R²{about}", shown(s.r2)[0]),
            (f"Adjusted R²{about}", shown(s.adj_r2)[0]),
            (f"F({int(s.df_model)}, {int(s.df_inference)})", tested(s.f, s.f_pvalue)),
            ("Condition number", f"{cell(as_float(s.cond), 3)} (scaled columns)"),
            ("AIC", shown(s.aic, 6)[0]),
            ("BIC", shown(s.bic, 6)[0]),
            ("Breusch-Pagan", tested(s.breusch_pagan, s.breusch_pagan_pvalue)),
            ("Jarque-Bera", tested(s.jarque_bera, s.jarque_bera_pvalue)),
            ("Durbin-Watson", shown(s.durbin_watson)[0]),
        ]
        if s.effects is not None:
            figures.insert(3, ("Within R²", shown(s.within_r2)[0]))
            figures.append(("Absorbed groups", f"{len(s.effect_labels):,}"))
        which = f" of target {target}" if s.r2.ndim else ""
        which = f" of {s.target_names[target]!r}" if s.target_names else which
        title = f"{kind} least squares{which} on {int(s.n_obs):,} rows, {_errors(s)}"
        yield Report(title, list(zip(*cells, strict=True)), figures)


def _errors(s: Any) -> str:
    if s.n_clusters is not None:
        return f"standard errors from {int(s.n_clusters):,} clusters"
    if s.lags is not None:
        return f"HAC standard errors with {int(s.lags):,} lag{'s' * (int(s.lags) != 1)}"
    return f"{s.cov} standard errors"


def _dependence(group: tuple[str, ...], s: Any) -> str:
    names, is_absorbed = listed(group, MOST_NAMED), s.effects is not None
    if len(group) == 1:
        return f"{names} is {'constant within each group' if is_absorbed else 'zero in every row'}."
    if len(group) == 2 and group[0] == "intercept" and s.has_intercept:
        advice = "Drop it, or pass intercept=False."
        return f"{group[1]!r} is a constant column, which repeats the intercept. {advice}"
    return f"{names} depend on each other{' within the groups' * is_absorbed}."


def notes(summary: Any) -> Iterator[str]:
    if (left_out := prod(summary.r2.shape) - MOST_TARGETS) > 0:
        yield f"Not shown: {left_out} more of the targets."
    groups = summary.dependent
    yield from (_dependence(group, summary) for group in groups[:MOST_NAMED])
    if len(groups) > MOST_NAMED:
        yield f"Not shown: {len(groups) - MOST_NAMED} more of the groups in `dependent`."
    if groups:
        yield "Those coefficients are not identified: the values shown are the ones of least norm."
    if namespace(summary.is_exact).any(summary.is_exact):
        yield "The fit passes through every row, so there is no noise to test anything against."
    if not summary.fit.ok:
        yield "The problem is too ill-conditioned for these figures to be trusted."
