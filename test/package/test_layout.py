"""Each folder imports only what the table allows, and no files or folders form a cycle."""

import ast
import subprocess
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from setuptools import find_namespace_packages

SOURCE = Path(__file__).parents[2] / "python"

_IR = ["dialect", "passes.ir", "passes.declaration"]
_SHARED = [*_IR, "passes.analysis", "passes.builders", "passes.normalize"]
_BELOW_FRONT_ENDS = ["dialect", "passes", "runtime", "compiler", "trace", "numpy"]
# What each folder may import, besides its own files. The longest matching name counts.
MAY_IMPORT = {
    "dialect": [],
    "passes.ir": ["dialect"],
    "passes.analysis": _IR,
    "passes.builders": [*_IR, "passes.analysis"],
    "passes.normalize": _SHARED,
    "passes.ad.engine": _SHARED,
    "passes.ad.rules": [*_SHARED, "passes.ad.engine"],
    "passes.ad": _SHARED,
    "passes.cpu": _SHARED,
    "passes": ["dialect"],
    "plugin": ["dialect", "passes"],
    "runtime": [*_SHARED, "passes.cpu.abi"],
    "compiler": ["dialect", "passes", "runtime"],
    "trace": ["dialect", "passes", "runtime", "compiler"],
    "numpy": [*_SHARED, "runtime", "trace"],
    "frontends.python": _BELOW_FRONT_ENDS,
    "transforms": [*_BELOW_FRONT_ENDS, "frontends.python"],
    "frontends.scipy": [*_BELOW_FRONT_ENDS, "frontends.python", "transforms"],
    "frontends.torch": [*_BELOW_FRONT_ENDS, "frontends.python", "transforms"],
    "cli": ["dialect", "passes", "runtime", "compiler"],
}
FILES = {
    ".".join([*package.split(".")[1:], path.stem]): path
    for package in find_namespace_packages(SOURCE)
    for path in SOURCE.joinpath(*package.split(".")).glob("*.py")
}


def imports(path):
    """The modules of ours that a file names, in lazy and typing-only imports too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in (n.removeprefix("pullback.") for n in names if n.startswith("pullback.")):
            parent = name.rpartition(".")[0]
            candidates = (name, f"{name}.__init__", parent, f"{parent}.__init__")
            yield next(candidate for candidate in candidates if candidate in FILES)


EDGES = {(name, other) for name, path in FILES.items() for other in imports(path)}


def is_within(name, folder):
    return f"{name}.".startswith(f"{folder}.")


def test_folders_import_only_what_the_table_allows():
    def is_allowed(name, other):
        home = max((folder for folder in MAY_IMPORT if is_within(name, folder)), key=len)
        return any(is_within(other, folder) for folder in [home, *MAY_IMPORT[home]])

    assert sorted(edge for edge in EDGES if edge[0] != "__init__" and not is_allowed(*edge)) == []


def test_no_files_or_folders_form_a_cycle():
    """An import counts between the two entries of the folder where its paths part."""
    graph = defaultdict(set)
    for edge in EDGES:
        # Each front end is a layer of its own.
        paths = [name.replace("frontends.", "frontends/").split(".") for name in edge]
        depth = next(k for k, (a, b) in enumerate(zip(*paths, strict=False)) if a != b)
        source, target = (".".join(path[: depth + 1]) for path in paths)
        graph[source].add(target)
    assert {"passes", "dialect"} <= set(TopologicalSorter(graph).static_order())


def test_no_two_classes_have_one_name():
    trees = (ast.parse(path.read_text()) for path in FILES.values())
    classes = [node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("module", ["pullback", "pullback.cli.opt"])
def test_what_is_slow_to_import_waits_until_it_is_needed(module):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = ("scipy", "torch", "mlir.dialects.linalg", "pullback.passes.ad.rules", "pullback.trace")
    assert [name for name in loaded if name.startswith(slow)] == []
