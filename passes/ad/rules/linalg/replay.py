"""Builds an op over the loops of a structured op, in which a copy of its body runs first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.arrays import elementwise
from pullback.passes.builders.generics import evaluate, generic_op, loop_index
from pullback.passes.builders.tensors import extract, full
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index, fixed
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, loop_nest
from pullback.passes.ir.expr import Expr, as_index, constant, select
from pullback.passes.ir.surgery import hold, release
from pullback.passes.ir.walk import constant_value, producer, walk_all
from pullback.passes.normalize.pruning import prune


@dataclass(frozen=True)
class Point:
    """One point of the iteration space: the copy of the body, and the elements read there."""

    mapping: Mapping
    copies: list[ir.Operation]
    position: Callable[[int], Expr]
    _elements: dict[int, Expr]

    def __getitem__(self, value: Value) -> Expr:
        """The copy of a value of the body."""
        return Expr(self.mapping[value])

    def at(self, access: Access) -> Expr:
        """The element of one of the extra accesses."""
        return self._elements[id(access)]


class BodyReplay:
    """Primal operands that the new body turns out not to need are not read, and so not saved."""

    def __init__(self, op: Structured) -> None:
        self.op = op
        self.sizes = op.sizes()
        self._running = {len(op.ins) + k for k, out in enumerate(op.outs) if op.reduced(out)}
        # A body that needs its own result, as tanh's adjoint does, reads it instead.
        self._results = {
            value: out.on(result)
            for value, out, result in zip(op.yielded, op.outs, op.results, strict=True)
            if not op.reduced(out) and (source := producer(value)) and source.block == op.body
        }

    def generic(
        self,
        extras: Sequence[Access],
        out: Access,
        build: Callable[[Point, Expr], Value],
        loops: Sequence[int] | None = None,
    ) -> Expr:
        """A generic that yields `build(point, element of out)`, over all loops or just `loops`."""
        kept = list(range(self.op.loops) if loops is None else loops)
        renumbered: list[Index] = [
            kept.index(loop) if loop in kept else fixed() for loop in range(self.op.loops)
        ]
        ins = [a for a in self._accesses(extras) if a.loops <= set(kept)]

        def position(loop: int) -> Expr:
            return loop_index(kept.index(loop)) if loop in kept else as_index(0)

        def body(elements: list[Expr]) -> Values:
            read = dict(zip(map(id, ins), elements, strict=False))
            return self._run(read, position, lambda point: [build(point, elements[-1])])

        accesses = [
            a if loops is None else a.substitute(renumbered, len(kept)) for a in (*ins, out)
        ]
        sizes = [self.sizes[loop] for loop in kept]
        return prune(generic_op(sizes, accesses[:-1], accesses[-1:], body), [0], sizes)[0]

    def unvisited(self, out: Access, derivative: Expr, zero: float = 0) -> Expr:
        """A derivative in the shape of `out`, with zeros wherever the loops write.

        Writing those zeros would not do: upstream takes an output that is not read as dead.
        """
        counts = out.on(full(shape(derivative), 0, types.integer(64)))
        visits = self.generic([], counts, lambda _, so_far: so_far + 1)
        return elementwise(lambda d, n: select(n.eq(0), d, zero), derivative, visits)

    def loops(
        self, extras: Sequence[Access], inits: Values, build: Callable[[Point, list[Expr]], Values]
    ) -> list[Expr]:
        """A nest of `scf.for` that carries `build(point, carries)`."""

        def step(position: list[Expr], carries: list[Expr]) -> Values:
            read = {id(access): read_at(access, position) for access in self._accesses(extras)}
            return self._run(read, position.__getitem__, lambda point: build(point, carries))

        return loop_nest(self.sizes, inits, step)

    def _accesses(self, extras: Sequence[Access]) -> list[Access]:
        operands = [
            access
            for k, access in enumerate(self.op.operands)
            if k not in self._running and self.op.reads(k) and constant_value(access.value) is None
        ]
        return [*operands, *self._results.values(), *extras]

    def _run(
        self,
        elements: dict[int, Expr],
        position: Callable[[int], Expr],
        build: Callable[[Point], Values],
    ) -> Values:
        # An operand that is not read gets a constant of its own, which rules can tell apart.
        arguments = [
            elements[id(access)]
            if id(access) in elements
            else constant(_splat_or_zero(access.value), access.value.element)
            for access in self.op.operands
        ]
        mapping = Mapping()
        copies = self.op.replay(mapping, arguments, position)
        for check in [op for op in walk_all(copies) if op.name == "cf.assert"]:
            copies = [op for op in copies if op != check]
            check.erase()  # the primal op has made it
        # Sweeps may replace a loop, so what must be found again is held by an op.
        held = [
            (mapping[v], elements[id(a)]) for v, a in self._results.items() if id(a) in elements
        ]
        holder = hold([copy for copy, _ in held])
        values = hold(build(Point(mapping, copies, position, elements)))
        for copy, (_, element) in zip(list(holder.operands), held, strict=True):
            copy.replace_all_uses_with(element)
        holder.erase()
        return release(values)


def _splat_or_zero(value: Value) -> float:
    return 0 if (known := constant_value(value)) is None else known


def read_at(access: Access, position: Sequence[Expr]) -> Expr:
    """The element of an access where the loops stand at `position`."""
    if not isinstance(access.value.type, ir.RankedTensorType):
        return access.value
    return extract(access.value, [evaluate(index, position) for index in access.indices])
