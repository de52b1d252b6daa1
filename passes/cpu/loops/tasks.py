"""Writing a cluster: its tasks, their tiles, and the scratch memory between its nests."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.extents import Extent, Extents, as_size, estimate
from pullback.passes.cpu.formulas.nodes import Node, Source
from pullback.passes.cpu.formulas.reading import scalar, size_node
from pullback.passes.cpu.formulas.reductions import neutral
from pullback.passes.cpu.loops.buffers import allocate
from pullback.passes.cpu.loops.counts import quotient, remainder, smaller
from pullback.passes.cpu.loops.merging import Nest, join_rows, relocated
from pullback.passes.cpu.loops.nests import finished_loop, write_nest
from pullback.passes.cpu.loops.statements import Statement, Store, separates
from pullback.passes.cpu.loops.strategy import Span
from pullback.passes.cpu.loops.tiling import Tiling, choose_tiling
from pullback.passes.cpu.loops.vectors import VectorWriter
from pullback.passes.support import types
from pullback.passes.support.expr import Expr, Size, as_index, create
from pullback.passes.support.slices import split_sizes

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
    if tiling is None:
        with _kernel():
            for nest in nests:
                _write(VectorWriter(), nest.statements, _whole(nest.space))
    else:
        _TiledCluster(nests, tiling, private, extents).write()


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


def _whole(space: Sequence[Extent], first: int = 0) -> dict[int, Span]:
    return {
        d: Span(0, as_size(size), estimate([size])) for d, size in enumerate(space) if d >= first
    }


def _write(writer: VectorWriter, statements: Sequence[Statement], spans: dict[int, Span]) -> None:
    with writer.scope(), statements[-1].op.location:
        write_nest(writer, *join_rows(statements, spans))


class _Partials:
    """A copy per task of a reduction's target. They are combined in a fixed order."""

    def __init__(
        self, statement: Statement, store: Store, tasks: Size, shape: Sequence[Extent]
    ) -> None:
        assert store.combiner
        self.model, self.combiner, self.tasks = statement, store.combiner, tasks
        self.final, self.shape = store.target.data, shape
        # A sum that reaches memory once per tile can afford more precision there.
        is_rare = not store.target.moves_with(len(statement.space) - 1)
        is_wider = is_rare and store.combiner == "arith.addf" and store.target.type == types.f32()
        self.element = types.f64() if is_wider else store.target.type
        sizes = [*map(as_size, shape)] or [1]
        # Padding keeps two tasks from writing to one cache line.
        rows = (
            1 + 64 * 8 // (types.width(self.element) * estimate(shape))
            if estimate(shape) < 256
            else 1
        )
        self.spacing = rows + 1 if estimate(shape) < 256 else 1
        self.buffer = allocate([tasks * self.spacing, *sizes[: len(shape)]], self.element)

    def of_task(self, task: Node, indices: Sequence[Node]) -> Node:
        return nodes.load(Source(self.buffer), [nodes.linear([(task, self.spacing)]), *indices])

    def _run(self, space: Sequence[Extent], store: Store) -> None:
        statement = Statement(self.model.op, self.model.serial, space, [store], 0, ordered=False)
        _write(VectorWriter(), [statement], _whole(space))

    def clear(self, task: Node) -> None:
        place = self.of_task(task, [*map(nodes.loop, range(len(self.shape)))])
        self._run(
            self.shape,
            Store(place, nodes.number(neutral(self.combiner, self.element), self.element)),
        )

    def combine(self) -> None:
        indices = [nodes.loop(1 + axis) for axis in range(len(self.shape))]
        store = Store(
            nodes.load(self.final, indices), self.of_task(nodes.loop(0), indices), self.combiner
        )
        self._run([self.tasks, *self.shape], store)


class _TiledCluster:
    def __init__(
        self, nests: Sequence[Nest], tiling: Tiling, private: Collection[Value], extents: Extents
    ) -> None:
        self.nests, self.tiling, self.extents = nests, tiling, extents
        self.depth = len(tiling.sizes)
        self.partials: dict[Value, _Partials] = {}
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
                        self.partials[buffer] = _Partials(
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
                    partials.combine()

    def _task(self, number: Size, scratch: dict[Value, Expr], slot: Size) -> None:
        tiling, task = self.tiling, size_node(number)
        moves: dict[Value, Move] = {}
        for buffer, partials in self.partials.items():
            partials.clear(task)
            moves[buffer] = lambda access, own=partials: own.of_task(task, access.args)  # type: ignore[misc]
        tiles = tiling.tiles
        bounds = [quotient(tiles * n, tiling.tasks) for n in (number, number + 1)]
        finished_loop(
            [*bounds, 1], [], lambda tile, _: self._tile(tile, moves, scratch, size_node(slot))
        )

    def _tile(
        self, tile: Expr, moves: dict[Value, Move], scratch: dict[Value, Expr], slot: Node
    ) -> list[Value]:
        tiling, writer, last = self.tiling, VectorWriter(), self.depth - 1
        counts = [*tiling.sizes[:-1], tiling.strips]
        for loop in range(last, 0, -1):
            writer.known[nodes.loop(loop)] = as_index(remainder(tile, counts[loop]))
            tile = as_index(quotient(tile, counts[loop]))
        writer.known[nodes.loop(0)] = tile
        start, size, rows = (
            writer.known.pop(nodes.loop(last)) * tiling.rows,
            tiling.sizes[-1],
            tiling.rows,
        )
        is_even = isinstance(size, int) and isinstance(rows, int) and size % rows == 0
        strip = Span(start, rows if is_even else smaller(rows, size - start), tiling.typical_rows)
        row = nodes.linear([(nodes.loop(last), 1), (scalar(start), -1)])

        def to_scratch(access: Node) -> Node:
            buffer = access.data.value
            tiled = self.scratch[buffer][-1]
            indices = [row if axis == tiled else access.args[axis] for axis in layouts[buffer]]
            return nodes.load(Source(scratch[buffer], access.data.version), [slot, *indices])

        layouts = {buffer: self._layout(buffer) for buffer in scratch}
        moves = moves | dict.fromkeys(scratch, to_scratch)
        for nest in self.nests:
            _write(
                writer,
                relocated(nest.statements, moves),
                {last: strip} | _whole(nest.space, self.depth),
            )
        return []
