"""Running upstream passes."""

from mlir import ir
from mlir.passmanager import PassManager

from pullback.dialect.context import reported_errors


def run_upstream(op: ir.Operation, *passes: str) -> None:
    """Runs textual passes on `op`. Every handle to something inside it may dangle afterwards."""
    with reported_errors():
        manager = PassManager.parse(f"{op.name}({','.join(passes)})")
        manager.enable_verifier(False)  # callers verify once, not after each pass
        manager.run(op)
