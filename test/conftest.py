import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

INPUTS = Path(__file__).parent / "runtime" / "Inputs"


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    """Keeps the suite, and the processes that it starts, out of the user's cache."""
    os.environ["PULLBACK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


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


@pytest.fixture
def traces(monkeypatch):
    """Gains an item whenever a function is traced. The function's own writes cannot tell that."""
    from pullback.frontends.python.tiers import Attempt

    found, trace = [], Attempt.__init__
    monkeypatch.setattr(Attempt, "__init__", lambda *args: found.append(None) or trace(*args))
    return found


@pytest.fixture
def plain_pipeline(monkeypatch):
    """It compiles faster. Set PULLBACK_PIPELINE=tuned to run the same cases on the other."""
    monkeypatch.setenv("PULLBACK_PIPELINE", os.environ.get("PULLBACK_PIPELINE", "plain"))
