"""The `llvm` dialect's scalar arithmetic, as `arith` and `math`."""

from mlir import ir

from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import PREDICATES, compare, constant, emit
from pullback.passes.ir.walk import attribute

_ARITH = """
fadd:addf fsub:subf fmul:mulf fdiv:divf frem:remf fneg:negf add:addi sub:subi mul:muli sdiv:divsi
udiv:divui srem:remsi urem:remui and:andi or:ori xor:xori shl:shli lshr:shrui ashr:shrsi select
fpext:extf fptrunc:truncf sext:extsi zext:extui trunc:trunci sitofp uitofp fptosi fptoui bitcast
intr.maxnum:maxnumf intr.minnum:minnumf intr.maximum:maximumf intr.minimum:minimumf
intr.smax:maxsi intr.smin:minsi intr.umax:maxui intr.umin:minui
"""
_MATH = """
sqrt exp exp2 log log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh floor ceil trunc round
roundeven copysign fma fmuladd:fma fabs:absf pow:powf powi:fpowi
"""


def _names(prefix: str, table: str, dialect: str) -> dict[str, str]:
    entries = (entry.split(":") for entry in table.split())
    return {f"{prefix}.{names[0]}": f"{dialect}.{names[-1]}" for names in entries}


_EQUIVALENTS = _names("llvm", _ARITH, "arith") | _names("llvm.intr", _MATH, "math")


def from_llvm(op: ir.Operation) -> Values | None:
    """What stands for an op of that dialect, if it only computes on numbers."""
    values = (*op.operands, *op.results)
    if len(op.results) != 1 or not all(types.is_number(value.type) for value in values):
        return None
    name, type = op.name, op.result.type
    if name == "llvm.bitcast" and types.rank(op.operands[0].type) != types.rank(type):
        return None
    if name in _EQUIVALENTS:
        return [emit(_EQUIVALENTS[name], type, list(op.operands))]
    if name in ("llvm.fcmp", "llvm.icmp"):  # both dialects number their predicates as LLVM does
        predicates = PREDICATES["arith.cmpf" if name == "llvm.fcmp" else "arith.cmpi"]
        return [compare(predicates[attribute(op, "predicate").value], *op.operands)]
    if name in ("llvm.mlir.zero", "llvm.mlir.undef", "llvm.mlir.poison"):
        return [constant(0, type)]
    stored = attribute(op, "value") if name == "llvm.mlir.constant" else None
    is_scalar = isinstance(stored, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr)
    return [constant(stored.value, type)] if stored is not None and is_scalar else None
