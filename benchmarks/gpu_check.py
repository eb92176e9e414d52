"""Run the CUDA tests and benchmarks on CuPy, JAX and PyTorch, and write a report."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import libraries

from . import report

FOLDER = Path("build/gpu")


def timed(name):
    return [f"benchmarks/test_{name}.py", "--large", "--benchmark-json", FOLDER / f"{name}.json"]


#: The tests, then the benchmarks, with the seconds that each may take: under eight minutes in all.
STAGES = {
    "Tests": (["tests", "-n", "6", "-rfEs"], 170),
    "Benchmarks": (timed("backends"), 120),
    "Crossover": (timed("crossover"), 170),
}

REGIONS = [
    "machine",
    "ratios backend*",
    "crossover plot",
    "crossover crossovers",
    "crossover times",
]


def missing_libraries():
    for name in libraries.LOADERS:
        try:
            if name.endswith("cuda"):
                libraries.load(name)
        except pytest.skip.Exception as skip:
            yield skip.msg


def run(arguments, seconds):
    """Whether the stage passed, and the end of what it printed."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return False, f"Stopped after {seconds} s."
    return done.returncode == 0, (done.stdout + done.stderr)[-6000:]


def main():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the three libraries share the card
    if missing := list(missing_libraries()):
        sys.exit("This check needs a GPU, and CUDA builds of all three:\n  " + "\n  ".join(missing))
    FOLDER.mkdir(parents=True, exist_ok=True)
    for stale in FOLDER.glob("*.json"):
        stale.unlink()
    results = {stage: run(*how) for stage, how in STAGES.items()}

    parts = ["# GPU check", *(f"<!-- benchmark: {region} -->\n<!-- end -->" for region in REGIONS)]
    for stage, (passed, output) in results.items():
        parts.append(f"## {stage}: {'passed' if passed else 'FAILED'}\n\n```text\n{output}\n```")
    page = FOLDER / "report.md"
    page.write_text("\n\n".join(parts), "utf-8")
    if runs := [str(path) for path in FOLDER.glob("*.json") if path.stat().st_size]:
        report.main([*runs, "--pages", str(page)])
    print(f"Wrote {page}")
    sys.exit(not all(passed for passed, _ in results.values()))


if __name__ == "__main__":
    main()
