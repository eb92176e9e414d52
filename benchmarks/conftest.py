"""The fixtures, options and summary of the benchmarks. `harness` says how to use them."""

import os
from functools import partial
from importlib import metadata
from importlib.util import find_spec

import pytest
from threadpoolctl import threadpool_info

from tests import libraries

from . import harness

#: Recorded with each run, if installed.
PACKAGES = [
    "numpy",
    "scipy",
    "jax",
    "torch",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "dask",
    "scikit-learn",
    "statsmodels",
    "glum",
    "himalaya",
    "lineax",
    "optax",
]

if find_spec("jax"):
    import jax

    jax.config.update("jax_enable_x64", True)

gpus_used = set()


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="add the benchmarks marked large")
    parser.addoption("--seed", type=int, default=0, help="other sizes for the sweep, unless 0")
    parser.addoption("--small", action="store_true", help="rehearse the GPU's on small tables")
    parser.addoption("--back-to-back", action="store_true", help="no pause before a timed call")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: runs only with --large")
    config.addinivalue_line("markers", "backends(*names): the libraries that `library` gives")


def pytest_generate_tests(metafunc):
    if "library" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("backends")
        names = [name for name in harness.BACKENDS if not mark or name.startswith(mark.args)]
        metafunc.parametrize("library", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--large"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("large")])
        items[:] = [item for item in items if not item.get_closest_marker("large")]


@pytest.fixture
def library(request):
    library = libraries.load(request.param)
    if library.name.endswith("cuda"):
        gpus_used.add(_gpu_name(library))
    if library.name.startswith("cupy"):
        library.asarray([0.0]).device.use()  # the peers need that, and so does the clock
    with library.settings():
        yield library


@pytest.fixture
def race(benchmark, pytestconfig):
    """`harness.race`, without its first argument."""
    pause = 0 if pytestconfig.getoption("--back-to-back") else harness.PAUSE
    return partial(harness.race, benchmark, pause=pause)


def _gpu_name(library):
    device = library.asarray([0.0]).device
    if library.name.startswith("jax"):
        return device.device_kind
    if library.name.startswith("torch"):
        return pytest.importorskip("torch").cuda.get_device_name(device)
    runtime = pytest.importorskip("cupy").cuda.runtime
    return runtime.getDeviceProperties(device.id)["name"].decode()


def pytest_benchmark_update_machine_info(machine_info):
    installed = {package.name: package.version for package in metadata.distributions()}
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    del machine_info["node"]  # a run may be published, and the host's name says nothing of speed
    machine_info.update(
        versions={name: installed[name] for name in PACKAGES if name in installed},
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        blas=sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools}),
        gpus=sorted(gpus_used),
    )


def pytest_benchmark_group_stats(config):
    """Leave out pytest-benchmark's own long tables, unless they are asked for."""
    return None if config.getoption("verbose") > 0 or config.getoption("benchmark_compare") else []


def pytest_terminal_summary(terminalreporter, config):
    done = [b for b in config._benchmarksession.benchmarks if b and not b.has_error]
    timings = [harness.Timing.of(b.as_dict()) for b in done if "contestant" in b.extra_info]
    swept = [timing for timing in timings if timing.group.startswith("sweep: ")]
    timings = [timing for timing in timings if timing not in swept]
    if timings:
        terminalreporter.section("median time, its ratio to ours, and the untimed first call")
    for group, members in harness.ratios(timings):
        terminalreporter.line(group, bold=True)
        for timing, ratio in members:
            first = timing.facts.get("first_call")
            cells = (
                f"  {timing.name:<44}{harness.duration(timing.seconds):>10}",
                f"{ratio:9.2f}×" if ratio else " " * 10,
                f"{harness.duration(first) if first else '':>10}",
                timing.facts.get("note", ""),
            )
            terminalreporter.line("  ".join(cells).rstrip())
    if swept:
        terminalreporter.section("the sweep, worst first: our time, and the best peer's over it")
    for group, ours, peer, ratio in harness.worst_first(swept):
        task, seconds = group.removeprefix("sweep: "), harness.duration(ours.seconds)
        terminalreporter.line(f"{task:<58}{seconds:>10}{ratio:8.2f}×  {peer.name}")
