"""Write the figures of a saved run into the docs.

    pytest benchmarks --benchmark-only --benchmark-json=run.json
    python -m benchmarks.report run.json

A page asks for figures with a pair of comments, and what lies between them is replaced:

    <!-- benchmark: ratios ols* -->
    <!-- end -->

    machine          the hardware and versions
    ratios PATTERN   a row for each contestant of the groups that match, as a shell pattern
    grid PATTERN     the same, with a row for each group and a column for each contestant
    worst PATTERN    a row for each group, with its fastest peer, the lowest ratio first
    plot PATTERN     time against condition number, for groups that record one
    crossover PART   see `crossover_report.PARTS`

A region is left as it is if the run has nothing for it. Later files override earlier ones.
"""

import argparse
import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

from . import crossover_report
from .harness import Timing, duration, markdown, ratios, worst_first

DOCS = Path(__file__).parent.parent / "docs"

REGION = re.compile(r"(<!-- benchmark: (\w+) ?(.*?) -->\n)(?s:.*?)(<!-- end -->)")


def machine(info):
    hardware = [f"{info['cores']} cores of {info['cpu'].get('brand_raw', info['machine'])}"]
    software = [f"Python {info['python_version']}", *info["blas"]]
    software += [f"{name} {version}" for name, version in info["versions"].items()]
    gpus = info["gpus"] or ["no GPU"]
    return f"Measured on {', '.join(hardware + gpus)}, with {', '.join(software)}."


def ratio_rows(timings):
    rows = [
        [
            group if timing is members[0][0] else "",
            timing.name,
            duration(timing.seconds),
            _times(ratio),
            duration(timing.facts["first_call"]) if "first_call" in timing.facts else "",
            timing.facts.get("note", ""),
        ]
        for group, members in ratios(timings)
        for timing, ratio in members
    ]
    return markdown(["Task", "Contestant", "Time", "Ratio to ours", "First call", "Note"], rows)


def ratio_grid(timings):
    names, rows = list(dict.fromkeys(timing.name for timing in timings)), []
    for group, members in ratios(timings):
        cells = {
            t.name: duration(t.seconds) + (f" ({_times(ratio)})" if ratio not in (None, 1) else "")
            for t, ratio in members
        }
        rows.append([group, *(cells.get(name, "") for name in names)])
    return markdown(["Task", *names], rows)


def worst_rows(timings):
    rows = [
        [group.partition(": ")[2], duration(ours.seconds), peer.name, _times(ratio)]
        for group, ours, peer, ratio in worst_first(timings)
    ]
    return markdown(["Task", "Our time", "Fastest peer", "Its time over ours"], rows)


TABLES = {"ratios": ratio_rows, "grid": ratio_grid, "worst": worst_rows}


def conditioning_plot(timings, folder):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3), layout="constrained")
    ax = figure.subplots()
    for name in dict.fromkeys(timing.name for timing in timings):
        points = sorted((t.facts["cond"], t.seconds) for t in timings if t.name == name)
        ax.semilogx(*zip(*points, strict=True), "o-", label=name.replace("`", ""))
    ax.set(xlabel="condition number", ylabel="seconds", ylim=(0, None))
    ax.legend(frameon=False)
    figure.savefig(folder / "img" / "conditioning.png", dpi=100)
    return "![Time against condition number](img/conditioning.png)"


def _times(ratio):
    return "" if ratio is None else f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def render(kind, argument, timings, info, folder):
    """The Markdown of one region, or None if the run has nothing for it."""
    if kind == "machine":
        return machine(info)
    if kind not in (*TABLES, "plot", "crossover"):
        raise ValueError(f"{kind!r} is no kind of region. See python -m benchmarks.report --help.")
    pattern = "crossover: *" if kind == "crossover" else argument
    chosen = [timing for timing in timings if fnmatchcase(timing.group, pattern)]
    if not chosen:
        return None
    if kind == "crossover":
        return crossover_report.render(argument, chosen, folder)
    if kind == "plot":
        return conditioning_plot(chosen, folder)
    return TABLES[kind](chosen)


def update(page, timings, info):
    """Rewrite the regions of `page`, unless `machine` alone would change: it describes the rest."""
    text = page.read_text("utf-8")
    bodies = {
        found.start(): (found[2], render(found[2], found[3], timings, info, page.parent))
        for found in REGION.finditer(text)
    }

    def replace(found):
        body = bodies[found.start()][1]
        if body is None:
            print(f"{page.name}: the run has nothing for {found[2]} {found[3]}")
        return found[0] if body is None else f"{found[1]}{body}\n{found[4]}"

    updated = REGION.sub(replace, text)
    if any(body and kind != "machine" for kind, body in bodies.values()):
        page.write_text(updated, "utf-8")
        print(f"{page.name}: updated")


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="+", type=Path, help="files saved by --benchmark-json")
    parser.add_argument("--pages", nargs="+", type=Path, help="default: README.md and docs/*.md")
    options = parser.parse_args(arguments)
    runs = [json.loads(path.read_text("utf-8")) for path in options.runs]
    saved = [b for run in runs for b in run["benchmarks"] if "contestant" in b["extra_info"]]
    timings = list({(t.group, t.name): t for t in map(Timing.of, saved)}.values())
    for page in options.pages or [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
        update(page, timings, runs[-1]["machine_info"])


if __name__ == "__main__":
    main()
