"""Raw memory, as C has it: pointers, variables and atomics. Every integer is an `i64`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import (
    Int,
    advance,
    as_pointer,
    as_value,
    as_word,
    load,
    pointer,
    store,
    word,
)
from pullback.passes.builders.native.statements import as_long_as
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant, create, emit, integer_attribute, select
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import ancestors, at_start, body

_ACQUIRE, _RELEASE, _SEQUENTIALLY_CONSISTENT = 4, 5, 7  # orderings
_HAS_FRAME = Trait(traits.PARALLEL_LOOP, "func.func")
_EXCHANGE, _ADD = 0, 1  # kinds of `llvm.atomicrmw`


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
        return load(self.at(offset).address, type, **self._alignment())

    def get_masked(self, mask: Expr) -> Expr:
        """A vector, with zeros in the lanes that are off. Their memory is not touched."""
        type = types.with_element(mask.type, self.element)
        operands = [self.address, mask, constant(0, type)]
        return emit("llvm.intr.masked.load", type, operands, alignment=integer_attribute(1, 32))

    def put(self, offset: Int, value: Value | int) -> None:
        store(value, self.at(offset).address, **self._alignment())

    def prefetch(self, offset: Int) -> None:
        read, nearest, data = (integer_attribute(flag, 32) for flag in (0, 3, 1))
        address = self.at(offset).address
        create("llvm.intr.prefetch", [], [address], rw=read, hint=nearest, cache=data)

    def _alignment(self) -> dict[str, Any]:
        return {"alignment": integer_attribute(min(max(types.width(self.element) // 8, 1), 8))}


class Word(IntEnum):
    """A field of a record, by its position in words."""

    def address(self, record: Value) -> Expr:
        return advance(record, self.value)

    def get(self, record: Value, type: ir.Type | None = None) -> Expr:
        return load(self.address(record), type)

    def set(self, record: Value, value: Value | int) -> None:
        store(value, self.address(record))


def stack_scope(block: ir.Block) -> ir.Operation:
    """The parallel loop or function around a block, whose every run has a frame of its own."""
    owner = block.owner.operation
    return next(op for op in (owner, *ancestors(owner)) if op.name in _HAS_FRAME)


def on_stack(count: int, element: ir.Type, alignment: int = 8) -> Pointer:
    """Memory that lasts as long as the stack frame. Asking for it in a loop takes no more."""
    with at_start(body(stack_scope(ir.InsertionPoint.current.block))):
        address = emit(
            "llvm.alloca",
            pointer(),
            [as_word(count)],
            elem_type=ir.TypeAttr.get(element),
            alignment=integer_attribute(alignment),
        )
    return Pointer(address, element)


def record(fields: Sequence[Value | int]) -> Pointer:
    """These words, on the stack."""
    words = on_stack(len(fields), word())
    for position, field in enumerate(fields):
        words.put(position, field)
    return words


def c_string(text: str) -> Pointer:
    """The text and a closing zero, on the stack."""
    encoded = os.fsencode(text) + b"\0"
    words = [int.from_bytes(encoded[i : i + 8], sys.byteorder) for i in range(0, len(encoded), 8)]
    return record(words).of(types.integer(8))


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
    """A word that threads share. Accesses are sequentially consistent, except as a lock."""

    place: Pointer

    def get(self) -> Expr:
        return load(self.place.address, **_ordered("ordering"))

    def put(self, value: Int) -> None:
        store(as_word(value), self.place.address, **_ordered("ordering"))

    def add(self, value: Int) -> Expr:
        """Returns what the word held before."""
        return self._modify(_ADD, value, _SEQUENTIALLY_CONSISTENT)

    def exchange(self, expected: Expr, value: Expr) -> Expr:
        """Stores `value` if the word is still `expected`, and says whether it was."""
        outcome = emit(
            "llvm.cmpxchg",
            ir.Type.parse("!llvm.struct<(i64, i1)>"),
            [self.place.address, expected, value],
            **_ordered("success_ordering", "failure_ordering"),
        )
        second = ir.DenseI64ArrayAttr.get([1])
        return emit("llvm.extractvalue", types.boolean(), [outcome], position=second)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the word as a spin lock."""
        with as_long_as(lambda: self._modify(_EXCHANGE, 1, _ACQUIRE).ne(0)):
            pass
        yield
        store(0, self.place.address, **_ordered("ordering", order=_RELEASE))

    def _modify(self, kind: int, value: Int, order: int) -> Expr:
        operands, ordered = [self.place.address, as_word(value)], _ordered("ordering", order=order)
        return emit("llvm.atomicrmw", word(), operands, bin_op=integer_attribute(kind), **ordered)


def _ordered(*names: str, order: int = _SEQUENTIALLY_CONSISTENT) -> dict[str, Any]:
    return {"alignment": integer_attribute(8), **dict.fromkeys(names, integer_attribute(order))}


def global_words(name: str, count: int) -> Pointer:
    """Words that start as zero and last as long as the code, aligned to a cache line."""
    symbols = Symbols.here()
    if name not in symbols:
        type = ir.Type.parse(f"!llvm.array<{count} x i64>")
        with at_start(body(symbols.module)):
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


def compiler_barrier() -> None:
    """Makes LLVM forget what memory holds. It costs no instruction."""
    order = integer_attribute(_SEQUENTIALLY_CONSISTENT)
    create("llvm.fence", ordering=order, syncscope=ir.StringAttr.get("singlethread"))
