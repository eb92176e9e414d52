"""The tables and the plot of `test_crossover`."""

from itertools import product
from types import SimpleNamespace

import numpy as np

from .crossover import ERRORS, PENALTIES, SOLVERS
from .harness import duration, markdown

#: Below this many columns a product or a factor is mostly overhead, and says nothing of its growth.
FEWEST_FITTED = 500

#: Below this many columns, a whole fit is.
FEWEST_COMPARED = 100

#: The power of the condition number.
STEPS_GROW_AS = {"gradient_descent": 2, "conjugate_gradient": 1}

CONDITION_NUMBERS = (10, 30, 100, 1000)

PART_COLOURS = {"Gram product": "0.55", "factorisation": "0.78"}

SHORT = {"gradient_descent": "GD", "conjugate_gradient": "CG"}


class Results:
    """The timings, to be picked by their facts."""

    def __init__(self, timings):
        entries = (SimpleNamespace(seconds=t.seconds, **t.facts) for t in timings)
        self.entries = sorted(entries, key=lambda entry: entry.columns)
        self.backends = list(dict.fromkeys(t.facts["backend"] for t in timings))

    def all(self, **facts):
        """In order of width."""
        return [e for e in self.entries if facts.items() <= vars(e).items()]

    def one(self, **facts):
        return next(iter(self.all(**facts)), None)

    def widths(self, table):
        return sorted({entry.columns for entry in self.all(table=table)})


def crossing(columns, ratios):
    """Where a ratio of times, the last of which is below 1, falls below 1 for good.

    Interpolates on log-log axes. None if it is below 1 from the start.
    """
    x, y = np.log(columns), np.log(ratios)
    for i in reversed(np.flatnonzero(y >= 0)):
        return np.exp(np.interp(0, [y[i + 1], y[i]], [x[i + 1], x[i]]))
    return None


def _crossover_cell(results, **facts):
    direct = results.all(table=facts["table"], backend=facts["backend"], part="direct")
    seconds = {entry.columns: entry.seconds for entry in direct if entry.columns >= FEWEST_COMPARED}
    runs = [run for run in results.all(**facts) if run.columns in seconds]
    if not runs:
        return ""
    columns, widest = [run.columns for run in runs], runs[-1]
    ratios = [_seconds_spent(run) / seconds[run.columns] for run in runs]
    if widest.unfinished:
        return "not converged"
    if ratios[-1] < 1:
        found = crossing(columns, ratios)
        return _rounded(found) if found else f"under {columns[0]:,}"
    if widest.rows < widest.columns:
        return "none"  # on a wide table both costs grow as p
    return f"{_rounded(widest.columns * ratios[-1])} (extrapolated)"  # as p³ against p²


def _seconds_spent(run):
    """For a run that did not converge, an estimate for all the steps that it was allowed."""
    if not run.unfinished:
        return run.seconds
    return run.first_step + max(run.seconds - run.first_step, 0) / (run.steps - 1) * run.limit


def _rounded(number):
    """To two digits."""
    return f"{float(f'{number:.2g}'):,.0f}"


def conditioning(results):
    """Crossovers on a tall table by condition number, from the costs on the widest that ran."""
    facts = {"table": "generated", "columns": results.widths("generated")[-1]}
    rows = []
    for backend, (solver, power) in product(results.backends, STEPS_GROW_AS.items()):
        runs = results.all(
            backend=backend, part=solver, error=min(ERRORS), unfinished=False, **facts
        )
        direct = results.one(backend=backend, part="direct", **facts)
        if runs and direct and (step := _per_step(hardest := max(runs, key=lambda run: run.steps))):
            affordable = direct.seconds / step
            per_step = direct.columns / affordable
            steps = (hardest.steps * (cond / hardest.cond) ** power for cond in CONDITION_NUMBERS)
            widths = (_rounded(per_step * count) for count in steps)
            rows.append([backend, SHORT[solver], f"p / {per_step:.0f}", *widths])
    heading = ["Backend", "Solver", "Steps that cost one direct fit"]
    return markdown([*heading, *(f"cond {cond:,}" for cond in CONDITION_NUMBERS)], rows)


def crossovers(results):
    """The columns from which each iterative solver is faster than the normal equations."""
    rows = []
    for table in reversed(PENALTIES):
        for solver, penalty, error in product(SOLVERS, PENALTIES[table], ERRORS):
            facts = {"table": table, "part": solver, "penalty": penalty, "error": error}
            if runs := results.all(**facts):
                cells = [_crossover_cell(results, backend=b, **facts) for b in results.backends]
                setting = [_number(penalty), f"{runs[-1].cond:.3g}", _power(error)]
                rows.append([table, SHORT[solver], *setting, *cells])
    return markdown(["Table", "Solver", "alpha/m", "cond", "Error", *results.backends], rows)


def steps(results):
    """The steps to each error, which are the same on every backend."""

    def cell(**facts):
        runs = [results.one(error=error, **facts) for error in ERRORS]
        runs = runs[:1] if runs[0] and runs[0].unfinished else runs
        return " / ".join(
            f"over {r.limit:,}" if r.unfinished else f"{r.steps:,}" for r in runs if r
        )

    widths = sorted({entry.columns for entry in results.entries})
    rows = [
        [table, SHORT[solver], _number(penalty)]
        + [cell(table=table, part=solver, penalty=penalty, columns=p) for p in widths]
        for table in reversed(PENALTIES)
        for solver, penalty in product(SOLVERS, PENALTIES[table])
    ]
    return markdown(["Table", "Solver", "alpha/m", *(f"p = {p:,}" for p in widths)], rows)


