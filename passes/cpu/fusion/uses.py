"""Which ops fusion can absorb, and how much of a tensor those ops read."""

import math

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.cpu.contraction.form import is_kernel_contraction
from pullback.passes.cpu.formulas.reading import is_plain, is_readable
from pullback.passes.cpu.fusion import elements, pieces, reshapes
from pullback.passes.cpu.fusion.definitions import Readers
from pullback.passes.ir import types
from pullback.passes.ir.expr import predicate
from pullback.passes.ir.walk import body, constant_value, defining_block, is_used, users

# For each op that only moves data, a function that returns whether it has made the op unnecessary.
HANDLERS = elements.HANDLERS | pieces.HANDLERS | reshapes.HANDLERS


class Uses:
    """Answers for one function, whose ops must not be erased meanwhile."""

    def __init__(self) -> None:
        self._fusable: dict[Value, bool] = {}  # by the first result of an op

    def is_fusable(self, op: ir.Operation) -> bool:
        if not len(op.results):
            return False
        if (answer := self._fusable.get(op.results[0])) is None:
            answer = self._fusable[op.results[0]] = _is_fusable(op)
        return answer

    def readers(self, value: Value) -> Readers:
        readers: list[ir.Operation] = []
        is_compared = False
        for use in value.uses:
            user, element = use.owner.operation, None
            parent = user.block.owner.operation
            if user.name == "tensor.extract" and parent.name in traits.LINALG:
                user, element = parent, user.result
            elif user.name in traits.LINALG and len(user.regions):
                element = body(user).arguments[use.operand_number]
            if user.name == "tensor.dim" or (element is not None and not is_used(element)):
                continue
            if not self._can_take_formula(user, value):
                return Readers(math.inf)
            is_compared = is_compared or (element is not None and _is_compared(element, user))
            if user not in readers:
                readers.append(user)
        updates = (u for u in readers if u.name == "tensor.insert_slice" and u.operands[1] == value)
        put_back = [*filter(None, map(pieces.replaced_slice, updates))]  # read with the update
        slices = [u for u in readers if u.name == "tensor.extract_slice" and u not in put_back]
        whole = sum(user.name != "tensor.extract_slice" for user in readers)
        return Readers(whole + sum(map(_share_read, slices)), bool(slices), is_compared)

    def _can_take_formula(self, user: ir.Operation, value: Value) -> bool:
        takes_rows = user.name == "tensor.extract_slice" and pieces.moves_in_loop(user)
        takes_rows = takes_rows or (user.name == "tensor.extract" and elements.reads_in_turn(user))
        is_carry = user.name == "scf.yield" and user.block.owner.operation.name == "scf.for"
        is_near = takes_rows or user.block == defining_block(value)
        return is_near and (is_carry or self.is_fusable(user))


def _is_fusable(op: ir.Operation) -> bool:
    if not all(is_plain(types.element(result.type)) for result in op.results):
        return False
    if op.name in ("tensor.dim", "tensor.extract"):
        return types.is_tensor(op.operands[0].type)
    if not types.is_tensor(op.results[0].type):
        return False
    return op.name in HANDLERS or (
        Structured.matches(op) and is_readable(op) and not is_kernel_contraction(op)
    )


def _is_compared(element: Value, reader: ir.Operation) -> bool:
    """Whether an element competes in a maximum or minimum, or is matched with the winner."""
    for user in users(element):
        sides = list(user.operands)
        ranks = user.name in traits.EXTREMUM or user.name == "arith.cmpf"
        if ranks and all(constant_value(side) is None for side in sides):
            is_match = user.name == "arith.cmpf" and predicate(user) == "oeq"
            if is_match or any(best in sides for best in Structured(reader).accumulators):
                return True
    return False


def _share_read(extract_slice: ir.Operation) -> float:
    part = types.static_shape(extract_slice.result.type)
    whole = types.static_shape(extract_slice.operands[0].type)
    if None in whole or None in part or len(extract_slice.operands) > 1:
        return 1
    share = math.prod(filter(None, part)) / math.prod(filter(None, whole))
    return share - 1e-9  # or the shares of a partition may add up to more than 1
