"""What is known of the sign of a float, or of every element of a tensor. NaNs aside."""

from enum import IntEnum

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir.walk import constant_value, defining_block, position, producer

_SEARCH_LIMIT = 48  # values per question, which keeps a pass linear
_NEVER_NEGATIVE = Trait("math.absf math.exp math.exp2")
_SAME_ELEMENTS = Trait(traits.VIEW, "arith.extf tensor.extract")


class Sign(IntEnum):
    """Each says more than the one before."""

    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


def sign_of(value: Value) -> Sign:
    return _Search().sign(value)


class _Search:
    def __init__(self) -> None:
        self._known: dict[Value, Sign] = {}

    def sign(self, value: Value) -> Sign:
        if (number := constant_value(value)) is not None:
            return Sign((number >= 0) + (number > 0))
        if value not in self._known:
            self._known[value] = Sign.ANY
            if len(self._known) < _SEARCH_LIMIT:
                op = producer(value)
                self._known[value] = self._of_result(op, value) if op else self._of_argument(value)
        return self._known[value]

    def _of_argument(self, value: Value) -> Sign:
        owner = defining_block(value).owner.operation
        if owner.name != "linalg.generic" or position(value) >= len(Structured(owner).ins):
            return Sign.ANY
        return self.sign(owner.operands[position(value)])

    def _of_result(self, op: ir.Operation, value: Value) -> Sign:
        name, operands = op.name, list(op.operands)
        if Structured.matches(op):
            return self._of_structured(Structured(op), position(value))
        if name in _SAME_ELEMENTS:
            return self.sign(operands[0])
        if name == "math.sqrt":
            return max(Sign.NOT_NEGATIVE, self.sign(operands[0]))
        if name in _NEVER_NEGATIVE or (name == "arith.mulf" and _are_same(*operands)):
            return Sign.NOT_NEGATIVE
        if name in ("arith.mulf", "arith.divf"):  # which may underflow
            return min(Sign.NOT_NEGATIVE, *map(self.sign, operands))
        if name == "arith.addf":
            signs = [*map(self.sign, operands)]
            return min(signs) and max(signs)
        return max(map(self.sign, operands)) if name == "arith.maximumf" else Sign.ANY

    def _of_structured(self, op: Structured, result: int) -> Sign:
        out = op.outs[result]
        if op.covers(out) and not op.reduced(out):
            return self.sign(op.yielded[result])
        # By induction: the output has this sign at first, and each step keeps it.
        first = self._known[op.accumulators[result]] = self.sign(out.value)
        return first if first and self.sign(op.yielded[result]) >= first else Sign.ANY


def _are_same(a: Value, b: Value) -> bool:
    """Whether two values are one, or the same element of one tensor."""
    block = defining_block(a)
    are_arguments = not (producer(a) or producer(b)) and block == defining_block(b)
    if not are_arguments or block.owner.name != "linalg.generic":
        return bool(a == b)
    ins = Structured(block.owner.operation).ins
    return max(position(a), position(b)) < len(ins) and ins[position(a)].is_same(ins[position(b)])