def times(results):
    """The direct fit and its parts, and what an iteration costs to start and for each step."""
    rows = []
    for table, backend in product(reversed(PENALTIES), results.backends):
        for direct in results.all(table=table, backend=backend, part="direct"):
            facts = {"table": table, "backend": backend, "columns": direct.columns}
            parts = [results.one(part=part, **facts) for part in ("Gram product", "factorisation")]
            seconds = [direct.seconds, *(part and part.seconds for part in parts)]
            longest = [
                max(results.all(part=solver, **facts), key=lambda run: run.steps, default=None)
                for solver in SOLVERS
            ]
            seconds.append(longest[0] and longest[0].first_step)
            seconds += [run and _per_step(run) for run in longest]
            shape = f"{direct.rows:,} × {direct.columns:,}"
            rows.append([table, backend, shape, *(duration(s) if s else "" for s in seconds)])
    heading = ["Table", "Backend", "m × p", "Normal equations", "Gram", "Factor", "Fit of 1 step"]
    return markdown([*heading, *(f"{SHORT[solver]} step" for solver in SOLVERS)], rows)


def _per_step(run):
    """None if the steps are lost in the noise of the set-up."""
    spent = run.seconds - run.first_step
    return spent / (run.steps - 1) if run.steps > 1 and spent > 0.5 * run.first_step else None


def exponents(results):
    """Slopes of log time against log p on the tall table. The Gram product is taken per row."""

    def slope(backend, part, per_row=False):
        runs = results.all(table="generated", backend=backend, part=part)
        runs = [run for run in runs if run.columns >= FEWEST_FITTED]
        if len(runs) < 2:
            return ""
        seconds = [run.seconds / (run.rows if per_row else 1) for run in runs]
        return f"{np.polyfit(np.log([run.columns for run in runs]), np.log(seconds), 1)[0]:.2f}"

    rows = [["in theory", 2, 3, 3]] + [
        [b, slope(b, "Gram product", True), slope(b, "factorisation"), slope(b, "direct")]
        for b in results.backends
    ]
    return markdown(["Backend", "Gram product, per row", "Factorisation", "Whole fit"], rows)


def compilation(results):
    """The most by which a first call on a new shape exceeded a later one."""

    def extra(run):
        if run.part == "direct":
            return run.first_call - run.seconds
        return run.first_step_cold - run.first_step

    def cell(backend, part):
        most = max(map(extra, results.all(backend=backend, part=part)), default=0)
        return duration(most) if most > 0 else ""

    rows = [[b, *(cell(b, part) for part in ("direct", *SOLVERS))] for b in results.backends]
    return markdown(["Backend", "Normal equations", *SHORT.values()], rows)


def plot(results, folder):
    """Time against columns, to the finer error: a row for each table, a column for each backend."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    figure = Figure(figsize=(max(4 * len(results.backends), 11), 9), layout="constrained")
    grid = figure.subplots(2, len(results.backends), sharex=True, sharey="row", squeeze=False)
    colours = dict(zip(SOLVERS, ("#D55E00", "#0072B2"), strict=True))
    styles = (":", "--", "-")
    for row, table in zip(grid, reversed(PENALTIES), strict=True):
        for axes, backend in zip(row, results.backends, strict=True):
            axes.set(xscale="log", yscale="log", title=f"{table}, {backend}")
            axes.grid(color="0.92")
            facts = {"table": table, "backend": backend}
            _draw(axes, results.all(part="direct", **facts), color="black", linewidth=2.5, zorder=3)
            for part, colour in PART_COLOURS.items():
                _draw(axes, results.all(part=part, **facts), color=colour, linewidth=1)
            for solver, (penalty, style) in product(
                SOLVERS, zip(PENALTIES[table], styles, strict=True)
            ):
                runs = results.all(part=solver, penalty=penalty, error=min(ERRORS), **facts)
                _draw(axes, runs, color=colours[solver], linestyle=style)
            widths = results.widths(table)
            axes.set_xticks(widths, [f"{p:,}" for p in widths])
            axes.set_xticks([], minor=True)
        keys = [Line2D([], [], color="0.4", linestyle=style) for style in styles]
        row[0].legend(keys, [f"alpha/m = {_number(a)}" for a in PENALTIES[table]], frameon=False)
        row[0].set_ylabel(f"seconds, to an error of {_power(min(ERRORS))}")
    for axes in grid[-1]:
        axes.set_xlabel("columns")
    named = {"normal equations": "black"} | PART_COLOURS | colours
    keys = [Line2D([], [], color=c, label=name.replace("_", " ")) for name, c in named.items()]
    keys.append(Line2D([], [], color="0.4", marker="^", mfc="none", ls="", label="not converged"))
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    (folder / "img").mkdir(exist_ok=True)
    figure.savefig(folder / "img" / "crossover.png", dpi=90)
    return "![Time against columns for the three solvers, on log-log axes](img/crossover.png)"


def _draw(axes, runs, **style):
    """A run that did not converge stands alone, at the time that all its steps would take."""
    done = [run for run in runs if not getattr(run, "unfinished", False)]
    axes.plot([r.columns for r in done], [r.seconds for r in done], marker="o", ms=3.5, **style)
    for run in (run for run in runs if run not in done):
        axes.plot(run.columns, _seconds_spent(run), "^", fillstyle="none", color=style["color"])


def _number(penalty):
    return f"{penalty:,g}"


def _power(error):
    return f"1e{round(np.log10(error))}"


#: What a page can ask for, as `crossover NAME`.
PARTS = {
    f.__name__: f for f in (plot, crossovers, conditioning, steps, times, exponents, compilation)
}


def render(part, timings, folder):
    results = Results(timings)
    return plot(results, folder) if part == "plot" else PARTS[part](results)
