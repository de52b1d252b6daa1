import os

import pytest


@pytest.fixture
def plain_pipeline(monkeypatch):
    """It compiles faster. Set PULLBACK_PIPELINE=tuned to run the same cases on the other."""
    monkeypatch.setenv("PULLBACK_PIPELINE", os.environ.get("PULLBACK_PIPELINE", "plain"))
