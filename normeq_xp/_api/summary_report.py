"""A `Summary` as text and as HTML. Both lay out the same cells."""

from collections.abc import Iterator, Sequence
from html import escape
from math import isnan, prod
from typing import TYPE_CHECKING, NamedTuple

from .._backends import Array, backend_of, namespace
from .._inputs.frames import listed

if TYPE_CHECKING:
    from .summary_result import Summary

#: More tables than this fill several screens.
MOST_TARGETS = 5

#: A note on dependent columns names no more of them than this, and there are no more such notes.
MOST_NAMED = 12

HEADINGS = ("", "coef", "std err", "t", "p", "2.5%", "97.5%", "std coef", "VIF")


class Report(NamedTuple):
    """The table of one target."""

    title: str
    rows: list[tuple[str, ...]]  #: under `HEADINGS`
    figures: list[tuple[str, str]]  #: a label and its value


def as_text(summary: "Summary") -> str:
    paragraphs = []
    for title, rows, figures in _reports(summary):
        pairs = [(*left, *right) for left, right in _in_two_columns(figures)]
        paragraphs += [title, _aligned([HEADINGS, *rows], "<>>>>>>>>"), _aligned(pairs, "<<<<")]
    return "\n\n".join(filter(None, [*paragraphs, "\n".join(_notes(summary))]))


def as_html(summary: "Summary") -> str:
    def row(cells: Sequence[str], tags: Sequence[str]) -> str:
        parts = (f"<{tag}>{escape(cell)}</{tag}>" for tag, cell in zip(tags, cells, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    lines = []
    for title, rows, figures in _reports(summary):
        lines += [
            f"<table><caption>{escape(title)}</caption>",
            f"<thead>{row(HEADINGS, ['th'] * len(HEADINGS))}</thead><tbody>",
            *(row(cells, ["th"] + ["td"] * (len(cells) - 1)) for cells in rows),
            "</tbody></table><table><tbody>",
            *(row([*left, *right], ["th", "td"] * 2) for left, right in _in_two_columns(figures)),
            "</tbody></table>",
        ]
    return "\n".join([*lines, *(f"<p>{escape(note)}</p>" for note in _notes(summary))])


def _reports(s: "Summary") -> Iterator[Report]:
    ops, targets = backend_of(s.params), prod(s.r2.shape)
    limits = s.conf_int()
    columns = s.params, s.stderr, s.tvalues, s.pvalues, limits[..., 0], limits[..., 1]
    blank = [""] * s.has_intercept
    kind = "Weighted" if s.has_weights else "Ordinary"
    for target in range(min(targets, MOST_TARGETS)):

        def shown(values: Array, digits: int = 4, target: int = target) -> list[str]:
            return [_number(v, digits) for v in ops.to_host(values).reshape(-1, targets)[:, target]]

        def tested(statistic: Array, pvalue: Array) -> str:
            return f"{shown(statistic)[0]} (p = {shown(pvalue, 2)[0]})"

        cells = (
            [term if term.isprintable() else repr(term) for term in s.terms],
            *(shown(a, digits) for a, digits in zip(columns, (5, 4, 3, 2, 4, 4), strict=True)),
            blank + shown(s.importance, 3),
            blank + [_number(value, 3) for value in ops.to_host(s.vif)],
        )
        figures = [
            ("Residual sd", f"{shown(s.residual_sd)[0]} on {int(s.df_resid)} df"),
            ("R²", shown(s.r2)[0]),
            ("Adjusted R²", shown(s.adj_r2)[0]),
            (f"F({int(s.df_model)}, {int(s.df_resid)})", tested(s.f, s.f_pvalue)),
            ("Condition number", _number(float(s.cond), 3)),
            ("AIC", shown(s.aic, 6)[0]),
            ("BIC", shown(s.bic, 6)[0]),
            ("Breusch-Pagan", tested(s.breusch_pagan, s.breusch_pagan_pvalue)),
            ("Jarque-Bera", tested(s.jarque_bera, s.jarque_bera_pvalue)),
            ("Durbin-Watson", shown(s.durbin_watson)[0]),
        ]
        which = f" of target {target}" if s.r2.ndim else ""
        which = f" of {s.target_names[target]!r}" if s.target_names else which
        title = f"{kind} least squares{which} on {int(s.n_obs):,} rows, {s.cov} standard errors"
        yield Report(title, list(zip(*cells, strict=True)), figures)


def _notes(summary: "Summary") -> Iterator[str]:
    if (left_out := prod(summary.r2.shape) - MOST_TARGETS) > 0:
        yield f"Not shown: {left_out} more of the targets."
    groups = summary.dependent
    for group in groups[:MOST_NAMED]:
        names = listed(group, MOST_NAMED)
        yield f"{names} {'depend on each other' if len(group) > 1 else 'is zero in every row'}."
    if len(groups) > MOST_NAMED:
        yield f"Not shown: {len(groups) - MOST_NAMED} more of the groups in `dependent`."
    if groups:
        yield "Those coefficients are not identified: the values shown are the ones of least norm."
    if namespace(summary.is_exact).any(summary.is_exact):
        yield "The fit passes through every row, so there is no noise to test anything against."
    if not summary.fit.ok:
        yield "The problem is too ill-conditioned for these figures to be trusted."


def _number(value: float, digits: int) -> str:
    """To `digits` significant digits, keeping zeros so that each cell shows its precision."""
    return "-" if isnan(value) else f"{value:#.{digits}g}".replace(".e", "e").removesuffix(".")


def _in_two_columns(figures: list[tuple[str, str]]) -> Iterator[tuple[tuple[str, str], ...]]:
    half = len(figures) // 2
    return zip(figures[:half], figures[half:], strict=True)


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in rows)
