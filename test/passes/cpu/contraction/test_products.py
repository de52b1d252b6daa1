"""The contraction kernel against NumPy, on whole numbers, so that every sum is exact."""

import itertools
import re

import numpy as np
import pytest

import pullback

DTYPES = {"f32": np.float32, "f64": np.float64}


def contraction(name, maps, shapes, type, accumulates):
    """A function for `out += a * b`. A map is a list of sums of loops, such as `2*y+u`."""
    loops = sorted(set(re.findall("[a-z]", "".join(itertools.chain(*maps)))))
    a, b, c = ("tensor<" + "".join(f"{n}x" for n in shape) + f"{type}>" for shape in shapes)
    texts = [f"affine_map<({', '.join(loops)}) -> ({', '.join(map)})>" for map in maps]
    kinds = ['"parallel"' if loop in maps[2] else '"reduction"' for loop in loops]
    return f"""
      func.func @{name}(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
        %zero = arith.constant 0.0 : {type}
        %zeros = linalg.fill ins(%zero : {type}) outs(%c : {c}) -> {c}
        %r = linalg.generic {{indexing_maps = [{", ".join(texts)}],
                             iterator_types = [{", ".join(kinds)}]}}
            ins(%a, %b : {a}, {b}) outs({"%c" if accumulates else "%zeros"} : {c}) {{
        ^bb0(%x: {type}, %y: {type}, %sum: {type}):
          %product = arith.mulf %x, %y : {type}
          %total = arith.addf %sum, %product : {type}
          linalg.yield %total : {type}
        }} -> {c}
        return %r : {c}
      }}"""


def random_operands(shapes, type):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(DTYPES[type]) for shape in shapes]


def einsum_with_dynamic_sizes(spec, type, accumulates):
    maps = [list(term) for term in re.split(",|->", spec)]
    text = contraction("f", maps, ["?" * len(map) for map in maps], type, accumulates)
    function = pullback.parse(text)["f"]

    def check(**sizes):
        a, b, c = random_operands([[sizes[loop] for loop in map] for map in maps], type)
        expected = np.einsum(spec, a, b, optimize=True) + accumulates * c
        np.testing.assert_array_equal(function(a, b, c), expected, err_msg=str(sizes))

    return check


def check_matrices(spec, type, accumulates):
    check = einsum_with_dynamic_sizes(spec, type, accumulates)
    for m, n, k in itertools.product([0, 1, 4, 7, 53], [0, 1, 8, 16, 27, 75], [0, 1, 9, 32]):
        check(m=m, n=n, k=k)
    for m, n, k in [(131, 1100, 300), (700, 19, 777), (3, 600, 1030), (200, 130, 5)]:
        check(m=m, n=n, k=k)


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize(
    ("spec", "accumulates"),
    [("mk,kn->mn", False), ("km,kn->mn", True), ("mk,nk->mn", True), ("km,nk->mn", False)],
)
def test_edges_and_blocks(spec, type, accumulates):
    check_matrices(spec, type, accumulates)


@pytest.mark.parametrize(
    "spec",
    [
        "bmk,bkn->bmn",
        "mbk,nkb->nmb",
        "bmk,kn->bmn",
        "bmk,bmn->kn",
        "bkml,lnk->mnb",
        "mkl,kn->mn",
        "mkk,kn->nm",
    ],
)
def test_einsums(spec):
    check = einsum_with_dynamic_sizes(spec, "f32", accumulates=False)
    for b in (0, 1, 3, 9):
        check(b=b, m=37, n=50, k=40, l=7)
    check(b=3, m=100, n=96, k=64, l=5)


