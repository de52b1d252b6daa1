import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest

import pullback

INPUTS = Path(__file__).parent / "Inputs"


@cache
def _load(name, pipeline):
    return pullback.load(INPUTS / f"{name}.mlir", pipeline=pipeline)


@pytest.fixture(params=["tuned", "plain"])
def pipeline(request):
    return request.param


@pytest.fixture
def load():
    """Loads a file of Inputs/, once."""
    return lambda name, pipeline="tuned": _load(name, pipeline)


@pytest.fixture
def run_python():
    """Runs code in a process of its own, with `load` defined, and returns what it printed."""

    def run(code):
        prelude = (
            "import numpy as np, pullback\n"
            f"load = lambda name: pullback.load({str(INPUTS)!r} + f'/{{name}}.mlir')\n"
        )
        command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
