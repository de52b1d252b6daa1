"""The manual is current, and its examples run.

The `python`, `sh` and `console` blocks of a page run in order, in a folder of their own that has
the project's `examples/`. In a `console` block, what follows a `$ command` is its output, where
`...` stands for anything. A block whose first line is a comment that names a file, such as
`// model.mlir`, is saved under that name instead. Commands that install software or run
the project's own suites are left out, and so is a block that needs a tool which is missing.
"""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"(?://|#) ([\w-]+\.\w+)\n")
OPTIONAL_TOOL = re.compile(r"\b(cc|iree-opt) ")
SETUP = re.compile(
    r"^(make|pip|git|cd|\. |source |python -m (venv|pip)|.* (benchmarks|test)/).*", re.M
)


def shell(script):
    script = SETUP.sub("", script.replace("\\\n", " "))
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def run_page(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if file := FILE.match(code):
            Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "python" and "import torch" in code and not find_spec("torch"):
            continue
        elif language == "python":
            script = Path(f"{page.stem}_{block.start()}.py").absolute()
            script.write_text("\n" * text.count("\n", 0, block.start(2)) + code, encoding="utf-8")
            exec(compile(script.read_bytes(), script, "exec"), namespace)
        elif language in ("sh", "bash", "shell"):
            done = shell(code)
            assert done.returncode == 0, f"{code}\n{done.stdout}"
        elif language == "console":
            for command, shown in re.findall(
                r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", code, re.M
            ):
                if not all(map(shutil.which, OPTIONAL_TOOL.findall(command))):
                    break
                done = shell(command)
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                agrees = doctest.OutputChecker().check_output(shown, done.stdout, flags)
                assert agrees, f"$ {command}\n{done.stdout}"
                assert done.returncode == ("error: " in shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    if page.name == "pytorch.md" and not find_spec("torch"):
        pytest.skip("needs the torch extra")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(  # a page may register rules, or set modes
        [sys.executable, __file__, page],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_generated_parts_are_current():
    generate = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    stale = [p.name for p in generate["PAGES"] if generate["current"](p) != p.read_text("utf-8")]
    assert stale == [], "run `make docs`"


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
