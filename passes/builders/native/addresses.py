"""Words and addresses, and loading and storing through them. A Python number is a word."""

from typing import Any, TypeAlias

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant, create, emit

Int: TypeAlias = Expr | int

_DYNAMIC_INDEX = -(2**31)


def pointer() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def word() -> ir.Type:
    return types.integer(64)


def as_word(value: Value | int) -> Expr:
    """A number, an integer or a pointer as `i64`."""
    if not isinstance(value, ir.Value):
        return constant(value, word())
    if value.type == pointer():
        return emit("llvm.ptrtoint", word(), [value])
    return Expr(value).astype(word())


def as_value(value: Value | int) -> Expr:
    return Expr(value) if isinstance(value, ir.Value) else as_word(value)


def as_pointer(address: Value | int) -> Expr:
    return emit("llvm.inttoptr", pointer(), [as_word(address)])


def null() -> Expr:
    return emit("llvm.mlir.zero", pointer())


def is_null(address: Value) -> Expr:
    return as_word(address).eq(0)


def advance(base: Value, count: Value | int, unit: ir.Type | None = None) -> Expr:
    """The address `count` units after `base`. A unit is a word unless given."""
    if isinstance(count, int) and count == 0:
        return Expr(base)
    small = isinstance(count, int) and abs(count) < 2**28
    return emit(
        "llvm.getelementptr",
        pointer(),
        [base] if small else [base, as_word(count)],
        rawConstantIndices=ir.DenseI32ArrayAttr.get([count if small else _DYNAMIC_INDEX]),
        elem_type=ir.TypeAttr.get(word() if unit is None else unit),
    )


def load(address: Value, type: ir.Type | None = None, **attributes: Any) -> Expr:
    """Loads a word, unless a type is given."""
    return emit("llvm.load", word() if type is None else type, [address], **attributes)


def store(value: Value | int, address: Value, **attributes: Any) -> None:
    create("llvm.store", [], [as_value(value), address], **attributes)
