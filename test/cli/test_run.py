"""`pullback-run`: inputs, outputs and the gradient check."""

from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pullback.cli.run import main

MODULE = """
func.func @scale(%x: tensor<?xf32>, %s: f32) -> (tensor<?xf32>, index) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %all = tensor.splat %s[%n] : tensor<?xf32>
  %y = arith.mulf %x, %all : tensor<?xf32>
  return %y, %n : tensor<?xf32>, index
}
func.func @pick(%x: tensor<2xbf16>, %i: index) -> bf16 {
  %two = arith.constant 2 : index
  %inside = arith.cmpi ult, %i, %two : index
  cf.assert %inside, "there are only two"
  %y = tensor.extract %x[%i] : tensor<2xbf16>
  return %y : bf16
}
func.func @product(%x: f64, %y: f64) -> f64 {
  %held = "ad.stop_gradient"(%y) : (f64) -> f64
  %z = arith.mulf %x, %held : f64
  return %z : f64
}
"""


@pytest.fixture
def run(tool):
    Path("m.mlir").write_text(MODULE)
    return partial(tool, main, "m.mlir")


def test_literals_take_the_argument_types(run):
    code, out, _ = run("--function", "scale", "--input", "[1, -inf, .5]", "-input", "-2e0")
    assert (code, out) == (0, "out0: tensor<3xf32> = [-2., inf, -1.]\nout1: index = 3\n")


@pytest.mark.parametrize(
    "inputs", [["x.npy", "3"], ["ordered.npz"], ["numbered.npz"], ["ordered.npz:z", "3"]]
)
def test_arrays_come_from_files_and_go_to_one(run, inputs):
    x, three = np.array([1, 2], np.float32), np.float32(3)
    np.save("x.npy", x.astype(">f4"))
    np.savez("ordered.npz", z=x, a=three)
    np.savez_compressed("numbered.npz", out0=x, in1=three, in0=x)
    assert run("-f", "@scale", "-i", *inputs, "-o", "out.npz") == (0, "", "")
    with np.load("out.npz") as saved:
        assert {key: saved[key].tolist() for key in saved} == {"out0": [3, 6], "out1": 2}


def test_bfloat16_survives_files(run):
    np.save("x.npy", np.array([1.5, 2.5], ml_dtypes.bfloat16))
    assert run("-f", "pick", "-i", "x.npy", "1", "-o", "y.npy").code == 0
    assert np.load("y.npy") == 2.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "choose a function with --function; the public ones are: @scale, @pick"),
        (["--nonsense"], "unrecognized arguments: --nonsense"),
        (["-f", "absent"], "no function @absent"),
        (["-f", "scale", "-i", "1"], "takes 2 argument(s), but --input gives 1"),
        (["-f", "scale", "-i", "1", "1"], "must have the shape of tensor<?xf32>"),
        (["-f", "scale", "-i", "[1, [2]]", "1"], "argument 0 of @scale"),
        (["-f", "scale", "-i", "[1; 2]", "1"], "cannot read the input '[1; 2]'"),
        (["-f", "scale", "-i", "absent.npy", "1"], "cannot open input file 'absent.npy'"),
        (["-f", "scale", "-i", "wide.npy", "1"], "must have dtype float32"),
        (["-f", "scale", "-i", "objects.npy", "1"], "it is not an array of numbers"),
        (["-f", "scale", "-i", "cut.npz"], "cannot read 'cut.npz'"),
        (["-f", "scale", "-i", "x.npz:y", "1"], "has no array 'y'; it has: x"),
        (["-f", "pick", "-i", "[1, 2]", "2"], "there are only two"),
        (["-f", "pick", "-i", "[1, 2]", "0", "--check-grad", "--wrt=1"], "argument 1 of @pick"),
    ],
)
def test_a_mistake_is_one_error(run, arguments, message):
    np.save("wide.npy", np.ones(2))
    np.save("objects.npy", np.array([{}]))
    np.savez("x.npz", x=np.ones(2))
    Path("cut.npz").write_bytes(Path("x.npz").read_bytes()[:-30])
    code, out, err = run(*arguments, "-o", "out.npz")
    assert (code, out, err.count("error: ")) == (1, "", 1)
    assert message in err
    assert not Path("out.npz").exists()


def test_the_gradient_check_tells_arguments_apart(run):
    code, out, err = run("-f", "product", "-i", "2", "3", "--check-grad")
    assert code == 1
    assert "gradient 0: agrees" in out
    assert "gradient 1: DIFFERS" in out
    assert "the gradient for argument 1 differs" in err
    assert run("-f", "scale", "-i", "[1, 2]", "3", "--check-grad").out.count("agrees") == 2
