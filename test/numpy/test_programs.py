"""Whole programs on the tuned pipeline, against NumPy and its finite differences."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import pullback

NAMES = runpy.run_path(str(Path(__file__).with_name("programs.py")), run_name="programs")
PROGRAMS = [f for f in NAMES.values() if getattr(f, "__module__", None) == "programs"]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_value_and_gradient(program):
    p = np.random.default_rng(1).uniform(0.2, 0.9, 12)
    value, gradient = pullback.jit(pullback.value_and_grad(program))(p)
    slopes = [(program(p + step) - program(p - step)) / 2e-6 for step in 1e-6 * np.eye(12)]
    assert value == pytest.approx(program(p), rel=1e-10)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)
