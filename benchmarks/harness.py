"""Time contestants on one task in alternation, and compare each with ours round by round.

A benchmark is a test that calls the `race` fixture once:

    def test_ols(race, library):
        A, b = library.asarray(X), library.asarray(y)
        race(
            f"ols, 1,000 × 10, {library.name}",
            {OURS: lambda: nq.ols(A, b).coef, "peer": lambda: peer(A, b)},  # ours comes first
            lambda name, coef: assert_allclose(to_numpy(coef), expected),
        )

`library` is optional. It repeats the benchmark on each of `BACKENDS` that is installed; the mark
`backends("numpy", "jax")` narrows that to those libraries, on any device. A benchmark marked
`large` runs only with `--large`. `--benchmark-json=FILE` saves a run for `benchmarks.report`.
"""

import sys
import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from statistics import median

import numpy as np

#: Names in `tests.libraries`.
BACKENDS = ("numpy", "jax", "torch", "cupy-cuda", "jax-cuda", "torch-cuda")

OURS = "normeq_xp"

#: Seconds. A shorter call is repeated for this long, and so is timed with warm caches.
SHORTEST_TURN = 0.03

#: Seconds. A first call this long gains nothing from warming up, and counts as a round.
LONG_CALL = 3

#: A peer leaves the race once the spread of its ratio is this small, or its time is up.
SETTLED = 0.05
FEWEST_ROUNDS, FEWEST_TO_SETTLE, MOST_ROUNDS = 3, 7, 101

#: A patient race goes into overtime until the spread is this small.
REPEATABLE = 0.1

#: Overtime ends at this many times a contestant's seconds, even short of `FEWEST_ROUNDS`.
OVERTIME, PATIENT_OVERTIME = 2, 12

#: The process is at rest if it uses under this share of a core, in a nap as long as a clock tick.
IDLE_SHARE, NAP, MOST_NAPS = 0.2, 0.01, 30


@dataclass
class Contestant:
    call: Callable
    times: list[float] = field(default_factory=list)  #: one for each round
    spent: float = 0.0  #: on those rounds, rests and repeats included
    first_call: float = 0.0
    fastest: float = np.inf
    answer: object = None

    def time_a_call(self):
        start = time.perf_counter()
        answer = finished(self.call())
        seconds, self.answer = time.perf_counter() - start, answer
        self.fastest = min(self.fastest, seconds)
        return seconds

    def warm_up(self, compiles):
        rest()
        self.first_call = self.time_a_call()
        if self.first_call > LONG_CALL and not compiles:
            self.times, self.spent = [self.first_call], self.first_call

    def take_turn(self, fewest_calls):
        start, calls = time.perf_counter(), []
        rest()
        # By the fastest call yet, so that one which is interrupted does not end the turn.
        while len(calls) < max(SHORTEST_TURN / self.fastest, fewest_calls):
            calls.append(self.time_a_call())
        self.times.append(median(calls[1:] or calls))
        self.spent += time.perf_counter() - start

    def against(self, ours):
        """The median of its time over ours in the same round, and the spread of that median.

        The spread is half the width of a 95% interval, as a share. One round gives none.
        """
        ratios = np.divide(self.times, ours.times[: len(self.times)])
        reach = min(len(ratios) ** -0.5, 0.5)  # two standard errors of the median's rank
        low, middle, high = np.quantile(ratios, [0.5 - reach, 0.5, 0.5 + reach])
        return float(middle), float(np.sqrt(high / low) - 1) if len(ratios) > 1 else None


def alternate(ours, peers, seconds, effort=1.0, fewest_calls=1, patient=False):
    """Run rounds until no peer is left. Each contestant has about `effort * seconds` in all."""

    def is_done(peer):
        spent, spread = max(peer.spent, ours.spent), peer.against(ours)[1]
        if rounds < FEWEST_ROUNDS or (patient and spread > REPEATABLE):
            return spent > (PATIENT_OVERTIME if patient else OVERTIME) * seconds
        return (rounds >= FEWEST_TO_SETTLE and spread <= SETTLED) or spent > effort * seconds

    for rounds in range(1, MOST_ROUNDS + 1):
        for contestant in ours, *peers:
            if len(contestant.times) < rounds:
                contestant.take_turn(fewest_calls)
        if not (peers := [peer for peer in peers if not is_done(peer)]):
            break


def race(benchmark, group, calls, check, *, seconds, compiles=(), **options):
    """Time `calls`, a dictionary by name with ours first, and save an entry for each.

    Args:
        check: gets each name and its last answer, in order, and asserts. A race with a wrong
            answer saves nothing. A dictionary that it returns is saved, and its `note` is shown.
        compiles: the names whose first call compiles. That is reported apart, however long.
        options: for `alternate`.
    """
    benchmark._mode = "race"  # or it would warn that it is unused: its copies hold the entries
    contestants = {name: Contestant(call) for name, call in calls.items()}
    for name, contestant in contestants.items():
        contestant.warm_up(name in compiles)
    ours, *peers = contestants.values()
    if benchmark.enabled:
        alternate(ours, peers, seconds, **options)
    checked = {name: check(name, each.answer) or {} for name, each in contestants.items()}
    for name, contestant in contestants.items() if benchmark.enabled else ():
        facts = checked[name] | {"contestant": name}
        if name in compiles:
            facts["first_call"] = contestant.first_call
        if contestant is not ours:
            facts["ratio"], facts["spread"] = contestant.against(ours)
        _save(benchmark, group, contestant.times, facts)


def _save(benchmark, group, times, facts):
    """pytest-benchmark has no public way to take several entries from one test."""
    entry = copy(benchmark)
    entry.group, entry.extra_info, entry.name = group, facts, facts["contestant"]
    entry.fullname += f" {entry.name}"
    stats = entry._make_stats(iterations=1)
    for seconds in times:
        stats.update(seconds)


def installed(calls, needs):
    """`calls`, less those whose module in `needs` is missing. No clock runs during the imports."""
    missing = {name for name, module in needs.items() if not find_spec(module.partition(".")[0])}
    for name in calls.keys() & needs.keys() - missing:
        import_module(needs[name])
    return {name: call for name, call in calls.items() if name not in missing}


def rest():
    """Wait for BLAS's threads, which spin after a call and would take a core from the next."""
    for _ in range(MOST_NAPS):
        used = time.process_time()
        time.sleep(NAP)
        if time.process_time() - used < IDLE_SHARE * NAP:
            return


def finished(result):
    """`result`, once every asynchronous device has computed it."""
    if (jax := sys.modules.get("jax")) and not isinstance(result, np.ndarray | np.generic):
        jax.block_until_ready(result)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    if (cupy := sys.modules.get("cupy")) and cupy.is_available():
        cupy.cuda.Device().synchronize()
    return result
