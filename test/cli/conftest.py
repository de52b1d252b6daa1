from typing import NamedTuple

import pytest


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def tool(tmp_path, monkeypatch, capfd):
    """Runs a tool's `main` in an empty folder, without the cost of starting Python."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pullback.compiler.isolation.worker._state.may_fork", False)

    def run(main, *arguments):
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capfd.readouterr())

    return run
