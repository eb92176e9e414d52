"""Regression tables as text and as HTML. Both lay out the same cells."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from math import isnan
from typing import NamedTuple

HEADINGS = ("", "coef", "std err", "t", "p", "2.5%", "97.5%", "std coef", "VIF")


class Report(NamedTuple):
    """The table of one target."""

    title: str
    rows: list[tuple[str, ...]]  #: under `HEADINGS`
    figures: list[tuple[str, str]]  #: a label and its value


def as_text(reports: Iterable[Report], notes: Iterable[str]) -> str:
    paragraphs = []
    for title, rows, figures in reports:
        pairs = [(*left, *right) for left, right in _in_two_columns(figures)]
        paragraphs += [title, _aligned([HEADINGS, *rows], "<>>>>>>>>"), _aligned(pairs, "<<<<")]
    return "\n\n".join(filter(None, [*paragraphs, "\n".join(notes)]))


def as_html(reports: Iterable[Report], notes: Iterable[str]) -> str:
    def row(cells: Sequence[str], tags: Sequence[str]) -> str:
        parts = (f"<{tag}>{escape(text)}</{tag}>" for tag, text in zip(tags, cells, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    lines = []
    for title, rows, figures in reports:
        lines += [
            f"<table><caption>{escape(title)}</caption>",
            f"<thead>{row(HEADINGS, ['th'] * len(HEADINGS))}</thead><tbody>",
            *(row(cells, ["th"] + ["td"] * (len(cells) - 1)) for cells in rows),
            "</tbody></table><table><tbody>",
            *(row([*left, *right], ["th", "td"] * 2) for left, right in _in_two_columns(figures)),
            "</tbody></table>",
        ]
    return "\n".join([*lines, *(f"<p>{escape(note)}</p>" for note in notes)])


def cell(value: float, digits: int) -> str:
    """To `digits` significant digits, keeping zeros so that each cell shows its precision."""
    return "-" if isnan(value) else f"{value:#.{digits}g}".replace(".e", "e").removesuffix(".")


def _in_two_columns(figures: list[tuple[str, str]]) -> Iterator[tuple[tuple[str, str], ...]]:
    half = len(figures) // 2
    return zip(figures[:half], figures[half:], strict=True)


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in rows)
