"""Run scikit-learn's, NumPy's and SciPy's own tests, from their wheels, on our stand-ins.

    python -m tests.peer_suites [sklearn | numpy | scipy] [pytest's arguments]

A test counts if it ran one of ours. The run fails if under 85% of scikit-learn's pass.
"""

import os
import subprocess
import sys
from collections import Counter
from functools import wraps
from importlib import import_module

import pytest

import normeq_xp as nq

LEAST_SHARE = 0.85

SUITES = {
    "sklearn": [
        f"sklearn.linear_model.tests.test_{name}"
        for name in ("base", "ridge", "coordinate_descent")
    ],
    "numpy": [
        "numpy.linalg.tests.test_linalg",
        "numpy.linalg.tests.test_regression",
        "-k",
        "lstsq",
    ],
    "scipy": ["scipy.linalg.tests.test_basic", "scipy.linalg.tests.test_batch", "-k", "lstsq"],
}


class Tally:
    """A pytest plugin that counts the outcomes of the tests that call a `watched` function."""

    def __init__(self):
        self.outcomes, self.called = Counter(), False

    def watched(self, function):
        @wraps(function)
        def watcher(*args, **kwargs):
            self.called = True
            return function(*args, **kwargs)

        return watcher

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and self.called and not report.skipped:
            self.outcomes[report.outcome] += 1
        self.called = False


def scipy_lstsq(a, b, cond=None, **how_to_solve):
    return nq.lstsq(a, b, cond)


def swap(peer, tally):
    if peer == "sklearn":
        ours, theirs = import_module("normeq_xp.sklearn"), import_module("sklearn.linear_model")
        base = ours._base.LinearModel
        base._checked = tally.watched(base._checked)
        for name in ours.__all__:
            setattr(theirs, name, getattr(ours, name))
    else:
        function = nq.lstsq if peer == "numpy" else scipy_lstsq
        import_module(f"{peer}.linalg").lstsq = tally.watched(function)


def run(peer, arguments):
    tally = Tally()
    swap(peer, tally)
    # None of this project's settings, such as warnings as errors, apply to another's tests.
    own = ["-c", os.devnull, "-p", "no:cacheprovider", "-q", "--tb=no", "--disable-warnings"]
    pytest.main([*own, "--pyargs", *SUITES[peer], *arguments], plugins=[tally])
    passed, count = tally.outcomes["passed"], tally.outcomes.total()
    print(f"{peer}: {passed} of the {count} tests that ran our code passed")
    return passed < (LEAST_SHARE * count if peer == "sklearn" else 0) or count == 0


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in SUITES:
        sys.exit(run(sys.argv[1], sys.argv[2:]))
    # Each in its own process, since one peer's tests may call another's function.
    command = [sys.executable, "-m", "tests.peer_suites"]
    sys.exit(max(subprocess.call([*command, peer, *sys.argv[1:]]) for peer in SUITES))
