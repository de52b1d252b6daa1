"""A search that skips ahead finds what one that takes every step does."""

import numpy as np
import pytest

import pullback

# A maximum with its index, as torch-mlir writes it. A NaN becomes the value, and freezes the index.
SEARCH = """
func.func @f(%x: tensor<?xSIZExf32>, %best: tensor<?xf32>, %at: tensor<?xi64>)
    -> (tensor<?xf32>, tensor<?xi64>) {
  %r:2 = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                       affine_map<(i, j) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?xSIZExf32>) outs(%best, %at : tensor<?xf32>, tensor<?xi64>) {
  ^bb0(%a: f32, %so_far: f32, %where: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %top = arith.maximumf %a, %so_far : f32
    %wins = arith.cmpf ogt, %a, %so_far : f32
    %index = arith.select %wins, %here, %where : i64
    linalg.yield %top, %index : f32, i64
  } -> (tensor<?xf32>, tensor<?xi64>)
  return %r#0, %r#1 : tensor<?xf32>, tensor<?xi64>
}
"""


def hard_rows(size):
    random = np.random.default_rng(0).standard_normal(size).astype("f4")
    holed, zeros = random.copy(), np.full(size, -0.0, "f4")
    holed[size // 3], zeros[size // 2] = np.nan, 0.0
    lowest = np.full(size, -np.inf, "f4")
    return np.stack([random, np.sort(random), np.round(random), holed, zeros, lowest])


@pytest.mark.parametrize("declared", ["1003", "?"])
def test_ties_nans_and_signed_zeros(declared, monkeypatch):
    arguments = hard_rows(1003), np.full(6, -np.inf, "f4"), np.full(6, -1)
    found = {}
    for pipeline in ("tuned", "plain"):
        monkeypatch.setenv("PULLBACK_PIPELINE", pipeline)
        best, at = pullback.parse(SEARCH.replace("SIZE", declared))["f"](*arguments)
        found[pipeline] = repr(best.tolist()), at.tolist()
    assert found["tuned"] == found["plain"]


@pytest.mark.parametrize("search", [np.argmax, np.argmin])
def test_numpys_searches(search):
    rows = hard_rows(1003)
    np.testing.assert_array_equal(pullback.jit(lambda x: search(x, 1))(rows), search(rows, 1))
