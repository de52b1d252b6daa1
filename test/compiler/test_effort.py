"""LLVM's passes are chosen by the program, and change no result."""

import numpy as np
import pytest

import pullback
from pullback.compiler import measurement
from pullback.compiler.codegen import FULL, LEAN
from pullback.compiler.driver import Compilation, link


def gradient_of_a_loop(trips):
    def loss(x):
        return np.sum(pullback.fori_loop(0, trips, lambda _, y: np.sin(y) * x, x))

    return pullback.jit(pullback.grad(loss)).lower(np.ones(37)).program


@pytest.mark.parametrize(("trips", "effort"), [(5, FULL), (500, LEAN)], ids=["short", "long"])
def test_only_a_short_loop_gets_every_pass(trips, effort):
    program = gradient_of_a_loop(trips)
    with program.opened() as module:
        assert program.effort(module) == effort


def test_a_report_on_a_plain_function_times_tuned_code(monkeypatch):
    efforts, assemble = [], measurement.assemble
    monkeypatch.setattr(measurement, "assemble", lambda *a: efforts.append(a[-1]) or assemble(*a))
    text = "func.func @f(%x: f64) -> f64 { return %x : f64 }"
    function = pullback.parse(text, pipeline="plain")["f"]
    monkeypatch.setattr(Compilation, "safely", lambda program, job, *a: job(program, *a))
    pullback.report(function, 1.0)
    assert efforts == [LEAN]


def test_the_passes_change_no_bit(monkeypatch):
    program, results = gradient_of_a_loop(5), []
    for effort in (FULL, LEAN):
        monkeypatch.setattr(Compilation, "effort", lambda *_, effort=effort: effort)
        results.append(link(program.compile(), program.name)(np.linspace(0.5, 2, 37)))
    np.testing.assert_array_equal(*results)
