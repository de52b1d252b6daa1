"""Which values a derivative passes through: those on a path from an input to an output."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ad.engine.registry import RULES, Mode, rules_for
from pullback.passes.analysis import flow
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.walk import blocks, captures, ops, producer


class Activity(dict[Value, Value]):
    """The active values of some ops, at any depth, each with an input that reaches it."""

    def __init__(
        self,
        roots: Iterable[ir.Operation],
        inputs: Iterable[Value],
        outputs: Iterable[Value],
        mode: Mode,
    ) -> None:
        self.onward: defaultdict[Value, list[Value]] = defaultdict(list)
        self.backward: defaultdict[Value, list[Value]] = defaultdict(list)
        for source, target in _links(roots, mode):
            self.onward[source].append(target)
            self.backward[target].append(source)
        self.varied = varied = flow.reachable(inputs, self.onward, _carries)
        """Those that an input reaches, whether or not they reach an output."""
        starts = [x for x in outputs if x in varied and not types.is_integer(x.type)]
        useful = flow.reachable(starts, self.backward, lambda _, source: source in varied)
        super().__init__((value, varied[value]) for value in useful)


def _carries(source: Value, target: Value) -> bool:
    """Integers have no derivative, except the bits of a float, which must not hide one."""
    if not types.is_integer(target.type):
        return True
    if types.element(target.type) in (types.boolean(), types.index()):
        return False
    op = producer(target)
    return types.is_integer(source.type) or (op is not None and op.name in traits.BITCAST)


def _links(roots: Iterable[ir.Operation], mode: Mode) -> Iterator[flow.Link]:
    stored: list[Value] = []
    loaded: list[Value] = []
    pending = list(roots)
    while pending:
        op = pending.pop()
        name = op.name
        rules = rules_for(op) if name in traits.CALL else RULES.get(name)
        if rules and rules.stops and rules.stops(op, mode):
            continue
        if name in traits.CONTROL_FLOW:
            yield from flow.links(op)
        elif Structured.matches(op) and len(op.results):
            yield from _structured_links(Structured(op))
        else:
            sources = captures([op]) if len(op.regions) else list(op.operands)
            yield from ((source, result) for result in op.results for source in sources)
            if name in traits.HIDDEN_MEMORY:
                stored += sources
                loaded += op.results
            continue
        pending += [nested for block in blocks(op) for nested in ops(block)]
    # What a global stores may come back from any load, which then has no rule and is reported.
    yield from ((source, result) for source in stored for result in loaded)


def _structured_links(op: Structured) -> Iterator[flow.Link]:
    yield from zip((access.value for access in op.operands), op.arguments, strict=True)
    for out, accumulator, value, result in zip(
        op.outs, op.accumulators, op.yielded, op.results, strict=True
    ):
        yield value, result
        if op.reduced(out):
            yield value, accumulator
        if not op.covers(out):
            yield out.value, result
