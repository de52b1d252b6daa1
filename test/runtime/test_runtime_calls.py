"""Calls from compiled code to Python and to LAPACK."""

import gc
import weakref

import numpy as np
import pytest
from mlir import ir

import pullback
from pullback.compiler.module import LoadedFunction
from pullback.compiler.source.bytecode import to_bytecode
from pullback.dialect.context import new_context
from pullback.passes.analysis.shapes import dim
from pullback.passes.builders import tensors
from pullback.passes.builders.arrays import transpose
from pullback.passes.builders.runtime_calls import Updated, callback, lapack
from pullback.passes.ir import types
from pullback.passes.ir.control import repeat
from pullback.passes.ir.functions import Symbols
from pullback.runtime.callbacks import Registration


def build(inputs, body, pipeline=None, hooks=()):
    with new_context():
        module = ir.Module.create()
        symbols = Symbols(module.operation)
        parsed = [ir.Type.parse(type) for type in inputs]
        symbols.define("f", parsed, lambda given: body(symbols, *given), private=False)
        return LoadedFunction(to_bytecode(module.operation), "f", pipeline, hooks)


def through(symbols, id, x):
    return callback(symbols, id, [x], like=[x])


@pytest.fixture(scope="module")
def relay():
    """Passes a vector through the callback whose id it is given."""
    return build(["i64", "tensor<?xf64>"], through)


@pytest.mark.parametrize("pipeline", ["tuned", "plain"])
def test_tensors_and_scalars_pass_both_ways(pipeline):
    handle = Registration(lambda x, mask, k: (np.where(mask, x, 0), ~mask, k + 1))

    def body(symbols, x, mask, k):
        values = [transpose(x, [1, 0]), mask, k]
        return callback(symbols, handle.id, values, like=values)

    f = build(["tensor<3x?xf32>", "tensor<?x3xi1>", "index"], body, pipeline)
    x, mask = np.arange(6, dtype="f4").reshape(3, 2), np.eye(2, 3, dtype=bool)
    kept, inverse, k = f(x, mask, 4)
    assert kept.tolist() == [[0, 0, 0], [0, 3, 0]]
    assert np.array_equal(inverse, ~mask)
    assert k == 5


def test_calls_are_never_removed_merged_or_reordered():
    seen = []
    a, b = (Registration(lambda x, tag=tag: seen.append((tag, int(x)))) for tag in "ab")

    def body(symbols):
        def step(i, _):
            for handle in (a, a, b):
                callback(symbols, handle.id, [i])
            return []

        return repeat(2, [], step)

    build([], body)()
    assert seen == [(tag, i) for i in range(2) for tag in "aab"]


def test_an_exception_reaches_the_caller(relay):
    class Stop(BaseException):
        pass

    def fail(x):
        raise Stop("enough")

    failing, doubling = Registration(fail), Registration(lambda x: [2 * x])
    with pytest.raises(Stop, match="enough"):
        relay(failing.id, np.ones(2))
    assert relay(doubling.id, np.ones(2)).tolist() == [2, 2]


def test_a_callback_may_call_compiled_code(relay):
    handle = Registration(lambda x: [x if x[0] > 4 else 10 * relay(handle.id, x + 1)])
    assert relay(handle.id, np.zeros(1)).tolist() == [500_000]


@pytest.mark.parametrize(
    ("returned", "message"),
    [([np.ones(3)], "shape"), ([np.ones(2, "f4")], "dtype"), (None, "must return 1")],
)
def test_what_a_callback_returns_is_checked(relay, returned, message):
    handle = Registration(lambda x: returned)
    with pytest.raises(pullback.Error, match=message):
        relay(handle.id, np.ones(2))


def test_a_callable_lives_as_long_as_its_code(relay):
    handle = Registration(lambda x: [x + 1])
    id, alive = handle.id, weakref.ref(handle)
    f = build(["tensor<f64>"], lambda symbols, x: through(symbols, id, x), hooks=[handle])
    del handle
    assert f(1.0) == 2
    del f
    gc.collect()
    assert alive() is None
    with pytest.raises(pullback.Error, match="does not have"):
        relay(id, np.ones(1))


def factor(symbols, a, routine="dpotrf"):
    n, info = dim(a, 0), tensors.empty([], types.integer(32))
    return lapack(symbols, routine, "U", n, Updated(a), n, Updated(info))


@pytest.mark.parametrize("pipeline", ["tuned", "plain"])
def test_lapack_works_on_a_copy(pipeline):
    a = np.array([[4.0, 2.0], [2.0, 10.0]])
    lower, info = build(["tensor<?x?xf64>"], factor, pipeline)(a)
    assert np.tril(lower).tolist() == [[2, 0], [1, 3]]
    assert (info, a[0, 0]) == (0, 4)


def test_an_unused_lapack_call_is_dropped():
    f = build(["tensor<2x2xf64>"], lambda symbols, a: factor(symbols, a) and [a])
    assert "dpotrf" in f.ir()
    assert "dpotrf" not in f.ir("bufferize")


@pytest.mark.parametrize(
    ("routine", "message"),
    [("system", "no routine 'system'"), ("dgetrf", "takes"), ("spotrf", "takes")],
)
def test_lapack_calls_are_checked(routine, message):
    f = build(["tensor<2x2xf64>"], lambda symbols, a: factor(symbols, a, routine))
    with pytest.raises(pullback.Error, match=message):
        f(np.eye(2))


def test_reserved_externals_survive_text():
    text = build(["tensor<1x1xf64>"], factor).ir()
    assert pullback.parse(text)["f"]([[9.0]])[0] == 3
