"""Every kind of structured op runs, on both pipelines."""

import math

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import pullback

X = np.arange(1.0, 5.0)


def test_control_flow(load, pipeline):
    control = load("ops", pipeline)["control"]
    for k, chosen, picked in [(0, X, 9), (2, X * X, 9), (1, -X, -2)]:
        results = [result.tolist() for result in control(X, k)]
        assert results == [[1, 4, 9, 16], chosen.tolist(), picked]


def test_branches(load, pipeline):
    assert np.array_equal(load("ops", pipeline)["branches"](X, 3), 8 * X)


def test_tensor_ops(load, pipeline):
    x = np.arange(6, dtype="f4").reshape(2, 3)
    padded, softmax = np.c_[[0, 1], x], special.softmax(x, axis=1)
    expected = [[0, 1, 2], x.reshape(3, 2), padded, np.r_[x, x], softmax, [1, 2]]
    for got, wanted in zip(load("ops", pipeline)["tensors"](x), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_booleans(load, pipeline):
    differs, middle, marked = load("ops", pipeline)["booleans"](np.ones(3, bool), False)
    assert (differs.tolist(), marked.tolist()) == ([False, True, False], [True, False, True])
    assert middle is np.True_


def test_carries_that_move(load, pipeline):
    module = load("ops", pipeline)
    a, b = module["rotate"](0 * X, X, 10)
    assert (a.tolist(), b.tolist()) == ([*55 * X], [*89 * X])
    for n in range(4):
        assert [y[0] for y in module["swap"](X[:2], X[2:], n)] == [[1, 3], [3, 1]][n % 2]


def test_carries_that_change_shape(load, pipeline):
    for n, sign in enumerate([1, 1, -1, -1, 1]):
        assert np.array_equal(load("ops", pipeline)["grow"](X, n), sign * np.tile(X, 3**n))


def test_zero_size_tensors(load, pipeline):
    module = load("ops", pipeline)
    assert [module["sum"](np.ones(shape, "f4")) for shape in [(0, 3), (3, 0), (2, 3)]] == [0, 0, 6]
    y, z = module["nothing"](np.ones((0, 3), "f4"), np.ones((0, 2), "f4"))
    assert (y.shape, z.tolist()) == ((0, 3), [[0, 0]] * 3)


def test_a_global_belongs_to_its_module(load, pipeline):
    text = load("ops")["draw"].bytecode
    first, second = (pullback.parse(text, pipeline=pipeline) for _ in range(2))
    assert [first["draw"](), first["draw"]()] == [(5, 10), (10, 20)]
    assert (first["peek"](), second["peek"]()) == (20, 5)
    assert second["draw"]() == (5, 10)
    assert second["peek"]() == 10


def test_names_of_c_functions(load, pipeline):
    module = load("ops", pipeline)
    assert module["cbrt"](8.0) == module["pullback_entry_cbrt"](8.0) == -2


UNARY = {
    **{name: getattr(np, name) for name in ["ceil", "floor", "trunc", "sqrt", "cbrt", "exp2"]},
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "log2", "log10"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{name: getattr(np, name) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]},
    "absf": np.abs,
    "erf": special.erf,
    "erfc": special.erfc,
    "round": lambda x: np.floor(x + 0.5),
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
NARROW = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.mark.parametrize(
    ("element", "dtype"), [("f32", np.float32), ("f64", float), *NARROW.items()]
)
def test_every_float_function(pipeline, element, dtype):
    t, flags = f"tensor<5x{element}>", "tensor<5xi1>"
    with np.errstate(all="ignore"):
        x = np.array([1e-12 if element == "f64" else 1e-3, 0.25, 0.5, 1.5, 2.5]).astype(dtype)
        wide = x.astype(float)
        cases = [(f"math.{name} %x : {t}", t, f(wide)) for name, f in UNARY.items()]
    cases += [
        (f"math.atan2 %x, %x : {t}", t, np.full(5, math.pi / 4)),
        (f"math.powf %x, %x : {t}", t, wide**wide),
        (f"math.fpowi %x, %n : {t}, tensor<5xi32>", t, wide ** np.arange(5)),
        (f"math.copysign %x, %minus : {t}", t, -wide),
        (f"math.fma %x, %x, %x : {t}", t, wide * wide + wide),
        (f"math.clampf %x to [%minus, %minus] : {t}", t, -wide),
        (f"arith.remf %x, %minus : {t}", t, 0 * wide),
        (f"arith.maximumf %x, %minus : {t}", t, wide),
        (f"arith.minnumf %x, %minus : {t}", t, -wide),
        (f"arith.sitofp %n : tensor<5xi32> to {t}", t, np.arange(5)),
        (f"arith.fptosi %x : {t} to tensor<5xi64>", "tensor<5xi64>", wide // 1),
        *((f"math.{n} %x : {t}", flags, [n in "isfinite isnormal"] * 5) for n in CLASSES),
    ]
    body = "\n".join(f"%r{k} = {op}" for k, (op, _, _) in enumerate(cases))
    names = ", ".join(f"%r{k}" for k in range(len(cases)))
    results = ", ".join(type for _, type, _ in cases)
    text = f"""func.func @f(%x: {t}, %n: tensor<5xi32>) -> ({results}) {{
      %minus = arith.negf %x : {t}
      {body}
      return {names} : {results}
    }}"""
    got = pullback.parse(text, pipeline=pipeline)["f"](x, np.arange(5, dtype="i4"))
    for result, (op, _, wanted) in zip(got, cases, strict=True):
        tolerance = 4 * float(ml_dtypes.finfo(dtype).eps)
        np.testing.assert_allclose(result.astype(float), wanted, rtol=tolerance, err_msg=op)


CLASSES = ["isnan", "isinf", "isfinite", "isnormal"]


def test_every_integer_function(pipeline):
    t, names = "tensor<2xi32>", ["absi", "ctlz", "cttz", "ctpop"]
    body = "\n".join(f"%{name} = math.{name} %x : {t}" for name in names)
    text = f"""func.func @f(%x: {t}) -> ({t}, {t}, {t}, {t}) {{
      {body}
      return %absi, %ctlz, %cttz, %ctpop : {t}, {t}, {t}, {t}
    }}"""
    got = pullback.parse(text, pipeline=pipeline)["f"]([12, -1])
    assert np.array_equal(got, [[12, 1], [28, 0], [2, 0], [2, 32]])


@pytest.mark.parametrize(("e", "dtype"), NARROW.items())
def test_narrow_floats_accumulate_in_f32(pipeline, e, dtype):
    a, b, c = f"tensor<8x4096x{e}>", f"tensor<4096x8x{e}>", f"tensor<8x8x{e}>"
    text = f"""func.func @f(%a: {a}, %b: {b}, %wide: f64, %n: index)
        -> ({c}, tensor<{e}>, {e}, {e}) {{
      %zeros = arith.constant dense<0.0> : {c}
      %zero = arith.constant dense<0.0> : tensor<{e}>
      %product = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
      %sum = linalg.reduce {{ arith.addf }} ins(%a : {a}) outs(%zero : tensor<{e}>)
          dimensions = [0, 1]
      %narrow = arith.truncf %wide : f64 to {e}
      %c1 = arith.constant 1 : index
      %doubled = scf.for %i = %c1 to %n step %c1 iter_args(%x = %narrow) -> {e} {{
        %twice = arith.addf %x, %x : {e}
        scf.yield %twice : {e}
      }}
      return %product, %sum, %narrow, %doubled : {c}, tensor<{e}>, {e}, {e}
    }}"""
    eps = float(ml_dtypes.finfo(dtype).eps)
    past_a_tie = 1 + eps / 2 + 2**-40  # which rounding to f32 first would turn into a tie
    f = pullback.parse(text, pipeline=pipeline)["f"]
    product, total, narrow, doubled = f(
        np.ones((8, 4096), dtype), np.ones((4096, 8), dtype), past_a_tie, 3
    )
    assert (product.dtype, product[7, 7], total) == (dtype, 4096, 32768)
    assert (float(narrow), float(doubled)) == (1 + eps, 4 + 4 * eps)


REFUSED = [
    ("func.func private @abort()", "func.call @abort() : () -> ()", "@abort is an external"),
    ("", "func.call @f() : () -> ()", "recursion .* @f calls @f"),
    ("", '"llvm.intr.trap"() : () -> ()', "cannot compile 'llvm.intr.trap'"),
]


@pytest.mark.parametrize(("prefix", "body", "message"), REFUSED)
def test_what_cannot_run_is_refused_when_called(prefix, body, message):
    module = pullback.parse(
        f"{prefix}\nfunc.func @f() {{ {body}\nreturn }}\nfunc.func @g() {{ return }}"
    )
    with pytest.raises(pullback.Error, match=rf"<string>:\d+:\d+: .*{message}"):
        module["f"]()
    assert module["g"]() == ()


@pytest.mark.parametrize(
    "type",
    ["f128", "ui4", "tensor<2xcomplex<i32>>", "vector<100000xf32>", f"tensor<{2**57}x8xf32>"],
)
def test_types_that_cannot_run_are_refused(type):
    text = f"func.func @f(%x: {type}) -> {type} {{ return %x : {type} }}"
    with pytest.raises(pullback.Error, match="cannot compile a value of type"):
        pullback.parse(text)["f"].ir("isolate")


@pytest.mark.parametrize("bits", [2, 4, 7, 12, 33])
def test_tensors_of_integers_of_any_width(pipeline, bits):
    """They are constants, splats, carries and operands of reductions, read along and across."""
    rng, half = np.random.default_rng(0), 2 ** (bits - 1)
    x, table = rng.integers(-half, half, (2, 37, 37))
    wide, narrow = "tensor<37x37xi64>", f"tensor<37x37xi{bits}>"
    text = f"""
    func.func @f(%x: {wide}, %steps: index) -> ({wide}, i64) {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %table = arith.constant dense<{table.tolist()}> : {narrow}
      %splat = arith.constant dense<-2> : {narrow}
      %start = arith.trunci %x : {wide} to {narrow}
      %end = scf.for %i = %zero to %steps step %one iter_args(%y = %start) -> {narrow} {{
        %turned = linalg.transpose ins(%y : {narrow}) outs(%splat : {narrow}) permutation = [1, 0]
        %product = linalg.matmul ins(%turned, %table : {narrow}, {narrow})
                                 outs(%splat : {narrow}) -> {narrow}
        scf.yield %product : {narrow}
      }}
      %element = tensor.extract %end[%steps, %one] : {narrow}
      %all = arith.extsi %end : {narrow} to {wide}
      %picked = arith.extsi %element : i{bits} to i64
      return %all, %picked : {wide}, i64
    }}"""
    got, picked = pullback.parse(text, pipeline=pipeline)["f"](x, 3)
    for _ in range(3):
        x = (x.T @ table - 2 + half) % (2 * half) - half
    np.testing.assert_array_equal(got, x)
    assert picked == x[3, 1]


def test_the_sign_of_a_bf16_in_a_register(pipeline):
    text = """
    func.func @f(%x: bf16, %y: bf16, %first: i1) -> (bf16, i1) {
      %sign = arith.select %first, %x, %y : bf16
      %square = math.fma %x, %x, %y : bf16
      %signed = math.copysign %square, %sign : bf16
      %bits = arith.bitcast %sign : bf16 to i16
      %zero = arith.constant 0 : i16
      %negative = arith.cmpi slt, %bits, %zero : i16
      return %signed, %negative : bf16, i1
    }"""
    f = pullback.parse(text, pipeline=pipeline)["f"]
    assert (f(3.0, -2.0, True), f(3.0, -2.0, False)) == ((7, False), (-7, True))
