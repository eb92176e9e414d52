"""The entries of a saved run, and how their figures are written."""

from types import SimpleNamespace


def races_of(entries):
    """For each group in pytest-benchmark's `entries`, its timings, with ours first.

    A timing has the facts that `harness.race` saved. Ours has no `ratio`.
    """
    races = {}
    for entry in entries:
        facts = {"ratio": None, "spread": None, "first_call": None, "note": ""}
        facts |= entry["extra_info"]
        timing = SimpleNamespace(seconds=entry["stats"]["median"], **facts)
        races.setdefault(entry["group"], []).append(timing)
    return races


def duration(seconds):
    """Three digits and a unit."""
    if seconds is None:
        return ""
    for unit, size in ("µs", 1e-6), ("ms", 1e-3), ("s", 1):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.0f} s"


def rounded(number):
    """To two digits."""
    number = float(f"{number:.2g}")
    return f"{number:,.0f}" if number >= 10 else f"{number:#.2g}"


def ratio(timing):
    """With its spread."""
    if timing.ratio is None:
        return ""
    spread = "(one round)" if timing.spread is None else f"±{max(timing.spread, 0.01):.0%}"
    return f"{rounded(timing.ratio)}× {spread}"


def markdown(heading, rows):
    """A table, without the columns that are empty throughout."""
    used = [i for i in range(len(heading)) if any(row[i] != "" for row in rows)]
    lines = [heading, ["---"] * len(heading), *rows]
    cells = ([str(line[i]).replace("|", r"\|") for i in used] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
