"""Folding changes no value: the tuned pipeline against the plain one, on whole numbers."""

import re
from pathlib import Path

import numpy as np
import pytest

import pullback

CASES = (Path(__file__).parent / "fold.mlir").read_text().split("// -----")


def whole_numbers(rng, shape, dtype):
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("text", CASES, ids=lambda text: re.findall(r"@(\w+)", text)[0])
def test_lit_cases_agree_with_the_plain_pipeline(text):
    (tuned,), (plain,) = (pullback.parse(text, pipeline=p).values() for p in ("tuned", "plain"))
    rng = np.random.default_rng(0)
    arguments = [whole_numbers(rng, type.shape, type.dtype) for type in tuned.signature.inputs]
    np.testing.assert_array_equal(tuned(*arguments), plain(*arguments))
