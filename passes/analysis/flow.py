"""How values flow through the regions of `scf` ops, and reachability over such links."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ir.walk import body, yielded

Node = TypeVar("Node", bound=Hashable)
Link = tuple[Value, Value]  # from, to

BRANCHES = ("scf.if", "scf.index_switch")
CONTROL_FLOW = ("scf.for", "scf.while", *BRANCHES)


def links(op: ir.Operation) -> Iterator[Link]:
    """The values that a control-flow op passes on unchanged."""
    groups: list[tuple[Sequence[Value], Iterable[Value]]]
    if op.name == "scf.for":
        sources = (list(op.operands)[3:], yielded(body(op)))
        groups = [(s, t) for s in sources for t in (list(body(op).arguments)[1:], op.results)]
    elif op.name == "scf.while":
        test, step = body(op, 0), body(op, 1)
        groups = [(source, test.arguments) for source in (list(op.operands), yielded(step))]
        groups += [(yielded(test)[1:], target) for target in (step.arguments, op.results)]
    else:
        groups = [(yielded(r.blocks[0]), op.results) for r in op.regions if len(r.blocks)]
    for group in groups:
        yield from zip(*group, strict=True)


def controls(op: ir.Operation) -> list[Value]:
    """The values that decide which regions of a control-flow op run, and how often."""
    if op.name == "scf.while":
        return yielded(body(op))[:1]
    return list(op.operands)[: 3 if op.name == "scf.for" else 1]


def reachable(
    starts: Iterable[Node],
    edges: Mapping[Node, Sequence[Node]],
    admits: Callable[[Node, Node], bool] | None = None,
) -> dict[Node, Node]:
    """Every node that `edges` lead to from `starts`, with the first start that reaches it."""
    origins = {start: start for start in starts}
    pending = list(reversed(origins))
    while pending:
        node = pending.pop()
        for successor in edges.get(node, ()):
            if successor not in origins and (admits is None or admits(node, successor)):
                origins[successor] = origins[node]
                pending.append(successor)
    return origins
