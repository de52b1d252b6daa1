"""The table of kinks and the zero-times-non-finite rule, as docs/gradients.md states them."""

from math import inf, isnan, nan

import numpy as np
import pytest

from derivatives import transform


def slopes(body, *point, options=""):
    """Both partial derivatives of a function of %x and %y, on which both modes must agree."""
    lines = "\n".join(f"{line} : f64" for line in body.split("; "))
    module = transform(
        f"func.func @f(%x: f64, %y: f64) -> f64 {{ {lines}\n return %r : f64 }}",
        f"ad-vjp{{func=f {options}}}",
        f"ad-jvp{{func=f {options}}}",
    )
    point = [float(x) for x in point]
    gradient = list(module["f_vjp"](*point, 1.0)[1:])
    if not options:
        np.testing.assert_array_equal([module["f_jvp"](*point, *d)[1] for d in np.eye(2)], gradient)
    return gradient


@pytest.mark.parametrize(
    ("op", "point", "expected"),
    [
        ("math.absf %x", (0, 0), [0, 0]),
        ("math.copysign %x, %y", (0, -1), [0, 0]),
        ("math.floor %x", (1, 0), [0, 0]),
        ("arith.maximumf %x, %y", (2, 2), [0.5, 0.5]),
        ("arith.minnumf %x, %y", (nan, 2), [0, 1]),
        ("math.atan2 %x, %y", (0, 0), [0, 0]),
        ("math.powf %x, %y", (0, 0), [0, 0]),
        ("math.powf %x, %y", (0, 2), [0, 0]),
        ("math.sqrt %x", (0, 0), [inf, 0]),
    ],
)
def test_kinks(op, point, expected):
    assert slopes(f"%r = {op}", *point) == expected


UNTAKEN = "%s = math.sqrt %x; %c = arith.cmpf ogt, %x, %y; %r = arith.select %c, %s, %y"
SIGMOID = "%e = math.exp %x; %s = arith.addf %y, %e; %r = arith.divf %y, %s"


def test_what_was_not_used_gives_no_nan():
    assert slopes(UNTAKEN, -1, 0) == [0, 1]
    assert slopes(SIGMOID, 1000, 1) == [0, 0]


def test_the_mask_hides_a_limit_and_can_be_turned_off():
    assert isnan(slopes("%s = math.sqrt %x; %r = arith.mulf %s, %s", 0, 0)[0])
    assert isnan(slopes(UNTAKEN, -1, 0, options="mask=false")[0])


def test_a_nan_that_was_used_stays():
    assert isnan(slopes("%r = math.sqrt %x", -1, 0, options="mask=true")[0])


def test_the_mask_keeps_second_derivatives_at_zero():
    text = """func.func @f(%x: f64) -> f64 {
      %square = arith.mulf %x, %x : f64
      %y = math.exp %square : f64
      return %y : f64
    }"""
    module = transform(text, "ad-vjp{func=f}", "ad-vjp{func=f_vjp wrt=0}")
    assert module["f_vjp_vjp"](0.0, 1.0, 0.0, 1.0)[-1] == 2


REDUCTIONS = """
func.func @ties(%x: tensor<4xf64>) -> tensor<f64> {
  %lowest = arith.constant dense<0xFFF0000000000000> : tensor<f64>
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<4xf64>) outs(%lowest : tensor<f64>)
      dimensions = [0]
  return %y : tensor<f64>
}
func.func @indexed(%x: tensor<4xf64>) -> (tensor<f64>, tensor<index>) {
  %lowest = arith.constant dense<0xFFF0000000000000> : tensor<f64>
  %first = arith.constant dense<0> : tensor<index>
  %y:2 = linalg.generic {iterator_types = ["reduction"],
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>]}
      ins(%x : tensor<4xf64>) outs(%lowest, %first : tensor<f64>, tensor<index>) {
  ^bb0(%a: f64, %best: f64, %where: index):
    %here = linalg.index 0 : index
    %higher = arith.maximumf %a, %best : f64
    %wins = arith.cmpf oge, %a, %best : f64
    %chosen = arith.select %wins, %here, %where : index
    linalg.yield %higher, %chosen : f64, index
  } -> (tensor<f64>, tensor<index>)
  return %y#0, %y#1 : tensor<f64>, tensor<index>
}
func.func @pooled(%x: tensor<4xf64>) -> tensor<f64> {
  %lowest = arith.constant dense<0xFFF0000000000000> : tensor<1x2x1xf64>
  %window = tensor.empty() : tensor<3xf64>
  %image = tensor.expand_shape %x [[0, 1, 2]] output_shape [1, 4, 1]
      : tensor<4xf64> into tensor<1x4x1xf64>
  %y = linalg.pooling_nwc_max ins(%image, %window : tensor<1x4x1xf64>, tensor<3xf64>)
      outs(%lowest : tensor<1x2x1xf64>) -> tensor<1x2x1xf64>
  %mean = "ad.mean"(%y) : (tensor<1x2x1xf64>) -> tensor<f64>
  return %mean : tensor<f64>
}
func.func @product(%x: tensor<4xf64>) -> tensor<f64> {
  %one = arith.constant dense<1.0> : tensor<f64>
  %y = linalg.reduce { arith.mulf } ins(%x : tensor<4xf64>) outs(%one : tensor<f64>)
      dimensions = [0]
  return %y : tensor<f64>
}"""


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("ties", [1, 3, 3, 0], [0, 0.5, 0.5, 0]),
        ("ties", [-inf] * 4, [0.25] * 4),
        ("indexed", [1, 3, 3, 0], [0, 0, 1, 0]),
        ("pooled", [1, 3, 3, 0], [0, 1, 0, 0]),
        ("product", [2, 0, 3, 4], [0, 24, 0, 0]),
        ("product", [2, 0, 3, 0], [0, 0, 0, 0]),
    ],
)
def test_reductions(name, x, expected):
    module = transform(REDUCTIONS, f"ad-vjp{{func={name} name=r}}", f"ad-jvp{{func={name} name=f}}")
    x = np.array(x, float)
    assert module["r"](x, np.array(1.0))[-1].tolist() == expected
    assert [module["f"](x, direction)[-1] for direction in np.eye(4)] == expected
