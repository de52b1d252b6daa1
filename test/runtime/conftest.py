from functools import cache
from pathlib import Path

import pytest

import pullback

INPUTS = Path(__file__).parent / "Inputs"


@cache
def _load(name, pipeline):
    return pullback.load(INPUTS / f"{name}.mlir", pipeline=pipeline)


@pytest.fixture(params=["tuned", "plain"])
def pipeline(request):
    return request.param


@pytest.fixture
def load():
    """Loads a file of Inputs/, once."""
    return lambda name, pipeline="tuned": _load(name, pipeline)
