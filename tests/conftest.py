"""One fixture, `library`, runs a test on every array library that is installed.

JAX takes seconds to compile each new shape. So a plain run gives it the tests marked `quick_jax`,
and `--exhaustive` gives it all of them and adds those marked `slow`. Its machine code is left
unoptimised, which halves that time, except in the tests marked `optimised`.
"""

import os
import re
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import normeq_xp as nq

from . import libraries

if find_spec("jax"):
    import jax

    if not hasattr(jax, "enable_x64"):  # before 0.8
        jax.enable_x64 = import_module("jax.experimental").enable_x64
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 4)  # for the tests of sharding
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    _compile_options = jax._src.compiler.get_compile_options


#: Of the 65,530 memory maps that Linux allows. XLA crashes when it is refused one.
MOST_MAPS = 35_000


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="all tests on all libraries")
    parser.addoption("--skip-missing", action="store_true", help="skip files that lack a package")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    missing = re.search("No module named '(?!normeq_xp).*'", str(report.longrepr))
    if report.failed and missing and collector.config.getoption("--skip-missing"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, missing[0])
    return report


def pytest_generate_tests(metafunc):
    if "library" not in metafunc.fixturenames:
        return
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    names = list(libraries.LOADERS)
    if "float32" not in marks:
        names = [name for name in names if "float32" not in name]
    if not marks & {"optimised", "every_rung"}:
        names = [name for name in names if "export" not in name]
    if "eager" in marks:
        names = [name for name in names if not name.startswith("jax-")]

    def tier(name):
        quick = not name.startswith("jax") or (
            "quick_jax" in marks and "export" not in name and name != "jax"
        )
        quick &= not (name.startswith("strict") and "optimised" in marks)  # the long sweeps
        wanted = {"slow": not quick, "eager_jax": name == "jax", "jitted_jax": name[:4] == "jax-"}
        wanted["exported_jax"] = "export" in name
        return [getattr(pytest.mark, mark) for mark in wanted if wanted[mark]]

    params = [pytest.param(name, marks=tier(name)) for name in names]
    metafunc.parametrize("library", params, indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def _optimise_only_where_marked(request, monkeypatch):
    if not find_spec("jax"):
        return
    hasty = not request.node.get_closest_marker("optimised")
    if hasty != jax.config.read("jax_disable_most_optimizations"):
        jax.config.update("jax_disable_most_optimizations", hasty)
        jax.clear_caches()
    if hasty and jax.__version_info__[:2] == (0, 10):
        monkeypatch.setattr(jax._src.compiler, "get_compile_options", _with_older_emitters)


def _with_older_emitters(**settings):
    """Unoptimised, they compile three times as fast. JAX has no setting that a test could undo."""
    overrides = {"xla_cpu_use_fusion_emitters": False} | (
        settings.pop("env_options_overrides", None) or {}
    )
    return _compile_options(**settings, env_options_overrides=overrides)


@pytest.fixture(autouse=True)
def _drop_programs_when_maps_run_low():
    """The package bounds its own programs, but those that tests compile are the tests' to drop."""
    maps = Path("/proc/self/maps")
    if find_spec("jax") and maps.exists() and maps.read_bytes().count(b"\n") > MOST_MAPS:
        jax.clear_caches()


@pytest.fixture
def default_promotion():
    """For examples, which broadcast as most users do. All other tests run under strict rules."""
    with ExitStack() as stack:
        if find_spec("jax"):
            stack.enter_context(jax.numpy_rank_promotion("allow"))
            stack.enter_context(jax.numpy_dtype_promotion("standard"))
        yield


@pytest.fixture
def library(request):
    library = libraries.load(request.param)
    with library.settings():
        yield library


@pytest.fixture(scope="session")
def boston():
    return nq.load_boston()


@pytest.fixture(scope="session")
def reference_data():
    """The folder of NIST's problems and the published tables, which the project does not ship."""
    if not os.environ.get("NORMEQ_REFERENCE_DATA"):
        pytest.skip("NORMEQ_REFERENCE_DATA is not set")
    return Path(os.environ["NORMEQ_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def gasoline(reference_data):
    """Near-infrared spectra, 60 × 401, and their octane numbers."""
    path = reference_data / "real" / "gasoline-nir.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 403))
    return table[:, 1:], table[:, 0]
