"""Products too thin for the kernel are loop nests, tiled so that they read memory once."""

import re

import numpy as np
import pytest

import pullback


def compiled(left, right, dynamic_axes=None):
    """The loops of a product, after checking it. Small integers make every order of sums exact."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("f4") for shape in (left, right))
    product = pullback.jit(lambda a, b: a @ b, dynamic_axes=dynamic_axes)
    np.testing.assert_array_equal(product(a, b), a @ b, strict=True)
    return product.lower(a, b).ir("generate-loops")


def tasks(loops):
    return int(re.search(r"scf\.forall \(%\w+\) in \((\d+)\)", loops)[1])


@pytest.mark.parametrize("dynamic_axes", [None, {0: [0]}], ids=["static", "dynamic"])
@pytest.mark.parametrize(("left", "right"), [((301, 7001), (7001,)), ((301,), (301, 7001))])
def test_long_rows_that_do_not_fill_the_last_tile(left, right, dynamic_axes):
    assert "scf.forall" in compiled(left, right, dynamic_axes)


def test_tasks_share_out_the_depth_of_a_small_product():
    assert tasks(compiled((3, 400_001), (400_001, 2))) > 3 * 2
