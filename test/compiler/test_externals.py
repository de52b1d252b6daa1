"""The native library is compiled while the program that needs it still is."""

import numpy as np

import pullback
from pullback.compiler import externals
from pullback.passes.cpu import library
from pullback.passes.cpu.tasks import OutlineTasks


def test_the_pool_is_asked_for_before_the_program_calls_it(monkeypatch):
    asked = []
    monkeypatch.setenv("PULLBACK_PIPELINE", "tuned")
    monkeypatch.setattr(externals, "_libraries", {})
    monkeypatch.setattr(externals, "native_library", lambda build, name: asked.append(build))
    program = pullback.jit(lambda x: np.exp(x) + x).lower(np.ones(10**6)).program
    prefetch = externals.Prefetch()
    with program.opened() as module:
        for stage in program.stages[: program.stages.index(OutlineTasks())]:
            stage.run(module)
            prefetch.look_at(module)
    prefetch.wait()
    assert asked == [library.pool]