# The input, the filter and the output; and the size of each loop.
CONVOLUTIONS = {
    "nchw": ("n c y+u x+v", "f c u v", "n f y x", "n=3 c=20 f=33 y=9 x=17 u=3 v=3"),
    "strided": ("n c 2*y+u 2*x+v", "f c u v", "n f y x", "n=2 c=3 f=40 y=20 x=9 u=5 v=7"),
    "nhwc": ("n 2*y+u x+2*v c", "u v c f", "n y x f", "n=4 c=16 f=24 y=7 x=12 u=3 v=2"),
    "grouped": ("n g c x+v", "g f c v", "n g f x", "n=2 g=3 c=12 f=14 x=300 v=4"),
}


def check_convolution(name, computed, type):
    """Checks the convolution (2), or its adjoint for the input (0) or the filter (1)."""
    *terms, loops = CONVOLUTIONS[name]
    sizes = {entry[0]: int(entry[2:]) for entry in loops.split()}
    maps = [term.split() for term in terms]
    maps.append(maps.pop(computed))
    grids = dict(zip(sizes, np.indices(sizes.values(), sparse=True), strict=True))
    indices = [tuple(eval(index, {}, grids) for index in map) for map in maps]
    shapes = [[int(axis.max()) + 1 for axis in index] for index in indices]
    a, b, c = random_operands(shapes, type)
    found = pullback.parse(contraction("f", maps, shapes, type, accumulates=False))["f"](a, b, c)
    places, products = np.broadcast_arrays(
        np.ravel_multi_index(indices[2], c.shape), a[indices[0]] * b[indices[1]]
    )
    expected = np.bincount(places.ravel(), products.ravel(), c.size).reshape(c.shape)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("computed", range(3))
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_and_their_adjoints(name, computed):
    check_convolution(name, computed, "f32")


@pytest.mark.parametrize(
    ("channels", "dilation", "trimmed"), [(12, 1, 1), (12, 2, 2), (12, 1, 3), (1, 1, 1), (12, 1, 0)]
)
def test_the_adjoint_of_a_padded_convolution(channels, dilation, trimmed):
    maps = [list("nfyx"), list("fcuv"), ["n", "c", f"y+{dilation}*u", "x+v"]]
    shapes = [(2, 9, 25, 30), (9, channels, 3, 2), (2, channels, 25 + 2 * dilation, 31)]
    kept = [2, channels, shapes[2][2] - 2 * trimmed, 30]
    whole, part = ("tensor<" + "x".join(map(str, shape)) + "xf32>" for shape in (shapes[2], kept))
    text = contraction("f", maps, shapes, "f32", accumulates=False)
    text = text.replace(f") -> {whole} {{", f") -> {part} {{").replace(
        f"return %r : {whole}",
        f"""%s = tensor.extract_slice %r[0, 0, {trimmed}, 1] {kept} [1, 1, 1, 1]
              : {whole} to {part}
            return %s : {part}""",
    )
    arguments = random_operands(shapes, "f32")
    tuned, plain = (pullback.parse(text, pipeline=name)["f"] for name in ("tuned", "plain"))
    np.testing.assert_array_equal(tuned(*arguments), plain(*arguments))


@pytest.mark.parametrize(("name", "type"), [("avx512", "f32"), ("neon", "f64"), ("sse", "f32")])
def test_other_vector_widths(name, type, monkeypatch):
    monkeypatch.setenv("PULLBACK_TARGET", name)
    check_matrices("mk,kn->mn", type, accumulates=True)
    check_matrices("km,nk->mn", type, accumulates=False)
    check_convolution("strided", 0, type)


def test_infinities_stay_in_their_row_and_column():
    text = contraction("f", ["mk", "nk", "mn"], [(37, 21), (43, 21), (37, 43)], "f64", False)
    a, b, stale = np.ones((37, 21)), np.ones((43, 21)), np.full((37, 43), np.nan)
    a[-1, -1] = b[-1, -1] = np.inf
    expected = np.full((37, 43), 21.0)
    expected[-1] = expected[:, -1] = np.inf
    np.testing.assert_array_equal(pullback.parse(text)["f"](a, b, stale), expected)
