"""Valid IR that upstream's passes get wrong gives the right values, in both pipelines."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pullback

both_pipelines = pytest.mark.parametrize("pipeline", ["plain", "tuned"])

WIDE_SPAN = """
func.func @f(%x: f64) -> f64 {
  %start = arith.constant -20000 : i16
  %stop = arith.constant 20000 : i16
  %step = arith.constant 10000 : i16
  %y = scf.for %i = %start to %stop step %step iter_args(%s = %x) -> f64 : i16 {
    %t = arith.addf %s, %s : f64
    scf.yield %t : f64
  }
  return %y : f64
}"""


@both_pipelines
def test_a_loop_whose_span_overflows_its_type(pipeline):
    f = pullback.parse(WIDE_SPAN, pipeline=pipeline)["f"]
    assert (f(1.0), pullback.grad(f)(1.0)) == (16, 16)


def test_the_canonicalize_flag_keeps_that_loop():
    command = [Path(sys.executable).with_name("pullback-opt"), "--canonicalize"]
    text = subprocess.check_output(command, input=WIDE_SPAN, text=True)
    assert pullback.parse(text)["f"](1.0) == 16


@both_pipelines
def test_truncation_honours_its_rounding_mode(pipeline):
    modes = ["upward", "downward", "toward_zero", "to_nearest_away", "to_nearest_even"]
    results = ", ".join(["tensor<4xf32>"] * len(modes))
    lines = [f"%{m} = arith.truncf %x {m} : tensor<4xf64> to tensor<4xf32>" for m in modes]
    text = f"""func.func @f(%x: tensor<4xf64>) -> ({results}) {{
      {" ".join(lines)}
      return {", ".join(f"%{m}" for m in modes)} : {results}
    }}"""
    ulp, signs = 2.0**-23, np.array([1, -1, 1, -1])
    found = pullback.parse(text, pipeline=pipeline)["f"](signs * (1 + ulp / np.array([4, 4, 2, 2])))
    steps = [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]]
    np.testing.assert_array_equal(found, signs * (1 + ulp * np.array(steps)))


TWO_CARRIES = """
!v = tensor<2000xf64>
func.func @f(%a: !v, %b: !v, %n: index) -> !v {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f64
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %b) -> (!v, !v) {
    %changed = tensor.insert %one into %x[%i] : !v
    %next = arith.subf %changed, %y : !v
    scf.yield %next, %next : !v, !v
  }
  return %r#0 : !v
}"""


@both_pipelines
def test_one_tensor_in_two_carries(pipeline):
    found = pullback.parse(TWO_CARRIES, pipeline=pipeline)["f"](np.zeros(2000), np.zeros(2000), 3)
    assert np.flatnonzero(found).tolist() == [2]


def test_a_check_stays_in_a_loop_that_makes_no_trips():
    def f(x, y, n):
        return pullback.fori_loop(0, n, lambda i, c: c + x @ y, 0.0)

    slope = pullback.jit(pullback.grad(f), dynamic_axes={0: 0, 1: 0})
    assert slope(np.ones(3), np.ones(5), np.int64(0)).tolist() == [0, 0, 0]
    assert slope(np.ones(3), np.ones(3), np.int64(2)).tolist() == [2, 2, 2]
    with pytest.raises(pullback.Error):
        slope(np.ones(3), np.ones(5), np.int64(1))
