"""The tables and the plot of `test_crossover`."""

from itertools import product
from types import SimpleNamespace

import numpy as np

from .crossover import ERRORS, PENALTIES, SOLVERS
from .results import duration, markdown, rounded

#: Below this many columns a product or a factor is mostly overhead, and says nothing of its growth.
FEWEST_FITTED = 500

#: Below this many columns, a whole fit is.
FEWEST_COMPARED = 100

#: The power of the condition number.
STEPS_GROW_AS = {"gradient_descent": 2, "conjugate_gradient": 1}

CONDITION_NUMBERS = (10, 100, 1000)

SHORT = {"gradient_descent": "GD", "conjugate_gradient": "CG"}


class Results:
    """The timings, to be picked by their facts. A run that was given up has no `seconds`."""

    def __init__(self, races):
        entries = []
        for direct, *others in races.values():
            # By the ratios of paired rounds, which the machine's drift does not move.
            entries += [direct, *(_with(t, seconds=t.ratio * direct.seconds) for t in others)]
            entries += [_with(direct, seconds=None, **run) for run in direct.given_up]
        self.entries = sorted(entries, key=lambda entry: entry.columns)
        self.backends = list(dict.fromkeys(entry.backend for entry in entries))

    def all(self, **facts):
        """In order of width."""
        return [e for e in self.entries if facts.items() <= vars(e).items()]

    def one(self, **facts):
        return next(iter(self.all(**facts)), None)

    def widths(self, table):
        return sorted({entry.columns for entry in self.all(table=table)})

    def beside(self, entry, part):
        """Another contestant of the same race."""
        return self.one(table=entry.table, backend=entry.backend, columns=entry.columns, part=part)

    def per_step(self, run):
        """None if the steps are lost in the noise of the set-up."""
        set_up = self.beside(run, f"{run.part}, one step").seconds
        spent = run.seconds - set_up
        return spent / (run.steps - 1) if run.steps > 1 and spent > 0.5 * set_up else None

    def longest(self, direct, solver):
        """The converged run of most steps in the race of `direct`."""
        facts = {"table": direct.table, "backend": direct.backend, "columns": direct.columns}
        return max(self.all(part=solver, error=min(ERRORS), **facts), key=lambda r: r.steps or 0)


def _with(entry, **facts):
    return SimpleNamespace(**vars(entry) | facts)


def crossing(columns, ratios):
    """Where a ratio of times, the last of which is below 1, falls below 1 for good.

    Interpolates on log-log axes. None if it is below 1 from the start.
    """
    x, y = np.log(columns), np.log(ratios)
    for i in reversed(np.flatnonzero(y >= 0)):
        return np.exp(np.interp(0, [y[i + 1], y[i]], [x[i + 1], x[i]]))
    return None


def _crossover_cell(runs):
    runs = [run for run in runs if run.columns >= FEWEST_COMPARED]
    if not runs:
        return ""
    if not runs[-1].steps:
        return "not converged"
    if runs[-1].ratio >= 1:
        return "none"
    runs = [run for run in runs if run.steps]
    found = crossing([run.columns for run in runs], [run.ratio for run in runs])
    return rounded(found) if found else f"under {runs[0].columns:,}"


def crossovers(results, error=ERRORS[-1]):
    """Measured: the columns from which iteration stays faster than the normal equations."""

    def cell(widest, **facts):
        runs = results.all(**facts)
        cut_short = runs and runs[-1].columns < widest
        return _crossover_cell(runs) + (f" (to {runs[-1].columns:,})" if cut_short else "")

    rows, lines = [], list(product(SOLVERS, results.backends))
    for table in reversed(PENALTIES):
        for penalty in PENALTIES[table]:
            facts = {"table": table, "penalty": penalty, "error": error}
            if runs := results.all(**facts):
                cells = [cell(runs[-1].columns, part=s, backend=b, **facts) for s, b in lines]
                label = f"{table}, to {runs[-1].columns:,} columns"
                rows.append([label, _number(penalty), rounded(runs[-1].cond), *cells])
    return markdown(["Table", "alpha/m", "`cond`", *(f"{SHORT[s]}, {b}" for s, b in lines)], rows)


def extrapolated(results):
    """Extrapolated: crossovers on a tall table by `cond`, as a range over the backends."""

    def span(numbers):
        return " to ".join(dict.fromkeys(map(rounded, (min(numbers), max(numbers)))))

    found = (results.all(table="generated", backend=b, part="direct") for b in results.backends)
    widest, rows = [directs[-1] for directs in found if directs], []
    for solver, power in STEPS_GROW_AS.items():
        runs = [(d, results.longest(d, solver)) for d in widest]
        # Each with the columns that it takes for a direct fit to cost one step more.
        runs = [(r, d.columns * step / d.seconds) for d, r in runs if (step := results.per_step(r))]
        if runs:
            widths = (
                span([columns * run.steps * (cond / run.cond) ** power for run, columns in runs])
                for cond in CONDITION_NUMBERS
            )
            rows.append([SHORT[solver], span([columns for _, columns in runs]), *widths])
    heading = ["Solver", "`k`", *(f"`cond` {cond:,}" for cond in CONDITION_NUMBERS)]
    return markdown(heading, rows) if rows else ""


