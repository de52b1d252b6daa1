"""The fusion pass."""

from mlir import ir

from pullback.dialect import traits
from pullback.passes.analysis.aliases import destinations
from pullback.passes.analysis.effects import Effects
from pullback.passes.analysis.extents import Extents
from pullback.passes.analysis.shapes import keeps_size
from pullback.passes.cpu.formulas.nodes import formulas
from pullback.passes.cpu.fusion.dead_updates import drop_unread_updates
from pullback.passes.cpu.fusion.definitions import Definitions
from pullback.passes.cpu.fusion.scatters import absorb_scatter
from pullback.passes.cpu.fusion.structured import absorb_structured
from pullback.passes.cpu.fusion.tiny_carries import scalarize_carries
from pullback.passes.cpu.fusion.updates import write_carries
from pullback.passes.cpu.fusion.uses import HANDLERS, Uses
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import (
    before,
    blocks,
    body,
    defining_block,
    is_used,
    ops,
    producer,
    terminator,
    walk,
)
from pullback.passes.normalize.hoist import hoist_invariants
from pullback.passes.normalize.stencils import read_centres_in_place


class Fuse(Pass, flag="ad-fuse"):
    """Computes tensors where they are read, instead of storing them.

    Maps, slices, reshapes, padding and concatenations fold into their readers, tiny tensors
    become scalars, and a loop updates its carries in place. What remains is a `linalg.generic`
    per stored tensor, which `--ad-generate-loops` merges after bufferization.
    """

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        for function in symbols.functions():
            if len(blocks(function)) == 1:
                hoist_invariants(function, Effects(symbols))
                drop_unread_updates(function)
                read_centres_in_place(function)
                scalarize_carries(function)
                _Fusion().run(body(function))


class _Fusion:
    def __init__(self) -> None:
        self.uses = Uses()
        self.known = Definitions(self.uses.readers)
        self.replaced: list[ir.Operation] = []

    def run(self, block: ir.Block) -> None:
        with formulas():
            self._visit(block)
        for op in reversed(self.replaced):
            if not any(map(is_used, op.results)):
                op.erase()

    def _visit(self, block: ir.Block) -> None:
        *contents, last = ops(block)
        for op in contents:
            if op.name not in traits.ELEMENTWISE or _has_tensor_result(op):
                with before(op):
                    if self._absorb(op):
                        self.replaced.append(op)
                    elif op.name == "scf.for":
                        self._keep_or_absorb_loop(op)
                    else:
                        self._keep(op)
        if block.owner.operation.name != "scf.for":
            with before(last):
                self._keep(last)

    def _absorb(self, op: ir.Operation) -> bool:
        if not self.uses.is_fusable(op):
            return False
        if op.name in HANDLERS:
            return HANDLERS[op.name](self.known, op)
        absorb_structured(self.known, op)
        return True

    def _keep_or_absorb_loop(self, op: ir.Operation) -> None:
        init, count = op.operands[-1], len(self.replaced)
        is_new = len(op.results) == 1 and init in self.known and defining_block(init) == op.block
        self._keep(op)
        dead = {inner.results[0] for inner in self.replaced[count:]}
        if is_new and absorb_scatter(self.known, op, init, dead):
            self.replaced[count:] = [*filter(None, [producer(op.operands[-1], "linalg.fill")]), op]

    def _keep(self, op: ir.Operation) -> None:
        """Gives an op that stays as it is real tensors to work on."""
        known, operands = self.known, list(op.operands)
        resized = _resized_carries(op) if op.name == "scf.for" else set()
        written = destinations(op)
        for k, operand in enumerate(operands):
            if operand in known:
                op.operands[k] = known.in_memory(operand, fresh=k in written)
        for k in written:
            if types.is_tensor(operands[k].type):
                known.overwrite(op.operands[k])
        if op.name == "scf.for":
            self._visit_loop(Loop(op), resized)
        elif op.name in traits.CONTROL_FLOW:
            outer = known.extents
            for block in blocks(op):
                known.extents = Extents(outer)
                self._visit(block)
            known.extents = outer
        else:
            for block in blocks(op):
                for inner in ops(block):
                    self._keep_captures(inner)
            if op.name != "scf.forall":
                for k, result in zip(written, op.results, strict=False):
                    known.extents.declare(result, known.extents.shape(op.operands[k]))

    def _keep_captures(self, op: ir.Operation) -> None:
        for inner in walk(op):
            for k, operand in enumerate(inner.operands):
                if operand in self.known:
                    inner.operands[k] = self.known.in_memory(operand)

    def _visit_loop(self, loop: Loop, resized: set[int]) -> None:
        known, outer = self.known, self.known.extents
        known.extents = Extents(outer)
        for slot, init in enumerate(loop.inits):
            if slot not in resized:
                known.extents.declare(loop.carries[slot], outer.shape(init))
                outer.declare(loop.results[slot], outer.shape(init))
        self._visit(loop.body)
        with before(terminator(loop.body)):
            write_carries(known, loop, resized)
            self._keep(terminator(loop.body))
        known.extents = outer


def _has_tensor_result(op: ir.Operation) -> bool:
    return isinstance(op.results[0].type, ir.RankedTensorType | ir.UnrankedTensorType)


def _resized_carries(loop: ir.Operation) -> set[int]:
    return {
        slot
        for slot, result in enumerate(loop.results)
        for axis, size in enumerate(types.static_shape(result.type))
        if size is None and not keeps_size(loop, slot, axis)
    }
