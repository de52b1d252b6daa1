"""Dropping the updates of a loop's carry that nothing reads.

The adjoint of a scan reads each row of its cotangent and then clears it. Without that write the
loop reads an invariant tensor, which need not be stored at all.
"""

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ir.control import Loop
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import is_used, producer, terminator, users, walk

_READ_OF = {"tensor.insert": "tensor.extract", "tensor.insert_slice": "tensor.extract_slice"}


def drop_unread_updates(function: ir.Operation) -> None:
    for loop in [Loop(op) for op in walk(function) if op.name == "scf.for"]:
        for slot, (carry, following) in enumerate(zip(loop.carries, loop.yielded, strict=True)):
            update = producer(following)
            if update and not is_used(loop.results[slot]) and _is_unread(update, carry, loop):
                carry.replace_all_uses_with(loop.inits[slot])
                terminator(loop.body).operands[slot] = carry
                update.erase()


def _is_unread(update: ir.Operation, carry: Value, loop: Loop) -> bool:
    """Whether each trip reads `carry` only in a row of its own, and ends by updating that row."""
    if update.name not in _READ_OF or update.operands[1] != carry:
        return False
    reads = [user for user in users(carry) if user != update]
    if len(users(update.result)) > 1 or any(read.name != _READ_OF[update.name] for read in reads):
        return False
    row = _row(update)
    return row is not None and loop.is_fresh(row) and all(_row(read) == row for read in reads)


def _row(access: ir.Operation) -> Value | None:
    """The one position along the first axis that an op touches, unless that is a constant."""
    if access.name.endswith("slice"):
        box = Slice.of(access)
        return box.offsets[0] if box.sizes[:1] == [1] and isinstance(box.offsets[0], Expr) else None
    indices = list(access.operands)[2 if access.name == "tensor.insert" else 1 :]
    return indices[0] if indices else None
