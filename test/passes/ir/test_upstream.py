"""Upstream passes run without the GIL, and their diagnostics still arrive."""

import pytest
from mlir import ir

from pullback.dialect.context import new_context, reported_errors
from pullback.dialect.errors import InvalidIR
from pullback.passes.ir.upstream import run_upstream

UNBUFFERIZABLE = """
func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def test_an_error_has_its_place_and_bypasses_the_handlers_of_the_bindings():
    with new_context(), reported_errors():
        module = ir.Module.parse(UNBUFFERIZABLE)
        with pytest.raises(InvalidIR, match="not bufferized") as caught:
            run_upstream(module.operation, "one-shot-bufferize{bufferize-function-boundaries}")
    assert caught.value.place.line == 3
