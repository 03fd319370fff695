"""The shape that docs/architecture.md promises."""

import ast
import re
import sys

import pytest

import gpuprofile
from support.rigs import ROOT

LAYERS = [
    ["__main__", "cli"],
    ["__init__", "api", "helper"],
    ["doctor", "jobs", "integrations"],
    ["selection"],
    ["profiles", "hardware"],
    ["textfile"],
    ["errors"],
    ["startup"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_down_and_never_up():
    upward = []
    for path in (ROOT / "gpuprofile").rglob("*.py"):
        own = DEPTH[path.relative_to(ROOT).parts[1].removesuffix(".py")]
        parts = [name.split(".") for name in imports(path) if name.startswith("gpuprofile.")]
        upward += [(path.name, part) for _, part, *_ in parts if DEPTH.get(part, own) < own]
    assert upward == []


@pytest.mark.parametrize("pattern", ["startup/**/*.py", "integrations/undo.py"])
def test_code_that_runs_in_other_pythons_needs_only_the_standard_library_of_3_7(pattern):
    for path in (ROOT / "gpuprofile").glob(pattern):
        assert {name.split(".")[0] for name in imports(path)} <= sys.stdlib_module_names, path
        ast.parse(path.read_text(), feature_version=(3, 7))


def test_the_conda_recipe_has_the_packages_version_and_dependencies():
    recipe = (ROOT / "packaging/conda/recipe.yaml").read_text().replace(" ", "")
    listed = (ROOT / "pyproject.toml").read_text().partition("dependencies = [")[2].partition("]")[0]
    for line in [f"version:{gpuprofile.__version__}", *re.findall(r'(?m)^ +"([^";]+)', listed)]:
        assert f"{line}\n" in recipe