def steps(results):
    """The steps to the coarser error / the finer, which are the same on every backend."""

    def cell(**facts):
        runs = filter(None, (results.one(error=error, **facts) for error in ERRORS))
        return " / ".join(f"{r.steps:,}" if r.steps else f"over {r.limit:,}" for r in runs)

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
            names = "direct", "Gram product", "factorisation", f"{SOLVERS[0]}, one step"
            seconds = [part and part.seconds for part in (results.beside(direct, n) for n in names)]
            seconds += [results.per_step(results.longest(direct, solver)) for solver in SOLVERS]
            shape = f"{direct.rows:,} × {direct.columns:,}"
            rows.append([table, backend, shape, *map(duration, seconds)])
    heading = ["Table", "Backend", "m × p", "Normal equations", "Gram", "Factor", "Fit of 1 step"]
    return markdown([*heading, *(f"{SHORT[solver]} step" for solver in SOLVERS)], rows)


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

    def cell(backend, part):
        runs = [run for run in results.all(backend=backend, part=part) if run.first_call]
        return duration(max([0, *(run.first_call - run.seconds for run in runs)]) or None)

    parts = "direct", *(f"{solver}, one step" for solver in SOLVERS)
    rows = [[backend, *(cell(backend, part) for part in parts)] for backend in results.backends]
    return markdown(["Backend", "Normal equations", *SHORT.values()], rows)


def plot(results, folder):
    """Time against columns, to the finer error: a row for each table, a column for each backend."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    figure = Figure(figsize=(max(4 * len(results.backends), 9), 7.5), layout="constrained")
    grid = figure.subplots(2, len(results.backends), sharex=True, sharey="row", squeeze=False)
    colours = dict(zip(SOLVERS, ("#D55E00", "#0072B2"), strict=True))
    styles = (":", "--", "-")
    for row, table in zip(grid, reversed(PENALTIES), strict=True):
        for axes, backend in zip(row, results.backends, strict=True):
            axes.set(xscale="log", yscale="log", title=f"{table}, {backend}")
            axes.grid(color="0.92")
            axes.margins(y=0.12)  # room for the marks at the top edge
            facts = {"table": table, "backend": backend}
            _draw(axes, results.all(part="direct", **facts), color="black", linewidth=2.5, zorder=3)
            for solver, (penalty, style) in product(
                SOLVERS, zip(PENALTIES[table], styles, strict=True)
            ):
                runs = results.all(part=solver, penalty=penalty, error=min(ERRORS), **facts)
                _draw(axes, runs, color=colours[solver], linestyle=style)
            widths = results.widths(table)
            axes.set_xticks(widths, [f"{p:,}" for p in widths])
            axes.set_xticks([], minor=True)
        keys = [Line2D([], [], color="0.4", linestyle=style) for style in styles]
        labels = [f"alpha/m = {_number(penalty)}" for penalty in PENALTIES[table]]
        row[0].legend(keys, labels, loc="upper left", frameon=False)
        row[0].set_ylabel(f"seconds, to an error of {_power(min(ERRORS))}")
    for axes in grid[-1]:
        axes.set_xlabel("columns")
    named = {"normal equations": "black"} | colours
    keys = [Line2D([], [], color=c, label=name.replace("_", " ")) for name, c in named.items()]
    keys.append(Line2D([], [], color="0.4", marker="^", mfc="none", ls="", label="not converged"))
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    (folder / "img").mkdir(exist_ok=True)
    figure.savefig(folder / "img" / "crossover.png", dpi=90)
    return "![Time against columns for the three solvers, on log-log axes](img/crossover.png)"


def _draw(axes, runs, **style):
    """The runs that were given up stand at the top edge."""
    done, lost = [r for r in runs if r.seconds], [r.columns for r in runs if not r.seconds]
    axes.plot([r.columns for r in done], [r.seconds for r in done], marker="o", ms=3.5, **style)
    top = {"transform": axes.get_xaxis_transform(), "scaley": False, "color": style["color"]}
    axes.plot(lost, [0.97] * len(lost), "^", fillstyle="none", **top)


def _number(penalty):
    return f"{penalty:,g}"


def _power(error):
    return f"1e{round(np.log10(error))}"


#: What a page can ask for as `crossover NAME`, as it can for `plot`.
PARTS = {f.__name__: f for f in (crossovers, extrapolated, steps, times, exponents, compilation)}


def render(part, races, folder):
    return plot(Results(races), folder) if part == "plot" else PARTS[part](Results(races))


def everything(races):
    """Every table, under its docstring."""
    results = Results(races)
    yield f"\nThe crossover, to an error of {_power(min(ERRORS))}"
    for part in PARTS.values():
        yield f"\n{part.__doc__}\n\n{part(results)}"
    yield f"\nMeasured, to an error of {_power(max(ERRORS))}\n\n{crossovers(results, max(ERRORS))}"
