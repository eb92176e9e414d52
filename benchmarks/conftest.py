"""The fixtures, options and summary of the benchmarks. `harness` says how to use them."""

import json
import os
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info

from tests import libraries

from . import harness, report
from .results import races_of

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
    "polars-ols",
]

#: The time that each contestant gets, without `--large` and with it.
SECONDS, SECONDS_IF_LARGE = 0.5, 2.0

if find_spec("jax"):
    import jax

    jax.config.update("jax_enable_x64", True)

gpus_used = set()


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="more benchmarks, and more rounds")
    parser.addoption("--seed", type=int, default=0, help="other sizes for the sweep, unless 0")
    parser.addoption("--small", action="store_true", help="rehearse the GPU's on small tables")
    parser.addoption("--seconds", type=float, help="for each contestant; 0 runs one round")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: runs only with --large")
    config.addinivalue_line("markers", "backends(*names): the libraries that `library` gives")


def pytest_report_header():
    """So that a stray `OMP_NUM_THREADS` shows before the run, and not after it."""
    return f"BLAS threads: {_blas_threads()}"


def _blas_pools():
    return [pool for pool in threadpool_info() if pool["user_api"] == "blas"]


def _blas_threads():
    return max((pool["num_threads"] for pool in _blas_pools()), default="unknown")


def pytest_generate_tests(metafunc):
    if "library" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("backends")
        names = [name for name in harness.BACKENDS if not mark or name.startswith(mark.args)]
        metafunc.parametrize("library", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    # The crossover's widest table takes minutes, so a run that is cut short loses only that.
    items.sort(key=lambda item: "5-generated" in item.name)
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
    """`harness.race`, given `benchmark` and its time."""
    is_large = pytestconfig.getoption("--large")
    if (seconds := pytestconfig.getoption("--seconds")) is None:
        seconds = SECONDS_IF_LARGE if is_large else SECONDS
    yield partial(harness.race, benchmark, seconds=seconds, patient=is_large)
    _save_so_far(pytestconfig._benchmarksession)


def _save_so_far(session):
    """pytest-benchmark saves only at the end, which a process that is killed never reaches."""
    if isinstance(session.json, Path):
        run = {"machine_info": _machine(session, len(gpus_used)), "benchmarks": _entries(session)}
        draft = session.json.with_suffix(".draft")
        draft.write_text(json.dumps(run, default=str), "utf-8")
        draft.replace(session.json)


@cache
def _machine(session, _gpu_count):
    return session.get_machine_info()


def _entries(session):
    return [entry.as_dict() for entry in session.benchmarks if entry]


def _gpu_name(library):
    device = library.asarray([0.0]).device
    if library.name.startswith("jax"):
        return device.device_kind
    if library.name.startswith("torch"):
        return pytest.importorskip("torch").cuda.get_device_name(device)
    runtime = pytest.importorskip("cupy").cuda.runtime
    return runtime.getDeviceProperties(device.id)["name"].decode()


def pytest_benchmark_update_machine_info(config, machine_info):
    installed = {package.name: package.version for package in metadata.distributions()}
    del machine_info["node"]  # a run may be published, and the host's name says nothing of speed
    machine_info.update(
        versions={name: installed[name] for name in PACKAGES if name in installed},
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        blas=sorted({f"{pool['internal_api']} {pool['version']}" for pool in _blas_pools()}),
        threads=_blas_threads(),
        gpus=sorted(gpus_used),
        seed=config.getoption("--seed"),
    )


def pytest_benchmark_group_stats(config):
    """Leave out pytest-benchmark's own long tables, unless they are asked for."""
    return None if config.getoption("verbose") > 0 or config.getoption("benchmark_compare") else []


def pytest_terminal_summary(terminalreporter, config):
    for line in report.everything(races_of(_entries(config._benchmarksession))):
        terminalreporter.line(line)
