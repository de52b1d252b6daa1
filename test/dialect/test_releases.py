"""What a release stored still opens whole. Add a sample per release, and never change one."""

import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = sorted(Path(__file__).with_name("Inputs").glob("[0-9]*"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_stored_ir_opens_unchanged(sample):
    tool = Path(sys.executable).with_name("pullback-opt")
    printed = subprocess.check_output([tool, sample], text=True)
    assert printed == sample.with_suffix(".mlir").read_text()
