"""Generating equal clusters once, as for the layers of a network."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Aliases, is_buffer
from pullback.passes.analysis.extents import Axis, Extent, Extents
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.kernels import outline_kernel
from pullback.passes.cpu.loops.clusters import Unit
from pullback.passes.cpu.loops.statements import Statement
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import create
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import body, ops, walk


class Fingerprint:
    """All that a cluster's code depends on. The `key` has a number for each of the `values`."""

    def __init__(
        self, cluster: Unit, private: Collection[Value], aliases: Aliases, extents: Extents
    ) -> None:
        self._aliases = aliases
        self.values: dict[Value, int] = {}
        self._nodes: dict[Formula, int] = {}
        self._parts: list[Hashable] = []
        self._versions: dict[Value, int] = {}
        statements = tuple(map(self._statement, cluster.statements))
        shapes = [tuple(map(self._extent, extents.shape(buffer))) for buffer in self._versions]
        groups: dict[Value, int] = {}
        values = tuple(
            (value.type, value in private, groups.setdefault(aliases.group(value), len(groups)))
            for value in self.values
        )
        self.key = (cluster.depth, statements, values, *shapes, *self._parts)

    def alone(self, buffers: Sequence[Value]) -> set[Value]:
        """Those of the buffers that overlap no other, in each cluster that has this key."""
        groups = Counter(map(self._aliases.group, filter(is_buffer, self.values)))
        return {x for x in buffers if x not in self.values or groups[self._aliases.group(x)] == 1}

    def _statement(self, statement: Statement) -> Hashable:
        stores = [(self._node(s.target), self._node(s.value), s.combiner) for s in statement.stores]
        space, gates = map(self._extent, statement.space), map(self._node, statement.gates)
        return tuple(space), tuple(stores), tuple(gates), statement.divisible, statement.ordered

    def _node(self, node: Formula) -> int:
        if node not in self._nodes:
            args, data = tuple(map(self._node, node.args)), node.data
            if node.kind == nodes.VALUE:
                data = self._value(data)
            elif node.kind == nodes.LOAD:
                first = self._versions.setdefault(data.value, data.version)
                data = self._value(data.value), data.version - first
            self._nodes[node] = len(self._parts)
            self._parts.append((node.kind, node.type, args, nodes.as_key(data)))
        return self._nodes[node]

    def _extent(self, extent: Extent) -> Hashable:
        if isinstance(extent, int):
            return extent
        value, axis = extent if isinstance(extent, Axis) else (extent, None)
        return self._value(value), axis

    def _value(self, value: Value) -> int:
        return self.values.setdefault(value, len(self.values))


class Template:
    """A cluster's code, with its kernels outlined: what is left allocates, and calls them."""

    def __init__(self, model: Fingerprint, write: Callable[[], None], *, may_inline: bool) -> None:
        self._values = model.values
        self.holder = create("scf.execute_region", regions=1)
        """The code, for the caller to erase."""
        with ir.InsertionPoint(self.holder.regions[0].blocks.append()):
            write()
            create("scf.yield")
        symbols = Symbols.here()
        for op in [op for op in walk(self.holder)[1:] if op.name == "scf.execute_region"]:
            outline_kernel(op, symbols, model.alone, may_inline=may_inline, passed=model.values)

    def write(self, cluster: Fingerprint) -> None:
        """Copies the code for a cluster that has the model's key."""
        mapping = Mapping().bind(self._values, cluster.values)
        for op in mapping.clone_all(ops(body(self.holder))[:-1]):
            op.location = ir.Location.current or op.location
