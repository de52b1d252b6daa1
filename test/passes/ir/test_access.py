from mlir import ir

from pullback.dialect.context import new_context
from pullback.passes.ir.access import as_affine, fixed, from_affine, loops_in


def test_an_index_that_simplifies_has_the_class_of_what_is_left():
    with new_context():
        assert from_affine(as_affine(fixed()) * 4 + as_affine(1)) == 1
        composed = (as_affine(0) + as_affine(1)).compose(ir.AffineMap.get_identity(2))
        assert loops_in(from_affine(composed)) == {0, 1}
