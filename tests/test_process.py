"""The package leaves the process as it found it, and waits for a device only a few times."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import normeq_xp as nq
from normeq_xp._backends import host


def test_import_and_use_load_no_optional_dependency():
    optional = "jax torch cupy dask sklearn matplotlib pandas polars pyarrow"
    program = (
        "import sys, normeq_xp; normeq_xp.ols([0, 1, 2], [0, 1, 3]);"
        f"print([name for name in {optional.split()} if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"[]"


@pytest.mark.parametrize("x64", [False, True])
def test_settings_are_left_alone(x64):
    jax = pytest.importorskip("jax")

    def settings():
        flags = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
        return flags, list(warnings.filters), np.geterr()

    with jax.enable_x64(x64):
        before = settings()
        nq.ols(jax.numpy.arange(3.0), [0, 1, 3], method="cholesky")
        nq.ols([0, 0, 0], [0, 1, 3])
        assert settings() == before


FAULTS = """
import resource, numpy as np, normeq_xp as nq, threadpoolctl

rng = np.random.default_rng(0)
X = rng.standard_normal({shape}, dtype="{dtype}")
y = X[:, 0] + X[:, 1]
X[:, 1] *= {spread}
X[:, 1] += X[:, 0]
with threadpoolctl.threadpool_limits(1):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert nq.ols(X, y, degree={degree}).ok
    print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's page faults")
@pytest.mark.parametrize(
    ("shape", "dtype", "spread", "degree"),
    [
        ((300_000, 50), "float64", 1, 1),
        ((300_000, 50), "float32", 1, 1),
        ((300_000, 50), "float64", 1e-6, 1),
        ((300_000, 5), "float64", 1, 3),
    ],
    ids=["plain", "widened", "ill-conditioned", "expanded"],
)
def test_a_pass_does_not_fault_its_blocks_in_again(shape, dtype, spread, degree):
    """In a new process, since an allocator that has freed large arrays keeps more."""
    program = FAULTS.format(shape=shape, dtype=dtype, spread=spread, degree=degree)
    one_pass = 300_000 * 50 * 8
    assert int(subprocess.check_output([sys.executable, "-c", program])) < one_pass / 3


@pytest.mark.parametrize("order", "CF")
def test_a_kernel_may_keep_the_arrays_that_it_makes(order):
    X = np.asarray(np.random.default_rng(0).normal(size=(40_000, 30)), order=order)[None]
    views = host.fold_rows(lambda a: [host.joined([a, a])[..., 30:]], list.__add__, X, 60)
    assert len(views) > 4
    assert np.array_equal(np.concat(views, axis=1), X)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("sizes", [1, 30], ids=["even", "uneven"])
@pytest.mark.parametrize("shape", [(5000, 20), (300, 50, 8), (20, 500)], ids=str)
def test_a_well_conditioned_fit_seldom_waits_for_the_device(monkeypatch, shape, sizes, alpha):
    xp = pytest.importorskip("array_api_strict")
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * np.geomspace(1, sizes, shape[-1])
    y, weights = rng.normal(size=shape[:-1]), rng.uniform(1, 2, shape[:-1])
    X, y, weights, device_alpha = (
        xp.asarray(a, device=xp.Device("device1")) for a in (X, y, weights, alpha)
    )
    waits = []
    for name in "__bool__", "__int__", "__float__", "__index__":
        read = getattr(type(X), name)
        monkeypatch.setattr(type(X), name, lambda a, read=read: (waits.append(a), read(a))[1])
    nq.ridge(X, y, alpha, weights=weights)
    most = 5 + (shape[-1] > shape[-2] and alpha == 0)  # the first wide rung needs a penalty
    assert 1 <= len(waits) <= most
    waits.clear()
    nq.ridge(X, y, device_alpha, weights=weights)
    assert len(waits) <= most + 1  # one more, to refuse a negative alpha
