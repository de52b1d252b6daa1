"""The package ships whole, and each layer imports only from those below it."""

import ast
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]

# Lowest first. A module belongs to the longest name that it starts with.
LAYERS = [
    ["dialect"],
    ["passes.support", "passes.declaration"],
    ["passes.engine"],
    ["passes.rules"],
    ["passes", "plugin"],
    ["passes.cpu"],
    ["passes.catalog", "passes.pipeline"],
    ["runtime"],
    ["trace"],
    ["numpy"],
    ["transforms"],
    ["cli", "pytorch"],
]


def modules():
    """The dotted name and the path of every source file."""
    for package, folder in SETUPTOOLS["package-dir"].items():
        for parent, _, files in os.walk(ROOT / folder):  # which follows no links
            for path in (Path(parent, file) for file in files if file.endswith(".py")):
                parts = path.relative_to(ROOT / folder).with_suffix("").parts
                yield ".".join([package, *parts]), path


def layer(module):
    name = module.removeprefix("pullback.") + "."
    homes = [
        (len(h), n) for n, homes in enumerate(LAYERS) for h in homes if name.startswith(h + ".")
    ]
    assert homes, f"give {module} a place in LAYERS"
    return max(homes)[1]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_list_of_packages_misses_nothing():
    assert set(SETUPTOOLS["packages"]) == {name.rpartition(".")[0] for name, _ in modules()}


def test_imports_go_downwards():
    upwards = [
        f"{name} imports {imported}"
        for name, path in modules()
        if name != "pullback.__init__"
        for imported in imports(path)
        if imported.startswith("pullback.") and layer(imported) > layer(name)
    ]
    assert upwards == []


@pytest.mark.parametrize("module", ["pullback", "pullback.cli.opt"])
def test_what_is_slow_to_import_waits_until_it_is_needed(module):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = ("scipy", "torch", "mlir.dialects.linalg", "pullback.passes.rules", "pullback.trace")
    assert [name for name in loaded if name.startswith(slow)] == []
