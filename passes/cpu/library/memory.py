"""Raw memory, as C has it: pointers, variables and atomics. Every integer is an `i64`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from mlir import ir

from pullback.passes.builders.pointers import advance, as_pointer, as_word, pointer, word
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant, create, emit, integer_attribute, select
from pullback.passes.ir.walk import body

Int: TypeAlias = Expr | int

_SEQUENTIALLY_CONSISTENT = 7
_ATOMIC_ADD = 1


def as_value(value: Int) -> Expr:
    """A Python number is a word."""
    return as_word(value) if isinstance(value, int) else value


def null() -> Expr:
    return emit("llvm.mlir.zero", pointer())


def enclosing(name: str) -> ir.Operation:
    """The op of that name around the insertion point."""
    op: ir.Operation | None = ir.InsertionPoint.current.block.owner.operation
    while op is not None and op.name != name:
        op = op.parent
    assert op is not None, f"not inside a '{name}'"
    return op


class Pointer(NamedTuple):
    address: Expr
    element: ir.Type

    @classmethod
    def from_word(cls, address: Expr, element: ir.Type) -> "Pointer":
        return cls(as_pointer(address), element)

    def to_word(self) -> Expr:
        return as_word(self.address)

    def of(self, element: ir.Type) -> "Pointer":
        return Pointer(self.address, element)

    def at(self, offset: Int) -> "Pointer":
        return Pointer(advance(self.address, offset, self.element), self.element)

    def unless(self, condition: Expr, other: "Pointer") -> "Pointer":
        return Pointer(select(condition, other.address, self.address), self.element)

    def get(self, offset: Int = 0, lanes: int | None = None) -> Expr:
        """An element, or a vector of adjacent ones."""
        type = self.element if lanes is None else ir.VectorType.get([lanes], self.element)
        return emit("llvm.load", type, [self.at(offset).address], **self._alignment())

    def get_masked(self, mask: Expr) -> Expr:
        """A vector, with zeros in the lanes that are off. Their memory is not touched."""
        type = types.with_element(mask.type, self.element)
        operands = [self.address, mask, constant(0, type)]
        return emit("llvm.intr.masked.load", type, operands, alignment=integer_attribute(1, 32))

    def put(self, offset: Int, value: Int) -> None:
        create("llvm.store", [], [as_value(value), self.at(offset).address], **self._alignment())

    def prefetch(self, offset: Int) -> None:
        read, nearest, data = (integer_attribute(flag, 32) for flag in (0, 3, 1))
        address = self.at(offset).address
        create("llvm.intr.prefetch", [], [address], rw=read, hint=nearest, cache=data)

    def _alignment(self) -> dict[str, Any]:
        return {"alignment": integer_attribute(min(max(types.width(self.element) // 8, 1), 8))}


def on_stack(count: int, element: ir.Type, alignment: int = 8) -> Pointer:
    """Memory that lasts until the function returns. Asking for it in a loop takes no more."""
    with ir.InsertionPoint.at_block_begin(body(enclosing("func.func"))):
        address = emit(
            "llvm.alloca",
            pointer(),
            [as_word(count)],
            elem_type=ir.TypeAttr.get(element),
            alignment=integer_attribute(alignment),
        )
    return Pointer(address, element)


def record(fields: Sequence[Int]) -> Pointer:
    """These words, on the stack."""
    words = on_stack(len(fields), word())
    for position, field in enumerate(fields):
        words.put(position, field)
    return words


class Variable:
    """A local that branches and loops may assign. LLVM keeps it in a register."""

    def __init__(self, initial: Int) -> None:
        first = as_value(initial)
        self._slot = on_stack(1, first.type)
        self.value = first

    @property
    def value(self) -> Expr:
        return self._slot.get()

    @value.setter
    def value(self, value: Int) -> None:
        self._slot.put(0, value)


class Atomic(NamedTuple):
    """A word that threads share. Every access is sequentially consistent."""

    place: Pointer

    def get(self) -> Expr:
        return emit("llvm.load", word(), [self.place.address], **self._ordered("ordering"))

    def put(self, value: Int) -> None:
        create("llvm.store", [], [as_word(value), self.place.address], **self._ordered("ordering"))

    def add(self, value: Int) -> None:
        operands, kind = [self.place.address, as_word(value)], integer_attribute(_ATOMIC_ADD)
        emit("llvm.atomicrmw", word(), operands, bin_op=kind, **self._ordered("ordering"))

    def exchange(self, expected: Expr, value: Expr) -> Expr:
        """Stores `value` if the word is still `expected`, and says whether it was."""
        outcome = emit(
            "llvm.cmpxchg",
            ir.Type.parse("!llvm.struct<(i64, i1)>"),
            [self.place.address, expected, value],
            **self._ordered("success_ordering", "failure_ordering"),
        )
        second = ir.DenseI64ArrayAttr.get([1])
        return emit("llvm.extractvalue", types.boolean(), [outcome], position=second)

    @staticmethod
    def _ordered(*names: str) -> dict[str, Any]:
        order = integer_attribute(_SEQUENTIALLY_CONSISTENT)
        return {"alignment": integer_attribute(8), **dict.fromkeys(names, order)}


def global_words(name: str, count: int) -> Pointer:
    """Words that start as zero and last as long as the code, aligned to a cache line."""
    module = enclosing("builtin.module")
    if name not in ir.SymbolTable(module):
        type = ir.Type.parse(f"!llvm.array<{count} x i64>")
        with ir.InsertionPoint.at_block_begin(body(module)):
            create(
                "llvm.mlir.global",
                regions=1,
                sym_name=ir.StringAttr.get(name),
                global_type=ir.TypeAttr.get(type),
                linkage=ir.Attribute.parse("#llvm.linkage<internal>"),
                value=ir.Attribute.parse(f"dense<0> : tensor<{count}xi64>"),
                alignment=integer_attribute(128),
            )
    symbol = ir.FlatSymbolRefAttr.get(name)
    return Pointer(emit("llvm.mlir.addressof", pointer(), global_name=symbol), word())
