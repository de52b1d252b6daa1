"""What would read out of bounds, trap or hang is an error, and the next call works."""

import numpy as np
import pytest

import pullback

X = np.arange(4.0)
TABLE = np.arange(10.0).reshape(5, 2)
MIN = -(2**63)
ones = np.ones

# A function, arguments and the result, then what must fail: arguments, error, words in it.
CASES = [
    ("extract", (X, 3), 3, [((X, i), IndexError, "axis 0") for i in (4, -1, MIN)]),
    ("insert", (X[1:], 0), [0, 2, 3], [((X[1:], 3), IndexError, "tensor<3xf64>")]),
    (
        "slice",
        (X, 3, 2, -2),
        [3, 1],
        [
            ((X, 3, 2, 1), IndexError, "a slice"),
            ((X, -1, 2, 1), IndexError, "a slice"),
            ((X, 0, 5, 2**62), IndexError, "a slice"),
            ((X, 0, -1, 1), ValueError, "negative size"),
        ],
    ),
    ("slice", (X, 4, 0, 1), [], []),
    (
        "paste",
        (X[:2], X, 2, 2),
        [0, 1, 0, 1],
        [((X[:2], X, 3, 2), IndexError, "a slice"), ((X[:2], X, 0, 3), ValueError, "not fit")],
    ),
    (
        "rows",
        (TABLE, [4, 0]),
        [[8, 9], [0, 1]],
        [((TABLE, [0] * 70_000 + [k]), IndexError, "axis 0") for k in (5, -1)],
    ),
    ("rows", (TABLE[:, :0], [99]), np.empty((1, 0)), []),
    ("shifted_sum", (X, 3), 6, [((X, 4), IndexError, "is out of bounds")]),
    ("shifted_sum", (X[:0], -5), 0, []),
    ("add", (X, X), 2 * X, [((X, X[:n]), ValueError, "sizes disagree") for n in (0, 1, 3)]),
    (
        "matmul",
        (ones((2, 3)), ones((3, 1)), ones((2, 1))),
        [[4], [4]],
        [((ones((2, 3)), ones((2, 1)), ones((2, 1))), ValueError, "sizes disagree")],
    ),
    ("convolve", (X, ones(2), X[:3]), [1, 4, 7], [((X, ones(2), X), ValueError, "disagree")]),
    ("cycle", (X[:3],), [0, 1, 2, 0], [((X[:2],), ValueError, "disagree")]),
    ("cast", (X[:2],), [0, 1], [((X,), ValueError, "is not 2")]),
    (
        "reshape",
        (X, [2, 2]),
        [[0, 1], [2, 3]],
        [((X, shape), ValueError, "size") for shape in ([2, 3], [-2, -2], [2**62 + 1, 4])],
    ),
    ("concat", ([[1]], [[2]]), [[1], [2]], [(([[1]], [[2, 3]]), ValueError, "differ")]),
    (
        "pad",
        ([7], 1),
        [0, 7, 0],
        [(([7], -1), ValueError, "negative"), (([7], 2**63 - 1), MemoryError, "overflows")],
    ),
    (
        "ones",
        (1, 2),
        [[1, 1]],
        [
            ((-1, 2), ValueError, "negative"),
            ((2**32, 2**32), MemoryError, "overflows"),
            ((2**25, 2**25), MemoryError, "cannot allocate"),
        ],
    ),
    (
        "divide",
        ([7, -7], [2, 2]),
        [3, -3],
        [
            (([1] * 70_000, [1] * 69_999 + [0]), ZeroDivisionError, "by zero"),
            (([-(2**31)], [-1]), OverflowError, "overflows"),
        ],
    ),
    ("remainder", (MIN, -1), 0, [((1, 0), ZeroDivisionError, "by zero")]),
    ("power", (2, 10), 1024, [((0, -1), ZeroDivisionError, "negative power")]),
    ("modulo", (-1, 3), 2, [((1, 0), ZeroDivisionError, "positive")]),
    ("count", (4,), 8, [((step,), ValueError, "step") for step in (0, -1)]),
    (
        "positive_sums",
        (ones((900, 300)), ones(900)),
        np.full(900, 301),
        [((ones((900, 300)), np.r_[ones(899), -9]), ValueError, "must stay positive")],
    ),
]


@pytest.mark.parametrize(("name", "good", "result", "bad"), CASES, ids=[c[0] for c in CASES])
def test_check(load, pipeline, name, good, result, bad):
    function = load("checks", pipeline)[name]
    for arguments, error, words in bad:
        with pytest.raises(error, match=rf"checks\.mlir:\d+:\d+: .*{words}") as caught:
            function(*arguments)
        assert isinstance(caught.value, pullback.Error)
    assert np.array_equal(function(*good), result)


@pytest.mark.parametrize("index", [f"i * {2**63 - 1} + 1", f"i * {-(2**63) + 1}", f"i * {2**62}"])
def test_a_window_cannot_wrap_around_into_bounds(pipeline, index):
    out = "tensor<?xf64>"
    text = f"""
    func.func @f(%x: tensor<?xf64>, %out: {out}) -> {out} {{
      %y = linalg.generic {{
          indexing_maps = [affine_map<(i) -> ({index})>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} ins(%x : tensor<?xf64>) outs(%out : {out}) {{
        ^bb0(%a: f64, %b: f64):
          linalg.yield %a : f64
      }} -> {out}
      return %y : {out}
    }}"""
    with pytest.raises(ValueError, match="sizes disagree"):
        pullback.parse(text, pipeline=pipeline)["f"](X, X[:3])


def test_a_temporary_too_large_for_memory(load, pipeline):
    with pytest.raises(MemoryError, match="cannot allocate"):
        load("checks", pipeline)["huge_temporary"](0)
    assert load("checks", pipeline)["extract"](X, 1) == 1


def test_a_failure_on_the_native_call_path(load):
    extract = load("checks")["extract"]
    assert [extract(X, 2) for _ in range(20)] == [2] * 20
    with pytest.raises(IndexError):
        extract(X, 4)
    assert extract(X, 3) == 3
