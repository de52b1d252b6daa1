"""`--ad-checks`."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Unsupported
from pullback.passes.analysis.structured import Structured
from pullback.passes.cpu.checks.bodies import hoist_assertions
from pullback.passes.cpu.checks.guard import Guard
from pullback.passes.cpu.checks.rules import rule_for
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import before, walk


class Checks(Pass, flag="ad-checks"):
    """Asserts that indices are in bounds, sizes agree, and divisions and loop steps are valid.

    It proves away what it can, and moves the rest out of linalg bodies and counted loops.
    """

    def run(self, module: ir.Operation) -> None:
        guard = Guard()
        for op in walk(module):
            name = op.name
            if rule := rule_for(op):
                guard.op = op
                with before(op):
                    rule(guard, op)
            elif (name in traits.LINALG or name in traits.VECTOR) and any(
                types.is_tensor(operand.type) for operand in op.operands
            ):
                raise Unsupported.at(op, f"cannot compile '{name}'; lower it to linalg.generic")
        holders = [op.parent for op in walk(module) if op.name == "cf.assert"]
        for op in dict.fromkeys(op for op in holders if op and op.name == "linalg.generic"):
            hoist_assertions(Structured(op))
        run_upstream(module, "canonicalize", "cse")
