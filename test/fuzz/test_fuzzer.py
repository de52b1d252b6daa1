import re
import subprocess
import sys
from pathlib import Path


def test_a_short_run_finds_no_fault(tmp_path):
    fuzzer = Path(__file__).with_name("fuzzer.py")
    command = [sys.executable, fuzzer, "--count", "100", "--keep", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.match(r"100 inputs, [1-9]\d* transformed, [1-9]\d* compiled", done.stdout)
