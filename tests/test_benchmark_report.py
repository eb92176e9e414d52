"""The benchmarks' rounds, on a simulated clock, and the command that writes a run into the docs."""

import json
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import harness, report
from benchmarks.crossover import ERRORS, PENALTIES, SOLVERS

MACHINE = {
    "cores": 2,
    "cpu": {},
    "machine": "abacus",
    "python_version": "3",
    "blas": [],
    "versions": {},
    "gpus": [],
    "threads": 2,
    "seed": 0,
}


class Machine:
    """It slows by half over ten seconds, and a call takes thrice as long after another's."""

    def __init__(self, monkeypatch, noise=0.0):
        self.now, self.last, self.noise, self.rng = 0.0, None, noise, np.random.default_rng(0)
        monkeypatch.setattr(harness, "time", SimpleNamespace(perf_counter=lambda: self.now))
        monkeypatch.setattr(harness, "rest", lambda: None)

    def contestant(self, seconds):
        def call():
            cold = min(2 * seconds, 1e-3) * (self.last is not call)
            slowness = 1.5 ** (self.now / 10) * self.rng.lognormal(sigma=self.noise)
            self.now, self.last = self.now + (seconds + cold) * slowness, call

        return harness.Contestant(call)


@pytest.mark.parametrize("seconds", [1e-4, 0.1])
def test_a_ratio_outlasts_drift_and_cold_caches(monkeypatch, seconds):
    ours, *peers = map(Machine(monkeypatch).contestant, (seconds, 2 * seconds, 3 * seconds))
    harness.alternate(ours, peers, seconds=10)
    assert [peer.against(ours)[0] for peer in peers] == pytest.approx([2, 3], rel=0.03)


def test_noise_takes_more_rounds_and_shows_in_the_spread(monkeypatch):
    ours, peer, slow = map(Machine(monkeypatch, noise=0.2).contestant, (0.04, 0.08, 3.0))
    harness.alternate(ours, [peer, slow], seconds=1)
    ratio, spread = peer.against(ours)
    assert len(peer.times) > harness.FEWEST_TO_SETTLE
    assert spread > harness.SETTLED
    assert ratio == pytest.approx(2, rel=spread)
    assert (len(slow.times), slow.against(ours)[1]) == (1, None)


def test_a_patient_race_goes_on_until_its_ratios_repeat(monkeypatch):
    ours, peer, slow = map(Machine(monkeypatch, noise=0.2).contestant, (0.04, 0.08, 3.0))
    harness.alternate(ours, [peer], seconds=1, patient=True)
    assert peer.spent > 2
    assert peer.against(ours)[1] <= harness.REPEATABLE
    harness.alternate(ours, [slow], seconds=2, patient=True)
    assert len(slow.times) >= harness.FEWEST_ROUNDS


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


def race(group, ours, **ratios):
    peers = (entry(group, name, r * ours, ratio=r, spread=0.04) for name, r in ratios.items())
    return [entry(group, "normeq_xp", ours), *peers]


def test_regions_get_ratios_to_ours_and_the_others_are_kept(tmp_path):
    entries = race("ols", 0.2, peer=2.5) + race("x", 1, other=1)
    text = rendered(tmp_path, entries, "ratios absent", "ratios ol*", "grid ols", "machine")
    assert "|  | peer | 500 ms | 2.5× ±4% |" in text
    assert "| ols | 200 ms | 2.5× ±4% |" in text
    assert "2 cores of abacus" in text
    assert ("other" in text, text.count("\nold\n")) == (False, 1)


def test_figures_from_another_machine_keep_its_name(tmp_path):
    text = rendered(tmp_path, race("ols", 1, peer=2), "ratios GPU*", "machine", "grid ols")
    assert ("abacus" in text, text.count("\nold\n")) == (False, 2)


def test_the_losses_are_listed_worst_first_and_the_rest_counted(tmp_path):
    ratios = {"a": (8, 0.9), "b": (0.5, 3), "c": (3, 1.5), "d": (2, 5)}
    entries = [e for g, (a, b) in ratios.items() for e in race(f"s: {g}", 2, one=a, two=b)]
    text = rendered(tmp_path, entries, "worst s: *")
    assert "| b | 2 s | one | 0.50× ±4% |\n| a | 2 s | two | 0.90× ±4% |\n\n" in text
    assert "fastest in 2 of the 4 tasks, and at least twice as fast as every peer in 1." in text


def ideal_machine():
    """A direct fit takes p³ and a step p², so a solver of n steps breaks even at n columns."""
    for table, p in product(PENALTIES, (600, 2400)):
        runs = [
            {"part": solver, "penalty": penalty, "error": error, "steps": steps}
            | {"cond": 10, "limit": 10**4}
            for solver, error in product(SOLVERS, ERRORS)
            for penalty, steps in zip(PENALTIES[table], (100, 1500, 9000), strict=True)
        ]
        lost = [runs.pop(5) | {"steps": None}]  # gradient descent's hardest
        runs += [{"part": f"{solver}, one step", "steps": 1} for solver in SOLVERS]
        runs += [{"part": part, "steps": p} for part in ("Gram product", "factorisation")]
        group = f"crossover: {table} {p}"
        facts = {"table": table, "backend": "ideal", "rows": 2 * p, "columns": p}
        yield entry(group, "direct", p**3, part="direct", given_up=lost, **facts)
        for run in runs:
            yield entry(
                group, str(run), run["steps"] * p**2, ratio=run["steps"] / p, **facts, **run
            )


def test_crossovers_and_exponents_of_an_ideal_machine(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    regions = [f"crossover {part}" for part in ("plot", *report.crossover_report.PARTS)]
    text = rendered(tmp_path, list(ideal_machine()), *regions)
    assert "| generated, to 2,400 columns | 10 | 10 | under 600 | under 600 |" in text
    assert "| generated, to 2,400 columns | 1 | 10 | 1,500 | 1,500 |" in text
    assert "| generated, to 2,400 columns | 0.1 | 10 | not converged | none |" in text
    assert "| ideal | 2.00 | 3.00 | 3.00 |" in text
    assert "| GD | 1.0 | 1,500 | 150,000 | 15,000,000 |" in text
    assert "| CG | 1.0 | 9,000 | 90,000 | 900,000 |" in text
    assert (tmp_path / "img" / "crossover.png").stat().st_size > 0
    report.main([str(tmp_path / "run.json"), "--print"])
    assert "| 0.1 | 10 | none | none |" in capsys.readouterr().out  # to the coarser error
