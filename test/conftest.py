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
