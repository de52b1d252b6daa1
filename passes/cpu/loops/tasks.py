"""Writing a cluster: its tasks, their tiles, and the scratch memory between its nests."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.extents import Extents, as_size, estimate
from pullback.passes.cpu.formulas.nodes import Node, Source
from pullback.passes.cpu.formulas.reading import size_node
from pullback.passes.cpu.loops.buffers import allocate
from pullback.passes.cpu.loops.merging import Nest, join_rows, relocated
from pullback.passes.cpu.loops.nests import Body, write_nest
from pullback.passes.cpu.loops.partials import Partials
from pullback.passes.cpu.loops.skipping import rare_change, write_where
from pullback.passes.cpu.loops.spans import Span, each, quotient, remainder, spans_of
from pullback.passes.cpu.loops.statements import Statement, Store, separates
from pullback.passes.cpu.loops.strategy import Strategy
from pullback.passes.cpu.loops.tiling import Tiling, choose_tiling
from pullback.passes.cpu.loops.vectors import VectorWriter
from pullback.passes.support import types
from pullback.passes.support.expr import Expr, Size, as_index, create
from pullback.passes.support.slices import split_sizes

# A nest with less than this share of a tile's instructions is not worth vectorizing.
_MINOR_SHARE = 0.01
_MAX_STACK_BYTES = 64 * 1024
# With no more than this many elements to a row, vectors run across the rows of a tile.
_NARROW_ROW = 16

Move = Callable[[Node], Node]


def write_cluster(
    nests: Sequence[Nest], depth: int, private: Collection[Value], extents: Extents
) -> None:
    """Runs nests that can share `depth` outer loops. Nothing else touches `private` buffers."""
    _keep_in_registers(nests, private)
    tiling = choose_tiling(nests, depth)
    if tiling is not None:
        _TiledCluster(nests, tiling, private, extents).write()
        return
    with _kernel() if any(nest.space for nest in nests) else nullcontext():
        for nest in nests:
            _write(VectorWriter(), nest.statements, spans_of(nest.space))


def _keep_in_registers(nests: Sequence[Nest], private: Collection[Value]) -> None:
    fetched = {load.data.value for nest in nests for load in nest.fetched()}
    unread = {buffer for buffer in private if buffer not in fetched}

    def marked(store: Store) -> Store:
        return replace(store, kept=False) if store.target.data.value in unread else store

    for nest in nests:
        nest.statements = [replace(s, stores=[*map(marked, s.stores)]) for s in nest.statements]


@contextmanager
def _kernel() -> Iterator[None]:
    """Puts code in a region of its own, which is the unit that later stages outline."""
    op = create("scf.execute_region", regions=1, no_inline=ir.UnitAttr.get())
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        yield
        create("scf.yield")


def _forall(count: Size, build: Callable[[Expr], None]) -> None:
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
            write_nest(writer, *join_rows(body, spans))


def _write_alone(statement: Statement) -> None:
    _write(VectorWriter(), [statement], spans_of(statement.space))


class _TiledCluster:
    def __init__(
        self, nests: Sequence[Nest], tiling: Tiling, private: Collection[Value], extents: Extents
    ) -> None:
        self.nests, self.tiling, self.extents = nests, tiling, extents
        self.depth = len(tiling.sizes)
        self.partials: dict[Value, Partials] = {}
        accesses: dict[Value, list[Node]] = {}
        for nest in nests:
            for load in nest.fetched():
                accesses.setdefault(load.data.value, []).append(load)
            for statement in nest.statements:
                for store in statement.stores:
                    buffer = store.target.data.value
                    if store.kept:
                        accesses.setdefault(buffer, []).append(store.target)
                    is_shared = tiling.is_parallel and not separates(
                        store.target, range(self.depth)
                    )
                    if is_shared and buffer not in self.partials:
                        self.partials[buffer] = Partials(
                            statement, store, tiling.tasks, extents.shape(buffer)
                        )
        # For each buffer that a tile has to itself, the axis that follows each shared loop.
        self.scratch = {
            buffer: axes
            for buffer, found in accesses.items()
            if buffer in private and (axes := self._tiled_axes(found))
        }

    def _tiled_axes(self, accesses: Sequence[Node]) -> list[int] | None:
        axes = []
        for loop in map(nodes.loop, range(self.depth)):
            common = (
                k for k in range(len(accesses[0].args)) if all(a.args[k] is loop for a in accesses)
            )
            if (axis := next(common, None)) is None:
                return None
            axes.append(axis)
        return axes

    def _layout(self, buffer: Value) -> list[int]:
        """The axes of a buffer that its scratch keeps, in their order there."""
        shape, axes = self.extents.shape(buffer), self.scratch[buffer]
        rest = [axis for axis in range(len(shape)) if axis not in axes]
        inner_loops = any(
            len(nest.space) > self.depth and buffer in nest.buffers for nest in self.nests
        )
        if estimate(shape[axis] for axis in rest) <= _NARROW_ROW and not inner_loops:
            return [*rest, axes[-1]]
        return sorted([*rest, axes[-1]])

    def _scratch_sizes(self, buffer: Value) -> list[Size]:
        shape, tiled = self.extents.shape(buffer), self.scratch[buffer][-1]
        return [
            self.tiling.rows if axis == tiled else as_size(shape[axis])
            for axis in self._layout(buffer)
        ]

    def write(self) -> None:
        tiling = self.tiling
        sizes = {buffer: self._scratch_sizes(buffer) for buffer in self.scratch}
        elements = {buffer: types.element(buffer.type) for buffer in self.scratch}
        is_static = all(isinstance(size, int) for each in sizes.values() for size in each)
        total = sum(estimate(sizes[b]) * types.width(elements[b]) // 8 for b in sizes)
        on_stack = tiling.is_parallel and is_static and total <= _MAX_STACK_BYTES
        shared = (
            {} if on_stack else {b: allocate([tiling.tasks, *sizes[b]], elements[b]) for b in sizes}
        )

        def task(number: Size) -> None:
            own = {
                b: allocate([1, *sizes[b]], elements[b], on_stack=True) for b in sizes if on_stack
            }
            with _kernel():
                self._task(number, own or shared, 0 if on_stack else number)

        if tiling.is_parallel:
            _forall(tiling.tasks, task)
        else:
            task(0)
        if self.partials:
            with _kernel():
                for partials in self.partials.values():
                    _write_alone(partials.combining())

    def _task(self, number: Size, scratch: dict[Value, Expr], slot: Size) -> None:
        tiling, task = self.tiling, size_node(number)
        for partials in self.partials.values():
            _write_alone(partials.clearing(task))
        moves: dict[Value, Move] = {b: partial(own.moved, task) for b, own in self.partials.items()}
        tiles = tiling.tiles
        first, stop = (quotient(tiles * n, tiling.tasks) for n in (number, number + 1))
        each(first, stop - first, 1, lambda tile: self._tile(tile, moves, scratch, size_node(slot)))

    def _tile(
        self, tile: Expr, moves: dict[Value, Move], scratch: dict[Value, Expr], slot: Node
    ) -> None:
        tiling, writer, last = self.tiling, VectorWriter(), self.depth - 1
        counts = [*tiling.sizes[:-1], tiling.strips]
        for loop in range(last, 0, -1):
            writer.known[nodes.loop(loop)] = as_index(remainder(tile, counts[loop]))
            tile = as_index(quotient(tile, counts[loop]))
        writer.known[nodes.loop(0)] = tile
        strip = tiling.strip(writer.known.pop(nodes.loop(last)))
        row = nodes.linear([(nodes.loop(last), 1), (size_node(strip.start), -1)])

        def to_scratch(access: Node) -> Node:
            buffer = access.data.value
            tiled = self.scratch[buffer][-1]
            indices = [row if axis == tiled else access.args[axis] for axis in layouts[buffer]]
            return nodes.load(Source(scratch[buffer], access.data.version), [slot, *indices])

        layouts = {buffer: self._layout(buffer) for buffer in scratch}
        moves = moves | dict.fromkeys(scratch, to_scratch)
        work = [nest.cost * estimate(nest.space[self.depth :]) for nest in self.nests]
        for nest, own in zip(self.nests, work, strict=True):
            spans = {last: strip} | spans_of(nest.space, self.depth)
            is_minor = own < _MINOR_SHARE * sum(work) and len(spans) == 1
            _write(writer, relocated(nest.statements, moves), spans, is_minor=is_minor)
