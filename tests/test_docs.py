"""The code in the docstrings and the manual runs, and the manual covers every public name."""

import doctest
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import normeq_xp as nq

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(import_module, ["normeq_xp", "normeq_xp.plot", "normeq_xp.sklearn"])
    for name in module.__all__
}


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _no_windows_or_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pyplot = import_module("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_has_an_example_that_runs(name):
    runner, names = doctest.DocTestRunner(), {"nq": nq, "np": import_module("numpy")}
    assert ">>>" in PUBLIC[name].__doc__
    # A class goes by its public module and its methods do not, so the finder would skip them.
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, module=False, globs=names):
        assert not runner.run(test).failed


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * ("import jax" in "".join(code)))
        for page in PAGES
        if (code := code_of(page))
    ],
)
def test_code_runs(page, default_promotion):
    names = {}
    for block in code_of(page):
        runnable = "import torch" not in block or find_spec("torch")
        if runnable and "import cupy" not in block:  # the next test has those
            exec(block, names)


def test_cupy_code_runs_on_cuda():
    if not pytest.importorskip("cupy").is_available():
        pytest.skip("CuPy sees no GPU")
    exec("\n".join(block for block in code_of(PAGES[0]) if "import jax" not in block), {})


def test_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in PUBLIC if f"`{name.rpartition('.')[2]}" not in reference]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]
