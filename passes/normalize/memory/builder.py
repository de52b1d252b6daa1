"""Copies code, with tensors for its buffers."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis import flow
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.ranges import Ranges
from pullback.passes.analysis.writes import written_by
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import blocks, ops, producer, walk, walk_all
from pullback.passes.normalize.memory.buffers import Buffer, OwnBuffer, refusal

Rule = Callable[["Builder", ir.Operation], "Iterable[Value | Buffer] | None"]


def tensor_type(type: ir.Type) -> ir.Type:
    """The tensor that holds what a memref does. Any other type stays."""
    if not types.is_memref(type):
        return type
    if not isinstance(type, ir.MemRefType):
        raise refusal(f"cannot raise {type} to a tensor; give it a rank")
    if not types.is_number(type) and not isinstance(type.element_type, ir.ComplexType):
        raise refusal(f"cannot raise {type} to a tensor: its elements must be numbers")
    return types.tensor(types.static_shape(type), type.element_type)


def has_buffers(op: ir.Operation) -> bool:
    """Whether `op`, or an op inside it, takes or gives a buffer."""
    return any(is_buffer(x) for each in walk_all([op]) for x in (*each.operands, *each.results))


class Builder:
    """Knows what each value of a function has become, and builds at the insertion point."""

    def __init__(self, function: ir.Operation, rule_for: Callable[[ir.Operation], Rule]) -> None:
        self.values = Mapping()
        self.buffers: dict[Value, Buffer] = {}
        self.globals: dict[str, OwnBuffer] = {}
        self.borrowed: list[OwnBuffer] = []  # from the caller
        self.ranges = Ranges()
        self.depth = 0  # of loops
        self._rule_for = rule_for
        # For each buffer, those that it may be; and those that it may also be a view of.
        self.sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self.bases: defaultdict[Value, list[Value]] = defaultdict(list)
        for op in walk(function):
            links: Iterable[flow.Link] = ()
            if op.name in traits.CONTROL_FLOW:
                links = flow.links(op)
            elif op.name == "arith.select" or op.name in traits.SAME_BUFFER:
                links = [(operand, op.results[0]) for operand in op.operands]
            elif op.name in traits.VIEW:
                self.bases[op.results[0]].append(op.operands[0])
            for source, target in links:
                if is_buffer(source):
                    self.sources[target].append(source)
                    self.bases[target].append(source)

    def __getitem__(self, value: Value) -> Expr:
        return Expr(self.values[value])

    def get(self, value: Value) -> Expr | Buffer:
        return self.buffers[value] if is_buffer(value) else self[value]

    def tensor(self, value: Value) -> Expr:
        """What a buffer holds now. Any other value stands for itself."""
        if not is_buffer(value):
            return self[value]
        return cast(self.buffers[value].read(), tensor_type(value.type))

    def bind(self, originals: Iterable[Value], raised: Iterable[Value | Buffer]) -> None:
        for original, new in zip(originals, raised, strict=True):
            if isinstance(new, Buffer):
                self.buffers[original] = new
            else:
                self.values[original] = new

    def block(self, block: ir.Block, arguments: Iterable[Value | Buffer]) -> list[Value]:
        """Builds all but the terminator, and returns the originals of what that takes."""
        self.bind(block.arguments, arguments)
        *contents, last = ops(block)
        for op in contents:
            if not has_buffers(op):
                self.values.clone(op)
                continue
            with op.location:
                self.bind(op.results, self._rule_for(op)(self, op) or ())
        return list(last.operands)


class Enclosure:
    """What an op with regions does to the buffers from outside it."""

    def __init__(self, builder: Builder, op: ir.Operation) -> None:
        self._builder, inside = builder, walk(op)
        self._own = {x for each in inside for x in each.results}
        self._own.update(x for each in inside for block in blocks(each) for x in block.arguments)
        self.captured = self.outside(x for each in inside[1:] for x in each.operands)
        self._written = [x for each in inside[1:] for x in written_by(each)]

    def outside(self, values: Iterable[Value]) -> list[Value]:
        found = (x for x in dict.fromkeys(values) if is_buffer(x) and x not in self._own)
        return [x for x in found if not is_poison(x)]

    def behind(self, values: Iterable[Value], edges: dict[Value, list[Value]]) -> list[Value]:
        """The buffers that these come from along `edges`, up to the first outside the op."""
        return list(flow.reachable(values, edges, lambda value, _: value in self._own))

    @property
    def written(self) -> list[Value]:
        return self.outside(self.behind(self._written, self._builder.bases))

    def origins(self, value: Value) -> list[Value] | None:
        """The buffers from outside that one may be. None if it may also be made inside."""
        sources = self._builder.sources
        found = self.behind([value], sources)
        made = [x for x in found if x in self._own and not sources[x]]
        return None if any(not is_poison(x) for x in made) else self.outside(found)


def is_poison(value: Value) -> bool:
    """Lifting branches fills the results that an arm does not have with poison."""
    return producer(value, "ub.poison") is not None
