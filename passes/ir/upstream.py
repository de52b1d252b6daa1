"""Running upstream passes."""

from mlir import ir
from mlir.passmanager import PassManager

from pullback.dialect.context import reported_errors
from pullback.dialect.unlocked import run_unlocked

# This pattern gives a carry the static shape of its initial value, even if the loop grows it.
# GCC and Clang spell its name differently.
_UNSOUND = '"{anonymous}::ForOpTensorCastFolder","(anonymous namespace)::ForOpTensorCastFolder"'
_SAFE_FORMS = {"canonicalize": f"canonicalize{{disable-patterns={{{_UNSOUND}}}}}"}

# The remedy for an op of each dialect that upstream's own passes take to ours.
UPSTREAM_LOWERINGS = {
    "tosa": "lower it with --tosa-to-linalg-pipeline --tosa-to-arith --tosa-to-tensor"
}


def run_upstream(op: ir.Operation, *passes: str) -> None:
    """Runs textual passes on `op`. Every handle to something inside it may dangle afterwards."""
    with reported_errors():
        pipeline = ",".join(_SAFE_FORMS.get(name, name) for name in passes)
        manager = PassManager.parse(f"{op.name}({pipeline})")
    manager.enable_verifier(False)  # callers verify once, not after each pass
    run_unlocked(manager, op)
