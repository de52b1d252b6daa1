"""The pass that turns linalg ops on buffers into loops."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Aliases, accesses_of, accessors, is_allocated_in
from pullback.passes.analysis.extents import Extents
from pullback.passes.analysis.structured import Structured
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas.nodes import formulas
from pullback.passes.cpu.formulas.reading import is_readable
from pullback.passes.cpu.loops.buffers import FOLDED_VIEWS
from pullback.passes.cpu.loops.clusters import Schedule, Unit
from pullback.passes.cpu.loops.merging import form_nests
from pullback.passes.cpu.loops.reading import StatementReader
from pullback.passes.cpu.loops.repeats import Fingerprint, Template
from pullback.passes.cpu.loops.tasks import write_cluster
from pullback.passes.declaration import Pass
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import ancestors, blocks, body, is_used, ops, walk


class GenerateLoops(Pass, flag="ad-generate-loops"):
    """Turns linalg ops on buffers into vector loops, and large ones into tasks for the pool.

    Ops that can share outer loops run tile by tile, and those that can share all of them run in
    one loop, so that what passes between them stays in the first cache or in registers.
    """

    def run(self, module: ir.Operation) -> None:
        for function in Symbols(module).functions():
            if len(blocks(function)) == 1:
                with formulas():
                    replaced = _lower_block(body(function), Aliases(function), Extents())
                for op in replaced:
                    op.erase()
                _erase_unused_buffers(function)


def _is_statement(op: ir.Operation) -> bool:
    return (
        not len(op.results)
        and Structured.matches(op)
        and is_readable(op)
        and all(
            isinstance(operand.type, ir.MemRefType) or not isinstance(operand.type, ir.ShapedType)
            for operand in op.operands
        )
    )


def _lower_block(block: ir.Block, aliases: Aliases, extents: Extents) -> list[ir.Operation]:
    """Writes loops for the statements in a block, at any depth, and returns their ops."""
    *contents, last = ops(block)
    flags = [*map(_is_statement, contents)]
    reader, schedule = StatementReader(aliases, extents), Schedule(aliases)
    replaced = list(itertools.compress(contents, flags))
    has_statements = bool(replaced)
    for op, is_statement in zip(contents, flags, strict=True):
        if is_statement:
            if (statement := reader.read(op)).stores:
                schedule.add_statement(statement)
            continue
        if has_statements:
            accesses = accesses_of(op)
            reader.note_writes(accesses.writes)
            schedule.add_op(op, accesses)
        if op.name in traits.STRUCTURED_CONTROL and all(
            len(region.blocks) <= 1 for region in op.regions
        ):
            for inner in blocks(op) if op.name != "scf.forall.in_parallel" else []:
                replaced += _lower_block(inner, aliases, Extents(extents))
    return replaced + _write_units(schedule.units, last, aliases, extents)


def _write_units(
    units: list[Unit], end: ir.Operation, aliases: Aliases, extents: Extents
) -> list[ir.Operation]:
    """Puts the units in order in front of a terminator. Returns ops that are to be erased."""
    private = {unit: _private(unit, end.block) for unit in units if unit.op is None}
    looping = [unit for unit in private if unit.statements[0].space]
    prints = {unit: Fingerprint(unit, private[unit], aliases, extents) for unit in looping}
    counts = Counter(each.key for each in prints.values())
    in_loop = any(op.name in traits.LOOP for op in ancestors(end))
    templates: dict[Hashable, Template] = {}

    def write(unit: Unit) -> None:
        write_cluster(form_nests(unit.statements, aliases), unit.depth, private[unit], extents)

    for unit in units:
        if unit.op is not None:
            unit.op.move_before(end)
            continue
        with ir.InsertionPoint(end), unit.statements[-1].op.location:
            own = prints.get(unit)
            if own is None or counts[own.key] < (tuning.REPEATS_IN_LOOP if in_loop else 2):
                write(unit)
                continue
            if own.key not in templates:
                templates[own.key] = Template(own, partial(write, unit), may_inline=in_loop)
            templates[own.key].write(own)
    return [template.holder for template in templates.values()]


def _private(cluster: Unit, block: ir.Block) -> set[Value]:
    """The buffers that are allocated for a cluster's own use."""
    own = [statement.op for statement in cluster.statements]
    written = {place.data.value for statement in cluster.statements for place in statement.writes}
    return {
        buffer
        for buffer in written
        if is_allocated_in(block, buffer) and all(user in own for user in _accessors(buffer, block))
    }


def _accessors(buffer: Value, block: ir.Block) -> Iterator[ir.Operation]:
    """The ops of `block` that use a buffer or a slice of it, in themselves or further in."""
    for user in accessors(buffer, FOLDED_VIEWS):
        while user.block != block:
            user = user.block.owner.operation
        yield user


def _erase_unused_buffers(function: ir.Operation) -> None:
    for op in reversed(walk(function)):
        if (op.name in FOLDED_VIEWS or op.name == "memref.alloc") and not is_used(op.result):
            op.erase()
