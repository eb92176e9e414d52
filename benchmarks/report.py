"""Write the figures of a saved run into the docs, or print them all.

    pytest benchmarks --benchmark-only --benchmark-json=run.json
    python -m benchmarks.report run.json

A page asks for figures with a pair of comments, and what lies between them is replaced:

    <!-- benchmark: ratios ols* -->
    <!-- end -->

    machine          the hardware and versions
    ratios PATTERN   a row for each contestant of the groups that match, as a shell pattern
    grid PATTERN     our time and each peer's ratio, for groups that share their contestants
    worst PATTERN    the groups in which a peer is faster, worst first, and a count of the rest
    crossover PART   see `crossover_report.PARTS`

A region is left as it is if the run has nothing for it. Later files override earlier ones.
"""

import argparse
import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

from . import crossover_report
from .results import duration, markdown, races_of, ratio

DOCS = Path(__file__).parent.parent / "docs"

REGION = re.compile(r"(<!-- benchmark: (\w+) ?(.*?) -->\n)(?s:.*?)(<!-- end -->)")

#: A grid with more contestants than this gives each a row.
MOST_COLUMNS = 5


def machine(info):
    hardware = [f"{info['cores']} cores of {info['cpu'].get('brand_raw', info['machine'])}"]
    software = [f"Python {info['python_version']}", *info["blas"]]
    software += [f"{name} {version}" for name, version in info["versions"].items()]
    gpus = info["gpus"] or ["no GPU"]
    settings = f"BLAS threads: {info['threads']}. Seed: {info['seed']}."
    return f"Measured on {', '.join(hardware + gpus)}, with {', '.join(software)}. {settings}"


def task(group):
    """Without the prefix by which a page picks it."""
    return group.split(": ", 1)[-1]


def ratio_rows(races):
    rows = [
        [
            task(group) if t is timings[0] else "",
            *(t.contestant, duration(t.seconds), ratio(t), duration(t.first_call), t.note),
        ]
        for group, timings in races.items()
        for t in timings
    ]
    return markdown(["Task", "Contestant", "Time", "Ratio to ours", "First call", "Note"], rows)


def ratio_grid(races):
    def cell(timing):
        note = f", {timing.note}" if timing.note else ""
        return (ratio(timing) or duration(timing.seconds)) + note

    cells = {task(g): {t.contestant: cell(t) for t in timings} for g, timings in races.items()}
    names = list(dict.fromkeys(name for row in cells.values() for name in row))
    lines = [["", *names]]
    lines += [[label, *(row.get(name, "") for name in names)] for label, row in cells.items()]
    heading, *rows = zip(*lines, strict=True) if len(names) > MOST_COLUMNS else lines
    return markdown(heading, rows)


def worst_first(races):
    """For each race, its task, our timing and the fastest peer's."""
    found = [
        (task(group), ours, min(peers, key=lambda peer: peer.ratio))
        for group, (ours, *peers) in races.items()
    ]
    return sorted(found, key=lambda race: race[-1].ratio)


def losing_rows(races):
    races = worst_first(races)
    rows = [
        [label, duration(ours.seconds), peer.contestant, ratio(peer)]
        for label, ours, peer in races
        if peer.ratio < 1
    ]
    count = (
        f"We are the fastest in {len(races) - len(rows)} of the {len(races)} tasks, and at least "
        f"twice as fast as every peer in {sum(peer.ratio >= 2 for *_, peer in races)}."
    )
    table = markdown(["Task", "Our time", "Fastest peer", "Its time over ours"], rows)
    return f"{table}\n\n{count}" if rows else count


TABLES = {"ratios": ratio_rows, "grid": ratio_grid, "worst": losing_rows}


def matching(races, pattern):
    return {group: timings for group, timings in races.items() if fnmatchcase(group, pattern)}


def everything(races):
    """The lines that end a run."""
    studied, swept = matching(races, "crossover: *"), matching(races, "sweep: *")
    if studied:
        yield from crossover_report.everything(studied)
    if others := [group for group in races if group not in studied | swept]:
        yield "\nMedian time, its ratio to ours, and a first call that compiles\n"
    for group in others:
        yield group
        for t in races[group]:
            figures = f"{duration(t.seconds):>10}  {ratio(t):<18}{duration(t.first_call):>8}"
            yield f"  {t.contestant:<36}{figures}  {t.note}".rstrip()
    if swept:
        yield "\nThe sweep, worst first: our time, and the fastest peer's over it\n"
    for label, ours, peer in worst_first(swept):
        yield f"{label:<54}{duration(ours.seconds):>10}  {ratio(peer):<20}{peer.contestant}"


def render(kind, argument, races, folder):
    """The Markdown of one region, or None if the run has nothing for it."""
    if kind == "crossover":
        chosen = matching(races, "crossover: *")
        return crossover_report.render(argument, chosen, folder) if chosen else None
    if kind not in TABLES:
        raise ValueError(f"{kind!r} is no kind of region. See python -m benchmarks.report --help.")
    return TABLES[kind](chosen) if (chosen := matching(races, argument)) else None


def update(page, races, info):
    """`machine` describes the region before it, or else the whole page, and changes with that."""
    text = page.read_text("utf-8")
    regions = [found for found in REGION.finditer(text) if found[2] != "machine"]
    bodies = {found.start(): render(found[2], found[3], races, page.parent) for found in regions}

    def replace(found):
        if found[2] == "machine":
            before = [body for start, body in bodies.items() if start < found.start()]
            body = any(before[-1:] or bodies.values()) and machine(info)
        elif not (body := bodies[found.start()]):
            print(f"{page.name}: the run has nothing for {found[2]} {found[3]}")
        return f"{found[1]}{body}\n{found[4]}" if body else found[0]

    if (updated := REGION.sub(replace, text)) != text:
        page.write_text(updated, "utf-8")
        print(f"{page.name}: updated")


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="+", type=Path, help="files saved by --benchmark-json")
    parser.add_argument("--pages", nargs="+", type=Path, help="default: README.md and docs/*.md")
    parser.add_argument("--print", action="store_true", help="show every figure; change no page")
    options = parser.parse_args(arguments)
    runs = [json.loads(path.read_text("utf-8")) for path in options.runs]
    races = {group: race for run in runs for group, race in races_of(run["benchmarks"]).items()}
    if options.print:
        print(*everything(races), sep="\n")
        return
    for page in options.pages or [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
        update(page, races, runs[-1]["machine_info"])


if __name__ == "__main__":
    main()
