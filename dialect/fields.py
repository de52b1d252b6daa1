"""The kinds of operand and attribute that an op of the `ad` dialect can declare."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field
from typing import Any, NamedTuple

from mlir import ir

from pullback.dialect.errors import InvalidIR
from pullback.dialect.scalars import has_derivative, is_float


@dataclass(frozen=True)
class TypeKind:
    """A set of types: what IRDL can say of it, and the exact test."""

    summary: str
    irdl: str
    accepts: Callable[[ir.Type], bool]


def _is_index(type: ir.Type) -> bool:
    return str(type) in ("i32", "i64", "index")


def _tensor_of(summary: str, accepts: Callable[[ir.Type], bool]) -> TypeKind:
    return TypeKind(
        summary,
        'irdl.base "!builtin.tensor"',
        lambda type: isinstance(type, ir.RankedTensorType) and accepts(type.element_type),
    )


ANY = TypeKind("any type", "irdl.any", lambda _: True)
TENSOR = _tensor_of("a ranked tensor", lambda _: True)
FLOAT_TENSOR = _tensor_of("a ranked tensor of floats", is_float)
INDEX_TENSOR = _tensor_of("a ranked tensor of i32, i64 or index", _is_index)
MATRICES = TypeKind(
    "a tensor of f32 or f64 with at least two axes",
    TENSOR.irdl,
    lambda type: (
        isinstance(type, ir.RankedTensorType)
        and type.rank >= 2
        and isinstance(type.element_type, ir.F32Type | ir.F64Type)
    ),
)
FLOATS = TypeKind(
    "a float or a ranked tensor of floats",
    "irdl.any",
    lambda type: has_derivative(type) and not isinstance(type, ir.VectorType),
)


class Callee(NamedTuple):
    """A function that an attribute names."""

    name: str
    type: ir.FunctionType


Functions = Callable[[str], ir.FunctionType | None]


@dataclass(frozen=True)
class AttributeKind:
    """How a Python value is stored as an attribute. `decode` gives None for another kind."""

    summary: str
    encode: Callable[[Any], ir.Attribute]
    decode: Callable[[Any, Functions], Any]


def _stored_as(
    summary: str, stored: type, encode: Callable[[Any], ir.Attribute], read: Callable[[Any], Any]
) -> AttributeKind:
    return AttributeKind(
        summary, encode, lambda found, _: read(found) if isinstance(found, stored) else None
    )


def _decode_callee(found: ir.Attribute, functions: Functions) -> Callee | None:
    if not isinstance(found, ir.FlatSymbolRefAttr):
        return None
    type = functions(found.value)
    if type is None:
        raise InvalidIR(f"names @{found.value}, which is not a function of this module")
    return Callee(found.value, type)


def _decode_flag(found: ir.Attribute, _: Functions) -> bool | None:
    if isinstance(found, ir.UnitAttr):
        return True
    return found.value if isinstance(found, ir.BoolAttr) else None


def _value(found: Any) -> Any:
    return found.value


def _encode_integer(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


FLAG = AttributeKind("true or false", ir.BoolAttr.get, _decode_flag)
INTEGER = _stored_as("an integer", ir.IntegerAttr, _encode_integer, _value)
INTEGERS = _stored_as("an array<i64>", ir.DenseI64ArrayAttr, ir.DenseI64ArrayAttr.get, tuple)
NUMBER = _stored_as("a float", ir.FloatAttr, ir.FloatAttr.get_f64, _value)
STRING = _stored_as("a string", ir.StringAttr, ir.StringAttr.get, _value)
FUNCTION = AttributeKind(
    "a function symbol", lambda callee: ir.FlatSymbolRefAttr.get(callee.name), _decode_callee
)


@dataclass(frozen=True)
class OperandField:
    kind: TypeKind
    doc: str
    variadic: bool


@dataclass(frozen=True)
class Attribute:
    kind: AttributeKind
    doc: str


def operand(kind: TypeKind, doc: str) -> Any:
    return field(metadata={"spec": OperandField(kind, doc, variadic=False)})


def operands(kind: TypeKind, doc: str) -> Any:
    """A last group of any number of operands. IRDL makes them share one type."""
    return field(metadata={"spec": OperandField(kind, doc, variadic=True)})


def attribute(kind: AttributeKind, doc: str, *, default: Any = MISSING) -> Any:
    return field(default=default, metadata={"spec": Attribute(kind, doc)})
