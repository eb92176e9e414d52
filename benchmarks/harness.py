"""Time named contestants on one task, and compare each with ours.

A benchmark is a test that calls the `race` fixture once:

    @pytest.mark.parametrize("name", SOLVERS)
    def test_ols(race, library, name):
        A, b = library.asarray(X), library.asarray(y)
        race(
            f"ols, 1,000 × 10, {library.name}",  # the group: one task, shared by its contestants
            name,  # ours is the first whose name starts with "normeq_xp"
            lambda: SOLVERS[name](A, b),
            check=lambda coef: assert_allclose(to_numpy(coef), expected),
        )

`library` is optional. It repeats the benchmark on each of `BACKENDS` that is installed; the mark
`backends("numpy", "jax")` narrows that to those libraries, on any device. A benchmark marked
`large` runs only with `--large`. `--benchmark-json=FILE` saves a run for `benchmarks.report`.
"""

import sys
import time
from typing import NamedTuple

#: Names in `tests.libraries`.
BACKENDS = ("numpy", "jax", "torch", "cupy-cuda", "jax-cuda", "torch-cuda")

OURS = "normeq_xp"

#: Seconds. BLAS threads spin for a while after a call, and take a core from the next one.
PAUSE = 0.3


def race(benchmark, group, name, call, *, check, rounds=3, pause=PAUSE, warm_up=True, **facts):
    """Time `call()`, give its result to `check`, which asserts, and return that result.

    Args:
        rounds: the number of timed calls. Their median is reported.
        pause: seconds of rest before each; 0 runs them back to back.
        warm_up: make a first call, which compiles and fills caches, and record its time apart.
        facts: saved with the timing, as is a dictionary that `check` returns. A `note` is shown,
            and a call that is `unfinished` gets no ratio.
    """
    benchmark.group = group
    benchmark.extra_info.update(facts, contestant=name, pause=pause)
    if warm_up:
        start = time.perf_counter()
        finished(call())
        benchmark.extra_info["first_call"] = time.perf_counter() - start
    result = benchmark.pedantic(
        lambda: finished(call()), setup=lambda: time.sleep(pause), rounds=rounds
    )
    benchmark.has_error = True  # a wrong answer has no time
    benchmark.extra_info.update(check(result) or {})
    benchmark.has_error = False
    return result


def finished(result):
    """`result`, once every asynchronous device has computed it."""
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    if (cupy := sys.modules.get("cupy")) and cupy.is_available():
        cupy.cuda.Device().synchronize()
    return result


class Timing(NamedTuple):
    group: str
    name: str
    seconds: float
    facts: dict

    @staticmethod
    def of(saved):
        """From an entry of pytest-benchmark's JSON."""
        facts = saved["extra_info"]
        return Timing(saved["group"], facts["contestant"], saved["stats"]["median"], facts)


def ratios(timings):
    """For each group, its timings, each with its ratio to ours, or None if ours did not run."""
    groups = {}
    for timing in timings:
        groups.setdefault(timing.group, []).append(timing)
    for group, members in groups.items():
        ours = next((t.seconds for t in members if t.name.startswith(OURS)), None)
        yield (
            group,
            [
                (t, t.seconds / ours if ours and not t.facts.get("unfinished") else None)
                for t in members
            ],
        )


def worst_first(timings):
    """For each group, its name, our timing, the fastest peer's, and the ratio of those."""
    races = [
        (group, ours, *min(peers, key=lambda peer: peer[1]))
        for group, members in ratios(timings)
        for ours in [t for t, _ in members if t.name.startswith(OURS)][:1]
        if (peers := [(t, ratio) for t, ratio in members if ratio and t is not ours])
    ]
    return sorted(races, key=lambda race: race[-1])


def duration(seconds):
    """Three digits and a unit."""
    for unit, size in ("µs", 1e-6), ("ms", 1e-3), ("s", 1):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.0f} s"


def markdown(heading, rows):
    """A table, without the columns that are empty throughout."""
    used = [i for i in range(len(heading)) if any(row[i] != "" for row in rows)]
    lines = [heading, ["---"] * len(heading), *rows]
    cells = ([str(line[i]).replace("|", r"\|") for i in used] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
