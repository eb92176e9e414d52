"""The package bounds its own compiled programs, and leaves the caller's alone."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from normeq_xp._backends import jax_programs  # noqa: E402

KEPT = 2


@pytest.fixture
def traces(monkeypatch):
    """Room for `KEPT` small programs; and the shapes that `small` has been traced for."""
    monkeypatch.setattr(jax_programs, "MOST_OPERATIONS", KEPT * jax_programs.FEWEST_OPERATIONS)
    for name in "_COMPILED", "_STAGED":
        monkeypatch.setattr(jax_programs, name, jax_programs._Programs())
    TRACES.clear()
    return TRACES


TRACES = []


def small(x):
    TRACES.append(x.shape)
    return jax.lax.sin(x).sum()


def call(x):
    return jax_programs.call_compiled(small, x)


def ones(*shape):
    return jax.device_put(np.ones(shape))


def machine_code_maps():
    gc.collect()
    return Path("/proc/self/maps").read_text().count(" r-xp ")


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on maps is Linux's")
@pytest.mark.parametrize(
    "run",
    [
        lambda n: call(ones(n)),
        lambda n: jax.grad(call)(ones(n)),
        lambda n: jax.vmap(call)(ones(n, 3)),
        lambda n: jax.jit(lambda x: call(x))(ones(n)),
    ],
    ids=["eager", "grad", "vmap", "jit"],
)
def test_new_shapes_free_the_memory_maps_of_old_ones(traces, run):
    for n in range(2, 2 + KEPT):
        run(n)
    before = machine_code_maps()
    for n in range(10, 14):
        run(n)
    leaked = 4 if jax.__version_info__ < (0, 8, 2) else 0  # their `grad` keeps one for each shape
    assert machine_code_maps() <= before + leaked
    assert len(jax_programs._STAGED.kept) <= KEPT


def test_programs_in_use_and_the_callers_own_stay(traces):
    own = jax.jit(lambda x: small(x))
    for n in range(10, 14):
        own(ones(2)), call(ones(3)), call(ones(n))
    assert traces == [(2,), (3,), (10,), (11,), (12,), (13,)]


def test_the_first_call_of_a_process_leaves_the_callers_programs():
    script = """
import jax, normeq_xp as nq
traces = []
own = jax.jit(lambda x: traces.append(x))
own(1.0), nq.mse(jax.numpy.ones(2), jax.numpy.ones(2)), own(1.0)
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
