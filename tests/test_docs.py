"""The code in the docstrings and the manual runs, and the manual covers every public name."""

import ast
import doctest
import re
import runpy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import normeq_xp as nq

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "normeq_xp").rglob("*.py"))
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(import_module, ["normeq_xp", "normeq_xp.plot", "normeq_xp.sklearn"])
    for name in module.__all__
}


def blocks_of(page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(autouse=True)
def _no_windows_or_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pyplot = import_module("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def test_every_public_name_has_an_example():
    assert not [name for name, value in PUBLIC.items() if ">>>" not in value.__doc__]


@pytest.mark.parametrize(
    "source",
    [source for source in SOURCES if ">>>" in source.read_text("utf-8")],
    ids=lambda source: source.stem,
)
def test_docstrings_run(source):
    # From the text, because doctest's finder skips inherited methods and re-exported classes.
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            names = {"nq": nq, "np": import_module("numpy")}
            text = ast.get_docstring(node) or ""
            test = doctest.DocTestParser().get_doctest(text, names, source.name, None, 0)
            assert not doctest.DocTestRunner().run(test).failed


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * ("import jax" in "".join(code)))
        for page in PAGES
        if (code := blocks_of(page))
    ],
)
def test_code_runs_and_prints_what_the_page_shows(page, default_promotion, capsys):
    names = {}
    for block in blocks_of(page):
        runnable = "import torch" not in block or find_spec("torch")
        if runnable and "import cupy" not in block:  # the next test has those
            exec(block, names)
    if printed := capsys.readouterr().out:
        assert all(shown in printed for shown in blocks_of(page, "text"))


def test_cupy_code_runs_on_cuda():
    if not pytest.importorskip("cupy").is_available():
        pytest.skip("CuPy sees no GPU")
    exec("\n".join(block for block in blocks_of(PAGES[0]) if "import jax" not in block), {})


@pytest.mark.slow
def test_the_demo_agrees_across_backends(default_promotion, capsys):
    runpy.run_path(str(ROOT / "examples" / "boston.py"))["main"]()
    assert float(capsys.readouterr().out.split()[-1]) < 1e-10


def test_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in PUBLIC if f"`{name.rpartition('.')[2]}" not in reference]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
