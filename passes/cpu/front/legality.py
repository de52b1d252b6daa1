"""Which ops and types the CPU pipeline takes. It refuses the rest before anything can abort."""

import math
from collections.abc import Iterable

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.analysis.routines import Routine
from pullback.passes.ir import types
from pullback.passes.ir.functions import is_declaration, name_of, type_of
from pullback.passes.ir.upstream import UPSTREAM_LOWERINGS

MAX_ELEMENTS, MAX_LANES = 2**56, 4096

_DIALECTS = ("arith", "cf", "func", "index", "linalg", "math", "scf", "tensor", "ub", "vector")
_OTHER_OPS = (
    "ad.scale",
    *("affine.apply", "affine.max", "affine.min"),
    *("affine.delinearize_index", "affine.linearize_index"),
    *("bufferization.alloc_tensor", "bufferization.materialize_in_destination"),
    *(f"ml_program.global{suffix}" for suffix in ("", "_load", "_load_const", "_store")),
)
_ON_TENSORS = "write the function on tensors, whose accesses can be checked"
_REMEDIES = {
    "affine": "lower it with --lower-affine",
    "complex": "complex numbers must be scalars or tensors of floats, used in scf.for, if or while",
    "memref": _ON_TENSORS,
    **UPSTREAM_LOWERINGS,
}
_FLOATS = ir.F16Type | ir.BF16Type | ir.F32Type | ir.F64Type


def check_legality(ops: Iterable[ir.Operation]) -> set[str]:
    """The names of these ops, if all can run."""
    names, users = set(), dict[ir.Type, ir.Operation]()
    for op in ops:
        if (name := op.name) not in names:
            _check_name(op)
            names.add(name)
        if name == "func.func":
            _check_has_body(op)
        for type in type_of(op).inputs if name == "func.func" else op.results.types:
            users.setdefault(type, op)
    for type, op in users.items():
        if obstacle := _obstacle(type):
            raise Unsupported.at(op, f"cannot compile a value of type {type}: {obstacle}")
    return names


def _check_name(op: ir.Operation) -> None:
    dialect = op.name.partition(".")[0]
    if dialect not in _DIALECTS and op.name not in _OTHER_OPS:
        remedy = _REMEDIES.get(dialect, "lower it to arith, math, tensor, linalg and scf first")
        raise Unsupported.at(op, f"cannot compile '{op.name}': {remedy}")


def _check_has_body(function: ir.Operation) -> None:
    if is_declaration(function) and not Routine.of(function):
        message = "is an external function, which cannot be called; give it a body"
        raise Unsupported.at(function, f"@{name_of(function)} {message}")


def _obstacle(type: ir.Type) -> str | None:
    element = types.element(type)
    count = math.prod(size or 1 for size in types.static_shape(type))
    if isinstance(type, ir.MemRefType | ir.UnrankedMemRefType):
        return _ON_TENSORS
    if isinstance(type, ir.VectorType) and (count > MAX_LANES or type.scalable):
        return f"a vector has a fixed size of at most {MAX_LANES:,} elements; use a tensor"
    if isinstance(type, ir.RankedTensorType) and type.encoding is not None:
        return "a tensor must be dense, with no encoding"
    if count > MAX_ELEMENTS:
        return "it is past the limit of 2^56 elements"
    if isinstance(element, ir.IntegerType) and 0 < element.width < 8 and not element.is_signless:
        return "an integer of under 8 bits must be signless"
    is_integer = isinstance(element, ir.IntegerType) and 0 < element.width <= 64
    if is_integer or isinstance(element, _FLOATS | ir.IndexType | ir.FunctionType):
        return None
    return "elements must be f16, bf16, f32, f64, index, or integers of up to 64 bits"
