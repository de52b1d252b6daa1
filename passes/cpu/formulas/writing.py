"""Turning formulas back into scalar IR."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import add

from mlir import ir

from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, as_index, constant, create, emit


class Writer:
    """Builds each node at the insertion point, once. It must be told the loops' positions."""

    def __init__(self) -> None:
        self.known: dict[Formula, Expr] = {}

    def __call__(self, node: Formula) -> Expr:
        if (value := self.known.get(node)) is None:
            value = self.known[node] = self.build(node)
        return value

    def all(self, roots: Sequence[Formula]) -> list[Expr]:
        return [self(root) for root in roots]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets, on leaving a region, what was built inside it."""
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def build(self, node: Formula) -> Expr:
        kind = node.kind
        if node.is_constant:
            return constant(node.data, node.type)
        if kind == nodes.VALUE:
            return Expr(node.data)
        if kind == nodes.LOAD:
            return self.load(node)
        if kind == nodes.LINEAR:
            return self._linear(node)
        if kind == nodes.NEGATIVE:
            return self(node.args[0]) < self(nodes.index(0))
        if kind == nodes.CHOOSE:
            condition, then, otherwise = node.args
            sides = partial(self._side, then), partial(self._side, otherwise)
            return branch(self(condition), *sides)[0]
        if kind == nodes.GUARD:
            self.check(self(node.args[1]), node)
            return self(node.args[0])
        assert kind != nodes.LOOP, "a loop has no position"
        return emit(kind, node.type, self.all(node.args), **dict(node.data))

    def load(self, node: Formula) -> Expr:
        source = node.data.value
        name = "memref.load" if isinstance(source.type, ir.MemRefType) else "tensor.extract"
        return emit(name, node.type, [source, *self.all(node.args)])

    @staticmethod
    def check(condition: Expr, guard: Formula) -> None:
        attributes, location = guard.data
        with location:
            create("cf.assert", [], [condition], **dict(attributes))

    def _side(self, node: Formula) -> list[Expr]:
        with self.scope():
            return [self(node)]

    def _linear(self, node: Formula) -> Expr:
        total = nodes.form(node)
        offset, scales = total.constant, total.terms
        if offset:  # neighbouring elements then share the rest of their address
            return self(nodes.linear(scales.items())) + as_index(offset)
        first, *rest = (
            self(atom) if scale == 1 else self(atom) * scale for atom, scale in scales.items()
        )
        return reduce(add, rest, first)
