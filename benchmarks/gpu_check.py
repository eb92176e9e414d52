"""Run the CUDA tests and benchmarks, the most telling first, on whichever libraries see a GPU.

It installs nothing, ends within eight minutes, and rewrites build/gpu/report.md after each stage.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from tests import libraries

from . import report

FOLDER = Path("build/gpu")

#: Eight minutes, less the time to stop a stage and write the report.
SECONDS = 445

#: After Ctrl-C, pytest finishes its tests in hand and saves its results, or is killed after this.
SECONDS_TO_STOP = 12

#: Each worker holds a CUDA context for each library.
MOST_WORKERS = 12

ACCURACY = [f"tests/test_{name}.py" for name in ("accuracy", "nist", "long_tables")]

REGIONS = ["machine", "ratios GPU*", "crossover plot", "crossover crossovers", "crossover times"]

#: A failure or an error among pytest's dots, since a run that is killed prints no summary.
FAULT = re.compile(r"^[.sx]*[FE][.sxFE]*( +\[ *\d+%\])?$", re.MULTILINE)

INTERRUPTED = "FAILED, since it was interrupted"


class Stage(NamedTuple):
    name: str
    seconds: float  #: the most that it may take, if so much is left
    arguments: list[str]
    required: bool = True  #: whether the check fails if it runs out of time

    @property
    def file(self):
        return FOLDER / self.name.lower().replace(" ", "-")

    def run(self, seconds):
        """Its outcome in a word or two. What it prints goes to its log at once."""
        command = [sys.executable, "-u", "-m", "pytest", "-q", "--tb=short", *self.arguments]
        env = os.environ | ({"OMP_NUM_THREADS": "1"} if "-n" in command else {})
        with self.file.with_suffix(".log").open("w") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=env, start_new_session=True
            )
        try:
            return "FAILED" if process.wait(seconds) else "passed"
        except KeyboardInterrupt:
            return INTERRUPTED
        except subprocess.TimeoutExpired:
            pass
        finally:
            stop(process)
        failed = self.required or FAULT.search(self.printed())
        return "FAILED, and out of time" if failed else "out of time"

    def printed(self):
        return self.file.with_suffix(".log").read_text("utf-8", "replace")


def stop(process):
    """End a stage and its workers, if it still runs."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGINT)
        try:
            process.wait(SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            pass
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def stages(names, small):
    workers = ["-n", str(min(os.cpu_count(), MOST_WORKERS)), "--dist=worksteal"]
    workers = workers if find_spec("xdist") else []

    def tests(*paths):
        return [*paths, "-k", " or ".join(names), "--skip-missing", "-rfEs", *workers]

    def timed(name, chosen):
        saved = f"--benchmark-json={FOLDER / name}.json"
        options = ["--small"] * small
        return [f"benchmarks/test_{name}.py", "-k", " or ".join(chosen), saved, *options]

    first = ["tests/test_boston.py", *ACCURACY]
    return [
        Stage("Boston", 70, tests(first[0])),
        Stage("Accuracy", 150, tests(*ACCURACY)),
        Stage("Speed", 170, timed("backends", names)),
        Stage("Crossover", 80, timed("crossover", names[:1]), required=False),
        Stage("Other tests", SECONDS, tests(*(f"--ignore={f}" for f in first)), required=False),
    ]


def libraries_with_a_gpu():
    for name in (name for name in libraries.LOADERS if name.endswith("cuda")):
        try:
            yield libraries.load(name).name
        except pytest.skip.Exception as skip:
            print(f"Without {name}: {skip.msg}")


def write_report(names, outcomes):
    parts = [f"# GPU check of {', '.join(names)}"]
    regions = [region for region in REGIONS if "plot" not in region or find_spec("matplotlib")]
    parts += [f"<!-- benchmark: {region} -->\n<!-- end -->" for region in regions]
    for stage, outcome in outcomes:
        parts.append(f"## {stage.name}: {outcome}\n\n```text\n{stage.printed()[-6000:]}\n```")
    page = FOLDER / "report.md"
    page.write_text("\n\n".join(parts), "utf-8")
    if runs := [str(path) for path in FOLDER.glob("*.json") if is_whole(path)]:
        report.main([*runs, "--pages", str(page)])


def is_whole(path):
    """A stage that is killed may leave its figures empty, or half written."""
    try:
        return bool(json.loads(path.read_bytes()))
    except ValueError:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="rehearse on small tables")
    small, end = parser.parse_args().small, time.monotonic() + SECONDS
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the libraries share the card
    if not (names := list(libraries_with_a_gpu())):
        sys.exit("This check needs a GPU, and a CUDA build of CuPy, PyTorch or JAX.")
    if not find_spec("pytest_benchmark"):
        print("Without pytest-benchmark: the tests will run, but the timed stages will fail.")
    # Stages have their own session, which only we can stop. In a background job they would
    # also inherit an ignored SIGINT, and be killed without saving their results.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for stale in FOLDER.glob("*.json"):
        stale.unlink()
    outcomes = []
    for stage in stages(names, small):
        start = time.monotonic()
        outcomes.append((stage, stage.run(min(stage.seconds, end - start))))
        print(f"{stage.name}: {outcomes[-1][1]}, {time.monotonic() - start:.0f} s", flush=True)
        write_report(names, outcomes)
        if outcomes[-1][1] == INTERRUPTED:
            break
    sys.exit(any(outcome.startswith("FAILED") for _, outcome in outcomes))


if __name__ == "__main__":
    main()
