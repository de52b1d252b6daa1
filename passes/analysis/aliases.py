"""Which memref values may refer to the same storage."""

from collections.abc import Iterator

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ir.walk import body, producer

ALLOCATIONS = ("memref.alloc", "memref.alloca")
LOOPS = ("scf.for", "scf.while")
PARALLEL = ("scf.forall", "scf.parallel")
# The first result of each refers to the storage of its first operand.
VIEWS = frozenset(
    f"memref.{name}"
    for name in (
        *("assume_alignment", "cast", "collapse_shape", "expand_shape", "extract_strided_metadata"),
        *("reinterpret_cast", "reshape", "subview", "transpose", "view"),
    )
)


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType)


def base_of(buffer: Value) -> Value:
    """The value that `buffer` is a view of, through any number of views."""
    while (op := producer(buffer)) is not None and op.name in VIEWS:
        buffer = op.operands[0]
    return buffer


def aliases(buffer: Value) -> list[Value]:
    """`buffer`, and every value that may come to refer to its storage."""
    found, pending = {buffer: None}, [buffer]
    while pending:
        for use in pending.pop().uses:
            for alias in _flows_to(use.owner.operation, use.operand_number):
                if alias not in found and is_buffer(alias):
                    found[alias] = None
                    pending.append(alias)
    return list(found)


def _flows_to(op: ir.Operation, operand: int) -> Iterator[Value]:
    name, parent = op.name, op.parent
    assert parent is not None
    if name == "scf.for":
        yield from (body(op).arguments[operand - 2], op.results[operand - 3])
    elif name == "scf.while":
        yield body(op).arguments[operand]
    elif name == "scf.condition":
        yield from (body(parent, 1).arguments[operand - 1], parent.results[operand - 1])
    elif name == "scf.yield" and parent.name == "scf.while":
        yield body(parent).arguments[operand]
    elif name == "scf.yield":
        yield parent.results[operand]
        if parent.name == "scf.for":
            yield body(parent).arguments[operand + 1]
    else:
        yield from op.results
