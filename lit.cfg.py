"""Configures the lit suite: `lit test`, from an environment that has pullback installed."""

import os
import sys
from pathlib import Path

import lit.formats
import llvm

config = globals()["config"]
root = Path(__file__).parent
# `not` ships in the LLVM wheel; everything else sits beside this Python.
tools = [Path(sys.executable).parent, Path(next(iter(llvm.__path__)), "bin")]

config.name = "pullback"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(root)
config.test_exec_root = str(root / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([*map(str, tools), os.environ["PATH"]])
config.environment["PULLBACK_CACHE_DIR"] = str(root / "build" / "lit" / "cache")
