"""Letting a loop keep each carry in one buffer, where an iteration would allocate another."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import aliases, base_of, is_buffer
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.buffers import copy_buffer
from pullback.passes.cpu.memory.lifetimes import SMALL_BYTES, static_bytes
from pullback.passes.declaration import Pass
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import (
    before,
    body,
    ops,
    position,
    producer,
    replace,
    terminator,
    users,
    walk,
    within,
    yielded,
)


class ReuseCarries(Pass, flag="ad-reuse-carries"):
    """Computes a loop's next state into the buffer of the current one, or copies it there.

    The copy is for small buffers, which LLVM can then keep in registers. Any other large one
    alternates between two blocks of the heap.
    """

    def run(self, module: ir.Operation) -> None:
        loops = [op for op in walk(module) if op.name in traits.LOOP]
        if loops := [loop for loop in loops if any(map(is_buffer, loop.results))]:
            for loop in reversed(loops):
                _reuse_all(loop)
            run_upstream(module, "canonicalize")  # drops the carries that no longer change


def _reuse_all(loop: ir.Operation) -> None:
    block = body(loop, len(loop.regions) - 1)
    last = terminator(block)
    for slot, (init, carry) in _carries(loop).items():
        following = last.operands[slot]
        if (
            following == carry
            or not is_buffer(carry)
            or not _is_only_carried(following, slot, last)
        ):
            continue
        size = static_bytes(carry.type)
        allocation = producer(following, "memref.alloc")
        if size is None:
            continue
        if allocation and allocation.block == block and _can_overwrite(carry, allocation):
            replace(allocation, [carry])
        elif size <= SMALL_BYTES:
            with before(last):
                copy_buffer(following, carry)
            last.operands[slot] = carry
        else:
            continue
        # Folding would get here too, but an outer loop needs to see it now.
        for value in _same_buffer(loop, slot, carry):
            value.replace_all_uses_with(init)


def _carries(loop: ir.Operation) -> dict[int, tuple[Value, Value]]:
    """By position in the yield, the first value of each carry and the body's argument for it."""
    if loop.name == "scf.for":
        return dict(enumerate(zip(loop.operands[3:], body(loop).arguments[1:], strict=True)))
    tested, forwarded = list(body(loop).arguments), yielded(body(loop))[1:]
    return {
        position(value): (loop.operands[position(value)], argument)
        for value, argument in zip(forwarded, body(loop, 1).arguments, strict=True)
        if value in tested and forwarded.count(value) == 1
    }


def _same_buffer(loop: ir.Operation, slot: int, carry: Value) -> list[Value]:
    if loop.name == "scf.for":
        return [carry, loop.results[slot]]
    return [carry, loop.results[position(carry)], body(loop).arguments[slot]]


def _is_only_carried(following: Value, slot: int, last: ir.Operation) -> bool:
    """Whether the next state is a buffer of this iteration, which no other carry refers to."""
    source = producer(base_of(following))
    others = [base_of(value) for k, value in enumerate(last.operands) if k != slot]
    is_local = source is not None and within(last.block, source) is not None
    return is_local and base_of(following) not in others


def _can_overwrite(carry: Value, allocation: ir.Operation) -> bool:
    """Whether the carry has been read by the time that the allocation is first written."""
    block = allocation.block
    order = {op: number for number, op in enumerate(ops(block))}

    def steps(buffer: Value) -> list[ir.Operation]:
        found = (
            op for value in aliases(buffer) for op in users(value) if op.name not in traits.VIEW
        )
        lifted = (within(block, op) for op in found)
        return sorted((op for op in lifted if op is not None), key=order.__getitem__)

    # Until the yield, the two are apart; through it, the allocation becomes the carry.
    last = terminator(block)
    position_in_yield = list(last.operands).index(allocation.result)
    last.operands[position_in_yield] = carry
    writes = steps(allocation.result)
    last.operands[position_in_yield] = allocation.result
    reads = steps(carry)
    if allocation.result.type != carry.type or not writes:
        return False
    if not reads or order[reads[-1]] < order[writes[0]]:
        return True
    return reads[-1] == writes[0] and _updates_elementwise(writes[0], carry, allocation.result)


def _updates_elementwise(op: ir.Operation, old: Value, new: Value) -> bool:
    """Whether `op` reads each element of `old` only where it writes that element of `new`."""
    if not Structured.matches(op):
        return False
    view, related = Structured(op), {*aliases(old), *aliases(new)}
    if any(value in related for inner in walk(op)[1:] for value in inner.operands):
        return False
    touched = [access for access in view.operands if access.value in related]
    indices = list(touched[0].indices)
    return len(touched[0].bare) == len(indices) == view.loops and all(
        access.value in (old, new) and list(access.indices) == indices for access in touched
    )
