"""The adjoint of a structured op: per active input, a generic over the same loops.

Its body is the primal body, reversed by the same engine, and it accumulates through that input's
map. That one rule covers maps, broadcasts, sums, contractions and convolutions.
"""

import functools
import operator
from collections.abc import Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ad.engine.registry import reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.spaces import add, derivative_element
from pullback.passes.ad.rules.linalg.gathers import gather_form, loops_of_values
from pullback.passes.ad.rules.linalg.kinds import Extremum, Sum, classify, is_contraction
from pullback.passes.ad.rules.linalg.replay import BodyReplay, Point
from pullback.passes.ad.rules.linalg.winners import Winners
from pullback.passes.analysis.shapes import shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, fixed
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, Size, select
from pullback.passes.ir.walk import captures, ops, region_captures


@reverse("linalg.generic")
def structured(ctx: Reverse, op: ir.Operation, *cotangents: Expr | None) -> None:
    _Adjoint(ctx, Structured(op), cotangents).build()


class _Adjoint:
    def __init__(self, ctx: Reverse, op: Structured, cotangents: Sequence[Expr | None]) -> None:
        self.ctx, self.op, self.replay = ctx, op, BodyReplay(op)
        self.cotangents, self.kinds = cotangents, classify(op)
        self.extras: list[Access] = []
        self.seeds: list[tuple[Value, Access, Winners | None]] = []

    def build(self) -> None:
        ctx, op = self.ctx, self.op
        for result, cotangent in enumerate(self.cotangents):
            if cotangent is not None:
                self._seed(result, cotangent)
        for access, arguments in self._read_operands():
            self._accumulate(access, arguments)
        for value in filter(ctx.is_active, region_captures(op.op)):
            if types.is_tensor(value.type):
                self._captured_tensor(value)
            else:
                self._accumulate(Access(Expr(value), []), [value])

    def _seed(self, result: int, cotangent: Expr) -> None:
        """Says where a result's cotangent enters the body, and passes on what bypasses it."""
        ctx, op, kind = self.ctx, self.op, self.kinds[result]
        out, value, winners = op.outs[result], op.yielded[result], None
        if isinstance(kind, Extremum):
            winners = Winners(self.replay, result, kind, init_competes=ctx.is_active(out.value))
            value, cotangent = kind.candidate, winners.share(cotangent)
            self.extras += winners.extras
            if ctx.is_active(out.value):
                ctx.add(out.value, winners.of_init(cotangent, ctx.zero(out.value)))
        elif isinstance(kind, Sum):
            ctx.add(out.value, cotangent)
        elif ctx.is_active(out.value) and not op.covers(out):
            ctx.add(out.value, self.replay.unvisited(out, cotangent, ctx.zero(out.value)))
        self.extras.append(out.on(cotangent))
        self.seeds.append((value, self.extras[-1], winners))

    def _read_operands(self) -> list[tuple[Access, list[Value]]]:
        """The active operands with their arguments; one that is read twice alike, once."""
        op = self.op
        found: list[tuple[Access, list[Value]]] = []
        for k, (access, argument) in enumerate(zip(op.operands, op.arguments, strict=True)):
            is_running = k >= len(op.ins) and op.reduced(access)
            if not is_running and self.ctx.is_active(argument) and self.ctx.is_active(access.value):
                same = [arguments for other, arguments in found if other.is_same(access)]
                if same:
                    same[0].append(argument)
                else:
                    found.append((access, [argument]))
        return found

    def _sweep(self, point: Point, inputs: Values, *, shared: bool = False) -> Reverse:
        seeds = []
        for value, access, winners in self.seeds:
            seed = point.at(access)
            seed = select(winners.wins(point), seed, self.ctx.zero(value)) if winners else seed
            seeds.append((point[value], seed))
        return self.ctx.through(point.copies, inputs, seeds, shared=shared, copies_of=point.mapping)

    def _contributions(self, out: Access, sources: Values, *, adds: bool) -> Expr:
        """Writes or adds the cotangents of some values of the body through `out`."""

        def build(point: Point, so_far: Expr) -> Expr:
            inputs = [point[source] for source in sources]
            inner = self._sweep(point, inputs)
            term = functools.reduce(operator.add, map(inner.take_dense, inputs))
            return add(so_far, term) if adds else term

        return self.replay.generic(self.extras, out, build)

    def _fresh(self, access: Access, sizes: Sequence[Size], sources: Values) -> Expr:
        """The contributions alone, in a new tensor of these sizes."""
        element = derivative_element(access.value)
        out = access.on(tensors.empty(sizes, element))
        if self.op.covers(out) and not self.op.reduced(out):
            return self._contributions(out, sources, adds=False)
        zeros = tensors.full(sizes, self.ctx.zero(access.value), element)
        return self._contributions(access.on(zeros), sources, adds=True)

    def _accumulate(self, access: Access, sources: Values) -> None:
        primal, access = access.value, self._without_unit_loops(access)
        if not types.is_tensor(primal.type):
            self.ctx.add(primal, tensors.extract(self._fresh(access, [], sources)))
            return

        def change(so_far: Expr | None) -> Expr:
            if so_far is None:
                return self._fresh(access, shape(primal), sources)
            if so_far.element != derivative_element(primal) and is_contraction(self.op):
                return add(so_far, change(None))  # a wider sum would slow the product down
            return self._contributions(access.on(so_far), sources, adds=True)

        self.ctx.update(primal, change)

    def _without_unit_loops(self, access: Access) -> Access:
        """A window of size 1 is none, so the adjoint of a 1x1 convolution is a plain product."""
        loops = [fixed() if size == 1 else d for d, size in enumerate(self.op.static_sizes())]
        pairs = zip(access.indices, access.substitute(loops, len(loops)).indices, strict=True)
        return Access(access.value, [old if isinstance(old, int) else new for old, new in pairs])

    def _captured_tensor(self, source: Value) -> None:
        readers = [op for op in ops(self.op.body) if source in set(captures([op]))]
        readers = [op for op in readers if any(map(self.ctx.is_active, op.results))]
        if all(reader.name == "tensor.extract" for reader in readers):
            for reader in readers:
                self._scatter(Expr(source), reader)
            return

        # A read under a condition or in a loop may only happen there, so the adjoint is loops.
        def step(point: Point, carries: list[Expr]) -> Values:
            self.ctx.unpack([source], carries)
            self._sweep(point, [source], shared=True)
            return self.ctx.pack([source])

        self.ctx.unpack([source], self.replay.loops(self.extras, self.ctx.pack([source]), step))

    def _scatter(self, source: Expr, extract: ir.Operation) -> None:
        sizes = self.replay.sizes
        form = gather_form(extract, loops_of_values(self.op), sizes)
        if not form.computed:
            self._accumulate(Access(source, form.swept), [extract.result])
            return
        loops = form.loops + form.swept
        updates = self._fresh(Access(source, loops), [sizes[d] for d in loops], [extract.result])

        def positions(index: Value) -> Expr:
            wide = types.integer(64)  # IREE refuses a tensor of `index`
            out = Access(tensors.empty([sizes[d] for d in form.loops], wide), form.loops)
            return self.replay.generic([], out, lambda at, _: at[index].astype(wide), form.loops)

        indices = [positions(index) for index in form.computed.values()]
        self.ctx.add_at(source, updates, indices, list(form.computed))
