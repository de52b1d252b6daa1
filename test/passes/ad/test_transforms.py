"""Numbers for the forms of the passes that the test of every rule does not reach."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from derivatives import as_tuple, floats, transform

RULES = Path(__file__).with_name("rules") / "Inputs"
X = np.array([0.3, 0.5, 0.7])


def derivative_at(mode, function, x, *constants):
    """IR that leaves the derivative of a function for its first argument in %d."""
    inputs = ", ".join(["f64"] * (len(constants) + 2))
    type = f"({inputs}) -> (f64, f64)"
    return f"""
      %one = arith.constant 1.0 : f64
      %g = "ad.{mode}"() {{of = @{function}, wrt = array<i64: 0>}} : () -> ({type})
      %value, %d = func.call_indirect %g({", ".join([x, *constants])}, %one) : {type}"""


@pytest.mark.parametrize("inner", ["vjp", "jvp"])
@pytest.mark.parametrize("outer", ["vjp", "jvp"])
def test_nested_requests_keep_their_perturbations_apart(outer, inner):
    text = f"""
    func.func private @sum(%y: f64, %x: f64) -> f64 {{
      %s = arith.addf %x, %y : f64
      return %s : f64
    }}
    func.func private @scaled(%x: f64) -> f64 {{
      {derivative_at(inner, "sum", "%x", "%x")}
      %r = arith.mulf %x, %d : f64
      return %r : f64
    }}
    func.func @f(%x: f64) -> f64 {{
      {derivative_at(outer, "scaled", "%x")}
      return %d : f64
    }}"""
    assert transform(text)["f"](3.0) == 1


def test_any_pass_applies_to_the_output_of_any_other():
    text = "func.func @f(%x: f64) -> f64 { %y = math.sin %x : f64\n return %y : f64 }"
    steps = ["vmap{func=f", "vjp{func=a", "jvp{func=b wrt=0", "vmap{func=c", "vjp{func=d wrt=0"]
    module = transform(text, *(f"ad-{s} name={n}}}" for s, n in zip(steps, "abcde", strict=True)))
    x = np.stack([X, 2 * X])
    one, zero = np.ones_like(x), np.zeros_like(x)
    np.testing.assert_allclose(module["e"](x, one, one, zero, zero, zero, one)[-1], -np.cos(x))


@pytest.mark.parametrize(
    ("file", "name", "point"),
    [
        ("scf", "branch_in_a_loop", (X, X[::-1])),
        ("scf", "growing_carry", (X,)),
        ("scf", "while_in_a_loop", (0.7, 0.6)),
        ("linalg", "map_sum_and_max_in_one", (np.outer(X, X), X)),
        ("ad", "checkpointed_call", (X,)),
    ],
)
def test_the_split_form_agrees_with_the_joint_one(file, name, point):
    passes = [f"ad-vjp{{func={name} name=g {split}}}" for split in ("", "split")]
    module = transform((RULES / f"{file}.mlir").read_text(), *passes, pipeline="plain")
    results = as_tuple(module[name](*point))
    cotangents = [result * 2 + 1 for result in floats(results)]
    residuals = module["g_fwd"](*point)[len(results) :]
    gradients = as_tuple(module["g_bwd"](*residuals, *cotangents))
    for ours, joint in zip(
        gradients, module["g"](*point, *cotangents)[len(results) :], strict=True
    ):
        np.testing.assert_allclose(ours, joint)


@pytest.mark.parametrize("name", ["matmul_into_active_outs", "softmax", "map_sum_and_max_in_one"])
def test_one_compile_serves_every_size_and_none(name):
    text, request = (RULES / "linalg.mlir").read_text(), f"ad-vjp{{func={name} name=g}}"
    tuned, plain = (transform(text, request, pipeline=p)["g"] for p in ("tuned", "plain"))
    rng = np.random.default_rng(0)
    for size in (0, 1, 37):
        arguments = [rng.random([size] * len(type.shape)) for type in tuned.signature.inputs]
        for ours, oracle in zip(tuned(*arguments), plain(*arguments), strict=True):
            assert ours.shape == (size,) * ours.ndim
            np.testing.assert_allclose(ours, oracle, atol=1e-12)


@pytest.mark.parametrize(("type", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrow_floats_accumulate_in_f32(type, dtype):
    """In their own type, a sum of ones stops growing at 2,048 or 256."""
    text = f"""
    func.func @f(%x: {type}, %like: tensor<?x{type}>) -> tensor<?x{type}> {{
      %filled = linalg.fill ins(%x : {type}) outs(%like : tensor<?x{type}>) -> tensor<?x{type}>
      %y = math.exp %filled : tensor<?x{type}>
      return %y : tensor<?x{type}>
    }}"""
    ones = np.ones(8192, dtype)
    _, gradient = transform(text, "ad-vjp{wrt=0}")["f_vjp"](dtype(0), ones, ones)
    assert (gradient.dtype, gradient) == (dtype, 8192)


def test_a_slice_that_repeats_an_element_is_refused():
    text = """
    func.func @f(%x: tensor<5xf64>, %stride: index) -> tensor<3xf64> {
      %y = tensor.extract_slice %x[0] [3] [%stride] : tensor<5xf64> to tensor<3xf64>
      return %y : tensor<3xf64>
    }"""
    adjoint = transform(text, "ad-vjp")["f_vjp"]
    assert adjoint(np.ones(5), 2, np.ones(3))[1].tolist() == [1, 0, 1, 0, 1]
    with pytest.raises(ValueError, match="stride 0"):
        adjoint(np.ones(5), 0, np.ones(3))


def test_a_tensor_of_unknown_rank_is_not_batched():
    text = """
    func.func @f(%x: tensor<2xf64>) -> tensor<?xf64> {
      %any = tensor.cast %x : tensor<2xf64> to tensor<*xf64>
      %square = arith.mulf %any, %any : tensor<*xf64>
      %y = tensor.cast %square : tensor<*xf64> to tensor<?xf64>
      return %y : tensor<?xf64>
    }"""
    with pytest.raises(NotImplementedError, match="cannot batch a tensor of unknown rank"):
        transform(text, "ad-vmap")


def test_a_batch_whose_size_overflows_is_refused():
    type = f"tensor<{2**62}xf64>"
    text = f"""
    func.func @f(%x: {type}) -> f64 {{
      %y = "ad.mean"(%x) : ({type}) -> tensor<f64>
      %z = tensor.extract %y[] : tensor<f64>
      return %z : f64
    }}"""
    with pytest.raises(NotImplementedError, match="overflows 64 bits"):
        transform(text, "ad-vmap{size=2}")


def test_a_sparse_gradient_collects_the_rows_of_a_loop():
    text = """
    func.func @f(%table: tensor<9x2xf64>, %n: index) -> tensor<1x2xf64> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %start = arith.constant dense<1.0> : tensor<1x2xf64>
      %y = scf.for %i = %c0 to %n step %c1 iter_args(%t = %start) -> tensor<1x2xf64> {
        %row = arith.remui %i, %c4 : index
        %number = arith.index_cast %row : index to i64
        %at = tensor.from_elements %number : tensor<1xi64>
        %read = "ad.embedding"(%table, %at) {padding_idx = 2}
            : (tensor<9x2xf64>, tensor<1xi64>) -> tensor<1x2xf64>
        %next = arith.mulf %t, %read : tensor<1x2xf64>
        scf.yield %next : tensor<1x2xf64>
      }
      return %y : tensor<1x2xf64>
    }"""
    requests = ("ad-vjp{func=f name=dense}", "ad-vjp{func=f name=sparse sparse=0}")
    module = transform(text, *requests, "ad-lower", "canonicalize")
    arguments = (np.linspace(1, 2, 18).reshape(9, 2), 11, np.ones((1, 2)))
    _, indices, rows = module["sparse"](*arguments)
    assert sorted(indices) == [0, 0, 0, 1, 1, 1, 3, 3]
    summed = np.zeros((9, 2))
    np.add.at(summed, indices, rows)
    np.testing.assert_allclose(summed, module["dense"](*arguments)[1])


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_random_mask_is_drawn_once(checkpoint):
    callee = '"ad.checkpoint"() {of = @draw} : () -> ((f64) -> f64)'
    text = f"""
    ml_program.global private mutable @state(dense<2.0> : tensor<f64>) : tensor<f64>
    func.func private @draw(%x: f64) -> f64 {{
      %old = ml_program.global_load @state : tensor<f64>
      %new = arith.addf %old, %old : tensor<f64>
      ml_program.global_store @state = %new : tensor<f64>
      %mask = tensor.extract %new[] : tensor<f64>
      %y = arith.mulf %x, %mask : f64
      return %y : f64
    }}
    func.func @f(%x: f64) -> f64 {{
      %g = {callee if checkpoint else "func.constant @draw : (f64) -> f64"}
      %y = func.call_indirect %g(%x) : (f64) -> f64
      return %y : f64
    }}"""
    adjoint = transform(text, "ad-vjp")["f_vjp"]
    assert [adjoint(3.0, 1.0) for _ in range(2)] == [(12, 4), (24, 8)]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", ["triangular_nest_in_place", "updating_while_in_a_nest"])
def test_the_adjoint_of_an_update_loop_copies_no_tensor_in_a_loop(name, order):
    requests = [f"ad-vjp{{func={name} name=g1}}", "ad-vjp{func=g1 name=g2}"][:order]
    lowered = transform((RULES / "scf.mlir").read_text(), *requests, pipeline="plain")[f"g{order}"]
    loops = re.findall(r"^    [^\n]*scf\.for .*?^    }", lowered.ir("bufferize"), re.M | re.S)
    assert len(loops) >= 2 * order
    # Only a tape's part is copied, and that is a view. A check of indices reduces to a scalar.
    copies = re.findall(r"linalg\.generic.*ins\((.*)\) outs\((.*)\)", "".join(loops))
    assert [copy for copy in copies if not re.search("strided|memref<i32>", str(copy))] == []
