"""Running upstream passes."""

from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int8, c_void_p
from functools import cache

from mlir import ir
from mlir.passmanager import PassManager

from pullback.dialect.capi import bindings, pointer_in
from pullback.dialect.context import reported_errors
from pullback.dialect.errors import InvalidIR

# This pattern gives a carry the static shape of its initial value, even if the loop grows it.
# GCC and Clang spell its name differently.
_UNSOUND = '"{anonymous}::ForOpTensorCastFolder","(anonymous namespace)::ForOpTensorCastFolder"'
_SAFE_FORMS = {"canonicalize": f"canonicalize{{disable-patterns={{{_UNSOUND}}}}}"}


def run_upstream(op: ir.Operation, *passes: str) -> None:
    """Runs textual passes on `op`. Every handle to something inside it may dangle afterwards."""
    with reported_errors():
        pipeline = ",".join(_SAFE_FORMS.get(name, name) for name in passes)
        manager = PassManager.parse(f"{op.name}({pipeline})")
        manager.enable_verifier(False)  # callers verify once, not after each pass
        succeeded = _run_without_gil()(pointer_in(manager._CAPIPtr), pointer_in(op._CAPIPtr))
    if not succeeded:
        raise InvalidIR(f"one of the passes {', '.join(passes)} failed, and did not say why")


@cache
def _run_without_gil() -> Callable[[int, int], int]:
    """`PassManager.run` would stop the threads that compile the native library meanwhile."""
    return CFUNCTYPE(c_int8, c_void_p, c_void_p)(("mlirPassManagerRunOnOp", bindings()))
