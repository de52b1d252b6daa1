"""How values flow through the regions of `scf` ops, and reachability over such links."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ir.walk import blocks, body, terminator, yielded

Node = TypeVar("Node", bound=Hashable)
Link = tuple[Value, Value]  # from, to

_TERMINATORS = ("scf.yield", "scf.condition")


def links(op: ir.Operation) -> Iterator[Link]:
    """The values that a control-flow op passes on unchanged."""
    for user in (op, *map(terminator, blocks(op))):
        skipped, groups = _receivers(user)
        sources = list(user.operands)[skipped:]
        for targets in groups:
            yield from zip(sources, targets, strict=True)


def passed_to(user: ir.Operation, operand: int) -> list[Value] | None:
    """What a control-flow op or its terminator passes an operand to. None for any other op."""
    if user.name not in _TERMINATORS and user.name not in traits.CONTROL_FLOW:
        return None
    skipped, groups = _receivers(user)
    return [targets[operand - skipped] for targets in groups if operand >= skipped]


def _receivers(user: ir.Operation) -> tuple[int, list[Any]]:
    """How many first operands only control the flow, and each group that receives the others."""
    is_exit = user.name in _TERMINATORS
    op = user.block.owner.operation if is_exit else user
    if op.name == "scf.for":
        return 0 if is_exit else 3, [body(op).arguments[1:], op.results]
    if user.name == "scf.condition":
        return 1, [body(op, 1).arguments, op.results]
    if op.name == "scf.while":
        return 0, [body(op).arguments]
    return (0, [op.results]) if is_exit else (1, [])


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
