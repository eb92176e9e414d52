"""Imports point one way, and only the backend layer names an array library."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FILES = sorted(path.relative_to(ROOT) for path in (ROOT / "normeq_xp").rglob("*.py"))

PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")

#: A part may import itself and the parts before it in the page's table.
LAYERS = re.findall(r"(?m)^\| (`.*?) \|", PAGE.split("## Layers")[1])
ORDER = [*re.findall(r"`(\w+)", " ".join(LAYERS)), "__init__"]

ARRAY_LIBRARIES = {"numpy", "jax", "torch", "cupy", "cupyx", "dask"}


def imports_of(file):
    """Each imported name, in full and split at its dots."""
    package = ".".join(file.parent.parts)
    for node in ast.walk(ast.parse((ROOT / file).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("file", FILES, ids=str)
def test_imports(file):
    part = file.parts[1].removesuffix(".py")
    allowed = ORDER[: ORDER.index(part) + 1]
    for name in imports_of(file):
        assert name[0] != "normeq_xp" or name[1] in allowed, name
        assert name[0] not in ARRAY_LIBRARIES or part == "_backends", name


def test_no_imports_form_a_circle():
    modules = {
        ".".join(file.with_suffix("").parts).removesuffix(".__init__"): file for file in FILES
    }

    def module_of(name):
        return next((m for n in (0, 1) if (m := ".".join(name[: len(name) - n])) in modules), None)

    graph = {module: set(map(module_of, imports_of(file))) for module, file in modules.items()}
    assert len(list(TopologicalSorter(graph).static_order())) > len(FILES)


def test_the_files_that_the_page_names_exist():
    named = set(re.findall(r"\b_[a-z_]+/[a-z_/]+\.py", PAGE))
    assert named
    assert not {name for name in named if not (ROOT / "normeq_xp" / name).exists()}
