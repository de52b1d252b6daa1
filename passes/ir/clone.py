"""Copying ops, and rebuilding one around the regions it already has."""

from collections.abc import Iterable, Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.walk import attributes, blocks, ops, walk


class Mapping(dict[Value, Value]):
    """From original values to their copies. A value with no entry stands for itself."""

    def __missing__(self, value: Value) -> Value:
        return value

    def bind(self, originals: Iterable[Value], copies: Iterable[Value]) -> "Mapping":
        self.update(zip(originals, copies, strict=True))
        return self

    def all(self, values: Iterable[Value]) -> list[Expr]:
        return [Expr(self[value]) for value in values]

    def clone(self, op: ir.Operation) -> ir.Operation:
        """Copies `op` to the insertion point, reading and extending this mapping."""
        copy = op.clone().operation
        for nested in walk(copy) if len(copy.regions) else [copy]:
            operands = nested.operands
            for position, operand in enumerate(operands):
                if operand in self:
                    operands[position] = self[operand]
        self.update(zip(op.results, copy.results, strict=True))
        return copy

    def clone_all(self, originals: Iterable[ir.Operation]) -> list[ir.Operation]:
        return [self.clone(op) for op in originals]

    def inline(self, block: ir.Block, arguments: Iterable[Value]) -> list[Expr]:
        """Copies a block without its terminator, and returns what that would have yielded."""
        self.bind(block.arguments, arguments)
        *contents, last = ops(block)
        self.clone_all(contents)
        return self.all(last.operands)


def rebuild(
    op: ir.Operation, results: Sequence[ir.Type], operands: Sequence[Value]
) -> ir.Operation:
    """Builds an op like `op` in front of it, and moves the regions over. `op` is left hollow."""
    with ir.InsertionPoint(op), op.location:
        new = ir.Operation.create(
            op.name, results, operands, attributes(op), regions=len(op.regions)
        )
    for source, target in zip(op.regions, new.regions, strict=True):
        for block in list(source.blocks):
            block.append_to(target)
    assert not blocks(op)
    return new.operation


def set_operands(op: ir.Operation, operands: Sequence[Value]) -> None:
    """Replaces an op without results, such as a terminator, by one with other operands."""
    rebuild(op, [], operands)
    op.erase()
