"""Arrays as they come. Each case runs often enough to take the native call path too."""

import array
import gc
import resource
import tracemalloc

import numpy as np
import pytest

import pullback

A = np.arange(12.0).reshape(3, 4)
B = A**2
OFTEN = range(20)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    shifted = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    shifted[...] = x
    return shifted


class WithDLPack:
    def __init__(self, x):
        self.x = x

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.x.__dlpack_device__()


class WithArrayMethod:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        return self.x


SHARED = {
    "read-only": read_only(A),
    "buffer": memoryview(A),
    "DLPack": WithDLPack(A),
    "__array__": WithArrayMethod(A),
    "subclass": A.view(np.recarray),
}
COPIED = {
    "Fortran": np.asfortranarray(A),
    "negative strides": A[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": np.repeat(A, 2, axis=1)[:, ::2],
    "unaligned": unaligned(A),
    "big-endian": A.astype(">f8"),
    "lists": A.tolist(),
}


@pytest.mark.parametrize("kind", SHARED | COPIED)
def test_any_layout(load, kind):
    subtract, given = load("calls")["subtract"], (SHARED | COPIED)[kind]
    for _ in OFTEN:
        assert np.array_equal(subtract(B, A), B - A)
        assert np.array_equal(subtract(B, given), B - A)


@pytest.mark.parametrize("kind", SHARED | COPIED)
def test_any_layout_under_jit(kind):
    given = np.array(COPIED[kind]) if kind == "lists" else (SHARED | COPIED)[kind]
    subtract = pullback.jit(lambda a, b: a - b)
    for _ in OFTEN:
        assert np.array_equal(subtract(B, given), B - A)
        assert np.array_equal(subtract(B, A), B - A)


@pytest.mark.parametrize("wrap", [np.asarray, read_only, memoryview, WithDLPack, WithArrayMethod])
def test_a_row_major_array_is_not_copied(load, wrap):
    largest, given = load("calls")["largest"], wrap(np.ones(10**7, "i1"))
    largest(given, 0)
    tracemalloc.start()
    try:
        assert largest(given, 0) == (1, 1)
        assert tracemalloc.get_traced_memory()[1] < 5 * 10**6
    finally:
        tracemalloc.stop()


def test_broadcast_empty_and_repeated_arrays(load):
    subtract = load("calls")["subtract"]
    for _ in OFTEN:
        assert np.array_equal(subtract(A, np.broadcast_to(A[0], A.shape)), A - A[0])
        assert subtract(A[:0], A[:0]).shape == (0, 4)
        assert not subtract(A, A).any()
    with pytest.raises(MemoryError, match="copy of argument 0"):
        subtract(np.broadcast_to(1.0, (2**28, 2**28)), A)


def test_results_are_the_callers_own(load, pipeline):
    keep, x = load("calls", pipeline)["keep"], np.float32([1, 2, 3])
    for y in [np.float32(5), np.array(5, "f4"), 5.0] * 10:
        results = keep(x, y)
        assert [r.tolist() for r in results] == [[1, 2, 3], [7, 8, 9], [5, 2, 3]]
        for result in results:
            result[:] = -1
    assert keep(array.array("f", [4, 5, 6]), 0)[0].tolist() == [4, 5, 6]


def test_large_results_of_dynamic_size_are_the_callers_own():
    def f(x):
        y = 2 * x
        return y, y, y[: len(x) // 8], x

    compiled, x = pullback.jit(f, dynamic_axes={0: 0}), np.ones(100_000)
    calls = [compiled(k * x) for k in OFTEN]
    pullback.release_memory()
    for k, results in zip(OFTEN, calls, strict=True):
        for result, expected in zip(results, f(k * x), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    assert not any(np.shares_memory(a, b) for a in calls[-1] for b in (*calls[-2], x))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(2000):  # 1.6 GB, if they were never freed
        compiled(x)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000


def test_a_result_outlives_later_calls_and_its_function():
    double = pullback.jit(lambda x: 2 * x, dynamic_axes={0: 0})
    results = [double(np.full(3, float(k))) for k in OFTEN]
    del double
    gc.collect()
    pullback.release_memory()
    assert [result.tolist() for result in results] == [[2 * k] * 3 for k in OFTEN]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((A.astype("f4"), A), TypeError, "argument 0 of @subtract must have dtype float64.*32"),
        ((A, A.astype("i8")), TypeError, "argument 1 .* got dtype int64"),
        ((A, A + 0j), TypeError, "complex128"),
        ((A, A[0]), ValueError, r"tensor<\?x\?xf64>, got \(4,\)"),
        ((A, A[:, :3]), ValueError, "sizes disagree"),
        ((A,), TypeError, "takes 2 arguments, got 1"),
        ((A, None), TypeError, "got a NoneType"),
        ((A, "text"), TypeError, "got a str"),
        ((A, [[1], [2, 3]]), TypeError, "cannot read a list"),
        ((A, np.ma.masked_array(A, A > 3)), TypeError, "mask"),
    ],
)
def test_a_wrong_argument_is_named(load, arguments, error, message):
    subtract = load("calls")["subtract"]
    for _ in OFTEN:
        subtract(A, A)
    with pytest.raises(error, match=message) as caught:
        subtract(*arguments)
    assert isinstance(caught.value, pullback.Error)


@pytest.mark.parametrize(
    "arguments",
    [
        *((a, 0, 0.0) for a in (128, np.int64(1))),
        *((np.int8(0), b, 0.0) for b in (2**63, 2**70, 1.5)),
        *((np.int8(0), 0, c) for c in (np.float64(1), 1e300, 10**400, 1j)),
    ],
)
def test_nothing_is_silently_narrowed(load, arguments):
    scalars = load("calls")["scalars"]
    for _ in OFTEN:
        assert scalars(np.int8(-128), -(2**63), 0.5) == (-128, -(2**63), 0.5)
    with pytest.raises(pullback.Error, match=r"argument \d of @scalars"):
        scalars(*arguments)


def test_more_elements_than_an_i32_can_count(run_python):
    code = """
    x = np.zeros(2**31 + 99, "i1")  # pages that are only read take no memory
    x[-1], x[-50] = 7, 3
    print(*load("calls")["largest"](x, 2**31 + 49))
    """
    assert run_python(code) == "7 3"


def test_an_argument_with_many_uses_is_not_overwritten(pipeline):
    t = "tensor<3xf64>"
    steps = "".join(
        f"%t{k} = tensor.insert %y{k} into %x[%i] : {t}\n"
        f"%y{k + 1} = tensor.extract %t{k}[%j] : {t}\n"
        for k in range(70)
    )
    text = f"""
    func.func @f(%x: {t}, %y0: f64, %i: index, %j: index) -> (f64, {t}) {{
      {steps} return %y70, %x : f64, {t}
    }}"""
    x = np.arange(3.0)
    carried, same = pullback.parse(text, pipeline=pipeline)["f"](x, 9.0, 1, 1)
    assert (carried, same.tolist(), x.tolist()) == (9, [0, 1, 2], [0, 1, 2])
