"""Lets a stencil read the centre of an updated tensor where it reads the neighbours.

Upstream folds `u[1:-1]` to the piece that was just written there. That piece then needs a buffer,
a cotangent and a residual of its own, beside those of `u`.
"""

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import destinations
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import after, users, walk


def read_centres_in_place(function: ir.Operation) -> None:
    """Undoes that fold, until `--canonicalize` next runs."""
    for op in walk(function):
        if op.name == "tensor.insert_slice" and (readers := _readers_of_centre(op)):
            piece = op.operands[0]
            with after(op):
                centre = Slice.of(op).extract(op.result)
            for reader in readers:
                for position, operand in enumerate(reader.operands):
                    if operand == piece:
                        reader.operands[position] = centre


def _readers_of_centre(update: ir.Operation) -> list[ir.Operation]:
    """The ops that read the piece of an update while its result is read shifted, and unchanged."""
    piece, later = update.operands[0], users(update.result)
    if not any(op.name == "tensor.extract_slice" and _is_shifted(op, update) for op in later):
        return []
    writers = [op for op in later if op.block == update.block and _writes(op, update.result)]
    return [
        op
        for op in users(piece)
        if op.block == update.block
        and update.is_before_in_block(op)
        and not _writes(op, piece)
        and all(op.is_before_in_block(writer) for writer in writers)
    ]


def _is_shifted(read: ir.Operation, update: ir.Operation) -> bool:
    """Whether a slice has the shape of an update, and lies mostly within it."""
    taken, put = Slice.of(read), Slice.of(update)
    if read.result.type != update.operands[0].type:
        return False
    return all(
        a == b if not (isinstance(a, int) and isinstance(b, int)) else _is_near(a - b, size)
        for a, b, size in zip(taken.offsets, put.offsets, put.sizes, strict=True)
    )


def _is_near(shift: int, size: object) -> bool:
    return not isinstance(size, int) or 2 * abs(shift) < size


def _writes(op: ir.Operation, tensor: Value) -> bool:
    return any(op.operands[k] == tensor for k in destinations(op))
