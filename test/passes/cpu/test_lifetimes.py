"""A buffer whose address is taken lives to the end of its block, wherever that block is."""

import re

import pytest

from derivatives import transformed_text


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("scf.for %i = %n to %n step %n", ""), ("scf.if %c", 'else { cf.assert %c, "other" }')],
)
def test_it_is_released_after_the_last_use_of_its_address(opening, closing):
    text = f"""
    func.func private @f(%n: index, %c: i1) {{
      {opening} {{
        %buffer = memref.alloc(%n) : memref<?xi64>
        %address = memref.extract_aligned_pointer_as_index %buffer : memref<?xi64> -> index
        %word = arith.index_cast %address : index to i64
        %pointer = llvm.inttoptr %word : i64 to !llvm.ptr
        llvm.store volatile %word, %pointer : i64, !llvm.ptr
      }} {closing}
      return
    }}"""
    planned = transformed_text(text, "ad-plan-memory")
    assert (
        planned.index("llvm.store volatile")
        < re.search("call @pullback_(release|sweep)", planned).start()
    )
