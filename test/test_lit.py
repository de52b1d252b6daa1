"""Runs each lit test as a pytest case."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent
TESTS = sorted(path for path in ROOT.rglob("*.mlir") if "Inputs" not in path.parts)


@pytest.mark.parametrize("path", TESTS, ids=lambda path: str(path.relative_to(ROOT)))
def test_lit(path):
    command = [sys.executable, "-c", "from lit.main import main; main()", "-v", "-j1", path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
