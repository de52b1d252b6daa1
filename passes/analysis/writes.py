"""Which buffers an op may write, and which arguments a function may."""

from collections.abc import Iterator

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis import flow
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.calls import callee_name
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir.functions import Symbols, is_declaration
from pullback.passes.ir.walk import blocks, body


def written_by(op: ir.Operation) -> list[Value]:
    """The buffers that `op` itself may write."""
    name, operands = op.name, list(op.operands)
    if name in traits.READS_ONLY:
        return []
    if name in traits.WRITES_SECOND:
        operands = operands[1:2]
    elif name in traits.LINALG:
        operands = operands[len(Structured(op).ins) if Structured.matches(op) else -1 :]
    return [*filter(is_buffer, operands)]


class _Fate:
    """What may become of a buffer in a function: is it written, and as which results returned."""

    def __init__(self) -> None:
        self.is_written = False
        self.results: set[int] = set()


class Writes:
    """Follows arguments through views, control flow and calls, as the IR is written."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._fates: dict[Value, _Fate] = {}

    def arguments(self, function: ir.Operation) -> list[int]:
        """The positions of those that `function` may write."""
        given = enumerate(() if is_declaration(function) else body(function).arguments)
        return [k for k, value in given if is_buffer(value) and self._fate(value).is_written]

    def _fate(self, argument: Value) -> _Fate:
        if argument not in self._fates:
            fate = self._fates[argument] = _Fate()
            seen, pending = {argument}, [argument]
            while pending:
                value = pending.pop()
                for use in value.uses:
                    found = self._follow(value, use.owner.operation, use.operand_number, fate)
                    pending += (new := [x for x in found if is_buffer(x) and x not in seen])
                    seen.update(new)
        return self._fates[argument]

    def _follow(self, value: Value, user: ir.Operation, at: int, fate: _Fate) -> Iterator[Value]:
        """Notes what one use does, and gives the values that it makes aliases."""
        from_end = at - len(user.operands)
        if user.name == "func.return":
            fate.results.add(at)
        elif user.name in traits.CALL:
            name = callee_name(user)
            if name is None or is_declaration(self._symbols[name]):
                fate.is_written = True
            else:
                inner = self._fate(list(body(self._symbols[name]).arguments)[from_end])
                fate.is_written |= inner.is_written
                yield from (user.results[k] for k in inner.results)
        elif user.name in traits.JUMP:
            yield [x for block in user.successors for x in block.arguments][from_end]
        elif user.name in traits.REGION_EXIT or (user.name in traits.READS_ONLY and blocks(user)):
            op = user.block.owner.operation if user.name in traits.REGION_EXIT else user
            if op.name in traits.CONTROL_FLOW:
                yield from flow.passed_to(user, at) or ()
            else:  # the other ops with regions pass their last operands on, as `scf.for` does
                groups = [list(op.results), *(list(block.arguments) for block in blocks(op))]
                yield from (group[from_end] for group in groups if len(group) >= -from_end)
        else:
            fate.is_written |= value in written_by(user)
            if user.name != "bufferization.clone":
                yield from user.results
