"""Taking assertions out of linalg bodies, which can then be fused and vectorized.

The conditions get an op of their own in front, over just the loops that they depend on: the rows
of an embedding, say, and not each of its columns.
"""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.generics import generic, loop_index
from pullback.passes.builders.tensors import extract, full
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index, fixed
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import Expr, Size, constant, select
from pullback.passes.ir.walk import attribute, before, ops, producer, walk

_FLAG_BITS = 31


@dataclass
class _Assertions:
    """Assertions that one op can test, and the ops of the body that they need."""

    loops: set[int]
    needed: set[Value]
    assertions: list[ir.Operation] = field(default_factory=list)


def hoist_assertions(view: Structured) -> None:
    groups: list[_Assertions] = []
    static = view.static_sizes()
    for op in ops(view.body):
        if op.name == "cf.assert" and (needed := _needed(view, op.operands[0])) is not None:
            # A read is safe only once the checks before it have passed, on every position.
            reads = any(producer(value, "tensor.extract") for value in needed)
            loops = _loops(view, needed) | {d for d, n in enumerate(static) if reads and not n}
            last = groups[-1] if groups else None
            if reads or last is None or last.loops != loops or len(last.assertions) == _FLAG_BITS:
                groups.append(_Assertions(loops, set()))
            groups[-1].needed |= needed
            groups[-1].assertions.append(op)
        elif any(inner.name == "cf.assert" for inner in walk(op)):
            break  # it stays, so those after it stay too
    for group in groups:
        with before(view.op):
            _test(view, group)
    for assertion in (assertion for group in groups for assertion in group.assertions):
        assertion.erase()


def _needed(view: Structured, condition: Value) -> set[Value] | None:
    """The values of the body that `condition` comes from. None if it cannot be computed apart."""
    found: set[Value] = set()
    pending = [condition]
    while pending:
        value = pending.pop()
        source = producer(value)
        is_local = value in view.arguments if source is None else source.block == view.body
        if value in found or not is_local:
            continue
        if value in view.accumulators or (source is not None and len(source.regions)):
            return None
        found.add(value)
        pending += [] if source is None else source.operands
    return found


def _loops(view: Structured, needed: set[Value]) -> set[int]:
    read = (access for access, x in zip(view.ins, view.arguments, strict=False) if x in needed)
    counters = filter(None, (producer(value, "linalg.index") for value in needed))
    return {attribute(op, "dim").value for op in counters}.union(*(access.loops for access in read))


def _test(view: Structured, group: _Assertions) -> None:
    sizes, kept, flags = view.sizes(), sorted(group.loops), types.integer(32)
    numbering: list[Index] = [kept.index(d) if d in kept else fixed() for d in range(view.loops)]
    read = [k for k in range(len(view.ins)) if view.arguments[k] in group.needed]

    def build(elements: list[Expr]) -> list[Expr]:
        mapping, failed = Mapping().bind([view.arguments[k] for k in read], elements[:-1]), []
        for op in ops(view.body):
            if op.name == "linalg.index" and op.result in group.needed:
                mapping[op.result] = loop_index(kept.index(attribute(op, "dim").value))
            elif any(result in group.needed for result in op.results):
                mapping.clone(op)
        for bit, assertion in enumerate(group.assertions):
            failed.append(select(mapping[assertion.operands[0]], constant(0, flags), 1 << bit))
        return [elements[-1] | reduce(or_, failed)]

    ins = [view.ins[k].substitute(numbering, len(kept)) for k in read]
    (tested,) = generic([sizes[d] for d in kept], ins, [Access(full([], 0, flags), [])], build)
    failures = extract(tested)
    for size in (size for d, size in enumerate(sizes) if d not in kept):
        failures = _unless_empty(size, failures)
    for bit, assertion in enumerate(group.assertions):
        Mapping().bind([assertion.operands[0]], [(failures & (1 << bit)).eq(0)]).clone(assertion)


def _unless_empty(size: Size, failures: Expr) -> Expr:
    if isinstance(size, int):
        return failures if size else constant(0, failures.type)
    return select(size.eq(0), 0, failures)
