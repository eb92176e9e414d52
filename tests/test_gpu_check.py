"""How the GPU check ends, with small programs in place of its stages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu_check

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it signals process groups")

#: `python -m pytest` finds this first. It prints its last argument, signals if told to, and hangs.
STAGE = """
import os, signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
print(sys.argv[-1], flush=True)
if sys.argv[-1].startswith("SIG"):
    time.sleep(0.1)
    os.kill(os.getppid(), getattr(signal, sys.argv[-1]))
time.sleep(30)
"""

CHECK = """
import sys
from benchmarks import gpu_check as check
check.SECONDS_TO_STOP, check.libraries_with_a_gpu = 0, lambda: ["cupy-cuda"]
stages = [check.Stage(name, 20, [sys.argv[1]], required=False) for name in ("First", "Second")]
check.stages, sys.argv = lambda *_: stages, ["gpu_check"]
check.main()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pytest.py").write_text(STAGE)
    gpu_check.FOLDER.mkdir(parents=True)
    return gpu_check.FOLDER


@pytest.mark.parametrize("signal", ["SIGINT", "SIGTERM"])
def test_a_signal_ends_the_check_as_a_failure_with_a_report(folder, signal):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    assert subprocess.run([sys.executable, "-P", "-c", CHECK, signal], env=env).returncode == 1
    page = (folder / "report.md").read_text()
    assert "First: FAILED" in page
    assert "Second" not in page


@pytest.mark.parametrize(
    ("printed", "outcome"),
    [
        ("..s.x", "out of time"),
        ("..F.", "FAILED, and out of time"),
        (".E..   [ 40%]\n..", "FAILED, and out of time"),
    ],
)
def test_a_stage_that_is_killed_keeps_its_faults(folder, monkeypatch, printed, outcome):
    monkeypatch.setattr(gpu_check, "SECONDS_TO_STOP", 0)
    monkeypatch.setattr(gpu_check.Stage, "printed", lambda _: printed)
    assert gpu_check.Stage("Other", 0, [printed], required=False).run(0) == outcome


def test_half_written_figures_do_not_end_the_check(folder):
    (folder / "crossover.json").write_text(json.dumps({"benchmarks": []})[:-2])
    gpu_check.write_report(["cupy-cuda"], [])
    assert "cupy-cuda" in (folder / "report.md").read_text()
