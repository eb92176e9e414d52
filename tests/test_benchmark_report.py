"""The command that writes a saved benchmark run into the docs."""

import json

import pytest

from benchmarks import report
from benchmarks.crossover import ERRORS, PENALTIES, SOLVERS

MACHINE = {
    "cores": 2,
    "cpu": {},
    "machine": "abacus",
    "python_version": "3",
    "blas": [],
    "versions": {},
    "gpus": [],
}


def entry(group, name, seconds, **facts):
    return {
        "group": group,
        "stats": {"median": seconds},
        "extra_info": {"contestant": name} | facts,
    }


def rendered(folder, entries, *regions):
    run, page = folder / "run.json", folder / "page.md"
    run.write_text(json.dumps({"machine_info": MACHINE, "benchmarks": entries}))
    page.write_text("".join(f"<!-- benchmark: {r} -->\nold\n<!-- end -->\n" for r in regions))
    report.main([str(run), "--pages", str(page)])
    return page.read_text("utf-8")


def test_regions_get_ratios_to_ours_and_the_others_are_kept(tmp_path):
    entries = [entry("ols", "peer", 0.5), entry("ols", "normeq_xp", 0.2), entry("x", "other", 1)]
    text = rendered(tmp_path, entries, "ratios ol*", "grid ols", "ratios absent", "machine")
    assert "| ols | peer | 500 ms | 2.5× |" in text
    assert "| ols | 500 ms (2.5×) | 200 ms |" in text
    assert "2 cores of abacus" in text
    assert ("other" in text, text.count("\nold\n")) == (False, 1)


def test_the_worst_ratio_to_a_fastest_peer_comes_first(tmp_path):
    times = {"a": (1, 8, 4), "b": (2, 1, 3)}
    names = "normeq_xp", "one", "two"
    entries = [entry(f"s: {g}", *t) for g in times for t in zip(names, times[g], strict=True)]
    text = rendered(tmp_path, entries, "worst s: *")
    assert "| b | 2 s | one | 0.5× |\n| a | 1 s | two | 4× |" in text


def ideal_machine():
    """A direct fit takes p³ and a step p², so a solver of n steps breaks even at n columns."""
    for table in PENALTIES:
        for p in 600, 2400:
            facts = {"table": table, "backend": "ideal", "rows": 2 * p, "columns": p}
            group = f"crossover: {table} {p}"
            for part in "direct", "Gram product", "factorisation":
                yield entry(group, part, p**3, part=part, first_call=p**3, **facts)
            for solver in SOLVERS:
                for penalty, steps in zip(PENALTIES[table], (100, 1500, 9000), strict=True):
                    for error in ERRORS:
                        run = {"part": solver, "penalty": penalty, "error": error, "cond": 10}
                        run |= {"steps": steps, "limit": 10**4, "unfinished": False}
                        run |= {"first_step": p**2, "first_step_cold": p**2}
                        yield entry(group, str(run), steps * p**2, **facts, **run)


def test_crossovers_and_exponents_of_an_ideal_machine(tmp_path):
    pytest.importorskip("matplotlib")
    regions = [f"crossover {part}" for part in report.crossover_report.PARTS]
    text = rendered(tmp_path, list(ideal_machine()), *regions)
    assert "| generated | GD | 10 | 10 | 1e-3 | under 600 |" in text
    assert "| generated | GD | 1 | 10 | 1e-3 | 1,500 |" in text
    assert "| generated | GD | 0.1 | 10 | 1e-3 | 9,000 (extrapolated) |" in text
    assert "| ideal | 2.00 | 3.00 | 3.00 |" in text
    assert "| ideal | CG | p / 1 | 9,000 | 27,000 | 90,000 | 900,000 |" in text
    assert (tmp_path / "img" / "crossover.png").stat().st_size > 0
