"""Functions on memrefs, from Python: writes in place, every transform, and what is refused."""

from pathlib import Path

import numpy as np
import pytest

import pullback
from derivatives import transform

MODULE = Path(__file__).parents[1] / "passes" / "ad" / "memory.mlir"
TWO = """
  func.func @f(%from: memref<?xf64>, %to: memref<2xf64>, %i: index) {
    %x = memref.load %from[%i] : memref<?xf64>
    memref.store %x, %to[%i] : memref<2xf64>
    return
  }"""


def test_an_argument_is_updated_in_place_even_through_a_view():
    x = np.arange(4.0)
    pullback.load(MODULE)["scale"](x[::2], 3.0)
    assert x.tolist() == [0, 1, 6, 3]


@pytest.mark.parametrize("flag", [False, True])
def test_traced_code_sees_the_writes_and_their_derivatives(flag):
    views = pullback.load(MODULE)["views"]

    def loss(m):
        m = np.sin(m)
        return views(m, flag) * np.sum(m**2)

    m = np.linspace(0.1, 1, 6).reshape(2, 3)
    first, total = np.sin(m[0, 1]), np.sum(np.sin(m) ** 2)
    expected = first * (total + 3 * first**2) if flag else np.exp(first) * total
    assert pullback.vmap(loss)(m[None]) == pytest.approx([expected])
    pullback.check_grads(loss, (m,), order=2)


def test_a_call_that_cannot_be_made_changes_nothing():
    f, x, y = pullback.parse(TWO)["f"], np.arange(3.0), np.ones(2)
    for arguments, message in [
        ((x, x[1:], 0), "overlaps"),
        ((x, np.broadcast_to(y, 2), 0), "read-only"),
        ((x, y, 2), "out of bounds"),
    ]:
        with pytest.raises(pullback.Error, match=message):
            f(*arguments)
    assert (x.tolist(), y.tolist()) == ([0, 1, 2], [1, 1])


def test_linalg_on_complex_buffers_is_refused_by_name():
    text = """
    func.func @f(%y: memref<4xcomplex<f32>>, %z: complex<f32>) {
      linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          outs(%y : memref<4xcomplex<f32>>) {
      ^bb0(%old: complex<f32>):
        %new = complex.mul %old, %z : complex<f32>
        linalg.yield %new : complex<f32>
      }
      return
    }"""
    with pytest.raises(pullback.Error, match="complex"):
        transform(text, "ad-vjp")
