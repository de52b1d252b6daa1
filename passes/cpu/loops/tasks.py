"""Writing a cluster: its tasks, their tiles, and the nests in a tile."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Extents, estimate, is_static
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.reading import size_node
from pullback.passes.cpu.kernels import kernel_region
from pullback.passes.cpu.library.pool import announce_tasks
from pullback.passes.cpu.loops.collapsing import collapse_loops
from pullback.passes.cpu.loops.merging import Nest
from pullback.passes.cpu.loops.nests import Body, write_nest
from pullback.passes.cpu.loops.partials import Partials
from pullback.passes.cpu.loops.scratch import find_scratch, fits_on_stack, keep_in_registers
from pullback.passes.cpu.loops.skipping import rare_change, write_where
from pullback.passes.cpu.loops.spans import Span, each, quotient, remainder, spans_of
from pullback.passes.cpu.loops.statements import Move, Statement, relocated, separates
from pullback.passes.cpu.loops.strategy import Strategy
from pullback.passes.cpu.loops.tiling import Tiling, choose_tiling
from pullback.passes.cpu.loops.vectors import VectorWriter
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Size, as_index, create
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.slices import split_sizes


def write_cluster(
    nests: Sequence[Nest], depth: int, private: Collection[Value], extents: Extents
) -> None:
    """Runs nests that can share `depth` outer loops. Nothing else touches `private` buffers."""
    keep_in_registers(nests, private)
    tiling = choose_tiling(nests, depth)
    if tiling is not None:
        _TiledCluster(nests, tiling, private, extents).write()
        return
    with kernel_region(_work(nests)) if any(nest.space for nest in nests) else nullcontext():
        for nest in nests:
            _write(VectorWriter(), nest.statements, spans_of(nest.space))


def _work(nests: Sequence[Nest], tasks: Size = 1) -> int | None:
    """About how many instructions one task takes, if that is known."""
    if not isinstance(tasks, int) or not all(is_static(nest.space) for nest in nests):
        return None
    return sum(nest.cost * estimate(nest.space) for nest in nests) // tasks


def forall(count: Size, build: Callable[[Expr], None]) -> None:
    announce_tasks(Symbols.here())
    static, dynamic = split_sizes([count])
    op = create(
        "scf.forall",
        [],
        dynamic,
        regions=1,
        staticLowerBound=ir.DenseI64ArrayAttr.get([0]),
        staticUpperBound=static,
        staticStep=ir.DenseI64ArrayAttr.get([1]),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([0, len(dynamic), 0, 0]),
    )
    block = op.regions[0].blocks.append(types.index(), arg_locs=[ir.Location.current])
    with ir.InsertionPoint(block):
        build(Expr(block.arguments[0]))
        create("scf.forall.in_parallel", regions=1).regions[0].blocks.append()


def _write(
    writer: VectorWriter, body: Body, spans: dict[int, Span], *, is_minor: bool = False
) -> None:
    """Writes one nest. A minor one gets the shortest code instead of the fastest."""
    with writer.scope(), body[-1].op.location:
        if (test := rare_change(body, spans)) is not None:
            write_where(writer, body, spans, test)
        elif is_minor:
            write_nest(writer, body, spans, Strategy(list(spans)))
        else:
            write_nest(writer, *collapse_loops(body, spans))


def _write_alone(statement: Statement) -> None:
    _write(VectorWriter(), [statement], spans_of(statement.space))


class _TiledCluster:
    def __init__(
        self, nests: Sequence[Nest], tiling: Tiling, private: Collection[Value], extents: Extents
    ) -> None:
        self.nests, self.tiling, self.depth = nests, tiling, len(tiling.sizes)
        self.scratch = find_scratch(nests, tiling, private, extents)
        self.partials: dict[Value, Partials] = {}
        for statement in (s for nest in nests for s in nest.statements if tiling.is_parallel):
            for store in statement.stores:
                buffer = store.target.data.value
                if buffer not in self.partials and not separates(store.target, range(self.depth)):
                    shape = extents.shape(buffer)
                    self.partials[buffer] = Partials(statement, store, tiling.tasks, shape)

    def write(self) -> None:
        tasks, scratch = self.tiling.tasks, self.scratch
        if self.tiling.is_parallel and fits_on_stack(scratch):
            forall(tasks, lambda n: self._task(n, [s.allocate(1, on_stack=True) for s in scratch]))
        elif self.tiling.is_parallel:
            storage = [s.allocate(tasks) for s in scratch]
            forall(tasks, lambda n: self._task(n, storage, copy=n))
        else:
            self._task(0, [s.allocate(1) for s in scratch])
        if self.partials:
            with kernel_region(None):
                for partials in self.partials.values():
                    _write_alone(partials.combining())

    def _task(self, number: Size, storage: Sequence[Value], copy: Size = 0) -> None:
        """Runs an equal share of the tiles, with that `copy` of each scratch buffer."""
        task, slot = size_node(number), size_node(copy)

        def tile(position: Expr) -> None:
            writer, strip = self._enter(position)
            row = nodes.linear([(nodes.loop(self.depth - 1), 1), (size_node(strip.start), -1)])
            moves: dict[Value, Move] = {b: partial(p.moved, task) for b, p in self.partials.items()}
            for scratch, memory in zip(self.scratch, storage, strict=True):
                moves[scratch.buffer] = partial(scratch.moved, memory, slot, row)
            self._write_nests(writer, strip, moves)

        with kernel_region(_work(self.nests, self.tiling.tasks)):
            for partials in self.partials.values():
                _write_alone(partials.clearing(task))
            tiles = self.tiling.tiles
            first, stop = (quotient(tiles * n, self.tiling.tasks) for n in (number, number + 1))
            each(first, stop - first, 1, tile)

    def _enter(self, tile: Expr) -> tuple[VectorWriter, Span]:
        """A writer that knows where a tile's outer loops stand, and the trips of its last."""
        counts, positions = [*self.tiling.sizes[:-1], self.tiling.strips], []
        for count in reversed(counts[1:]):
            positions.append(as_index(remainder(tile, count)))
            tile = as_index(quotient(tile, count))
        *outer, strip = [tile, *reversed(positions)]
        writer = VectorWriter()
        writer.known.update((nodes.loop(loop), position) for loop, position in enumerate(outer))
        return writer, self.tiling.strip(strip)

    def _write_nests(self, writer: VectorWriter, strip: Span, moves: dict[Value, Move]) -> None:
        work = [nest.cost * estimate(nest.space[self.depth :]) for nest in self.nests]
        for nest, own in zip(self.nests, work, strict=True):
            spans = {self.depth - 1: strip} | spans_of(nest.space, self.depth)
            is_minor = own < tuning.MINOR_SHARE * sum(work) and len(spans) == 1
            _write(writer, relocated(nest.statements, moves), spans, is_minor=is_minor)
