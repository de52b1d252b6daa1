"""Very long blocks are compiled in pieces, and compute the same."""

import numpy as np
import pytest

import pullback
from pullback.passes.cpu.stretches import LONG

LINKS = LONG // 30


def chain(x, scale):
    """Its boolean crosses from the first stretch to the last."""
    is_large, y = x > 0.5, x
    for _ in iter(range(LINKS)):  # an iterator keeps it unrolled
        y = np.sin(y) + x
    return np.where(is_large, y, -y) * scale


@pytest.mark.parametrize("x", [np.float64(0.7), np.linspace(0.1, 0.9, 19)], ids=["scalar", "loop"])
def test_a_long_chain(x):
    function = pullback.jit(chain).lower(x, 3)
    assert "kernel.stretch" in function.ir("split-blocks")
    np.testing.assert_allclose(function(x, 3), chain(x, 3), rtol=1e-12)


def test_a_check_in_a_stretch_stops_the_function():
    links = "".join(f"%x{k + 1} = math.sin %x{k} : f64\n" for k in range(3 * LINKS))
    text = f"""
    func.func @f(%x0: f64, %table: tensor<3xf64>, %i: index) -> (f64, f64) {{
      %j = arith.muli %i, %i : index
      {links}
      %element = tensor.extract %table[%j] : tensor<3xf64>
      return %x{3 * LINKS}, %element : f64, f64
    }}"""
    f = pullback.parse(text)["f"]
    assert f(0.0, [4, 5, 6], -1) == (0, 5)
    with pytest.raises(IndexError):
        f(0.0, [4, 5, 6], 10**9)


def test_no_stage_recurses_along_a_chain():
    """It is longer than Python's recursion limit."""
    links = "".join(f"%x{k + 1} = arith.mulf %x{k}, %x0 : f64\n" for k in range(1200))
    text = f"func.func @f(%x0: f64) -> f64 {{ {links} return %x1200 : f64 }}"
    assert pullback.grad(pullback.parse(text)["f"])(1.0) == 1201
