"""The Boston study runs, and its page shows what it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "study.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pictures")


@pytest.fixture(scope="module")
def printed(folder):
    # On matrices this small, BLAS's threads only take cores from other tests.
    settings = {"MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    command = [sys.executable, "-W", "error", ROOT / "examples" / "boston_study.py", folder]
    environment = os.environ | settings | {"PYTHONPATH": str(ROOT)}
    return subprocess.check_output(command, env=environment, encoding="utf-8")


def test_the_page_quotes_the_output(printed):
    blocks = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    assert len(blocks) == 5
    for line in "".join(blocks).splitlines():
        if not re.search("normeq_xp|steps", line):  # these two kinds depend on rounding
            assert line in printed


def test_the_page_shows_every_picture(printed, folder):
    assert {path.name for path in folder.iterdir()} == set(re.findall(r"\(img/(.*?)\)", PAGE))


def test_we_reach_the_optimum_where_the_textbook_lines_miss(printed):
    scaled, raw = (line.split()[1:] for line in printed.splitlines() if "normeq_xp" in line)
    assert scaled[:2] == raw[:2] == ["normeq_xp", "2.4483"]
    assert raw[2::2] == ["inv", "solve", "pinv"]
    assert "2.4483" not in raw[3::2]


def test_gradient_descent_reaches_the_direct_fit(printed):
    assert float(re.search(r"come within (\S+)", printed)[1]) < 1e-6
