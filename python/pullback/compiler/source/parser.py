"""Parses foreign input. Typos can abort MLIR's parser, so it only ever runs in a child process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, TypeVar

from mlir import ir

from pullback.compiler.isolation import fork, worker
from pullback.compiler.source.advice import advised, remedy
from pullback.compiler.source.bytecode import from_bytecode, to_bytecode
from pullback.compiler.source.checks import check_brackets, check_ops
from pullback.compiler.source.diagnostics import NOT_UTF8, Diagnostic, Report, Reported, reporting
from pullback.compiler.source.file import SourceFile
from pullback.dialect.context import new_context, problems, reported_errors
from pullback.dialect.errors import InvalidIR
from pullback.passes.ad.engine.registry import RULES
from pullback.passes.ir.walk import blocks, walk
from pullback.passes.normalize import tm_tensor

T = TypeVar("T")

_PARSER = "MLIR's parser"
_UNNAMED = "-"  # the file name that the bindings give to text in memory


@contextmanager
def opened(source: SourceFile) -> Iterator[ir.Operation]:
    """The verified module, in a fresh context. This process reads only bytecode that we wrote."""
    bytecode = worker.call(_vet, source, ops_with_rules())
    with new_context(allow_unregistered=True):
        with reported_errors():
            module = from_bytecode(bytecode)
        if errors := problems(module.operation):
            raise errors[0]
        yield module.operation


def ops_with_rules() -> frozenset[str]:
    """A plugin's rule for an op makes that op legal, if MLIR does not know its dialect."""
    return frozenset(name for name in RULES if not name.endswith(".*"))


def run_forked(
    source: SourceFile,
    task: Callable[[fork.Child], T],
    report: Report,
    log: IO[bytes] | None = None,
) -> T:
    """Runs a task that calls `parse` on `source`. A crash of the parser is bad input."""
    errors: list[Diagnostic] = []

    def relay(diagnostic: Diagnostic) -> None:
        if diagnostic.severity == "error":
            errors.append(diagnostic)
        report(diagnostic)

    memory = source.limits.memory_for(len(source.content))
    try:
        return fork.run(task, memory=memory, on_event=relay, log=log)
    except fork.Crashed as crash:
        if crash.activity != _PARSER:
            raise
        if errors:  # most aborts come from parsing on after an error
            raise Reported(crash.message) from None
        if source.is_bytecode:
            raise InvalidIR(f"the bytecode of '{source.name}' is corrupt: {crash}") from None
        raise InvalidIR(f"'{source.name}' is malformed, at an unknown line: {crash}") from None


def parse(source: SourceFile, child: fork.Child, known: frozenset[str] = frozenset()) -> ir.Module:
    """Parses in the current context, within the limits. Diagnostics go to the child's parent."""

    def report(diagnostic: Diagnostic) -> None:
        if diagnostic.place and diagnostic.place.file == _UNNAMED:
            diagnostic = diagnostic._replace(place=diagnostic.place._replace(file=source.name))
        child.report(advised(diagnostic, source))

    context: Any = ir.Context.current
    has_tm_tensor = b"tm_tensor" in source.content
    known = frozenset(name for name in known if not context.is_registered_operation(name))
    known |= tm_tensor.OP_NAMES if has_tm_tensor else frozenset()
    is_picky = bool(known) and not context.allow_unregistered_dialects
    context.allow_unregistered_dialects |= is_picky
    with child.doing(_PARSER, source.limits.seconds_for(len(source.content))):
        if not source.is_bytecode:
            check_brackets(source)
        with reporting(report):
            module = (from_bytecode if source.is_bytecode else ir.Module.parse)(source.content)
        ops = walk(module.operation)
        _name_file(ops, _UNNAMED if source.is_bytecode else source.name)
        check_ops(ops, source.limits)
        for op in ops if is_picky else ():
            if op.name not in known and not context.is_registered_operation(op.name):
                raise InvalidIR.at(op, remedy(op.name))
        if has_tm_tensor:
            tm_tensor.import_ops(module.operation)
            with reporting(report):
                module.operation.verify()
    return module


def _vet(source: SourceFile, known: frozenset[str]) -> bytes:
    diagnostics: list[Diagnostic] = []
    try:
        return run_forked(source, partial(_convert, source, known=known), diagnostics.append)
    except Reported:
        first = next(found for found in diagnostics if found.severity == "error")
        raise InvalidIR(first.message, first.place) from None


def _convert(source: SourceFile, child: fork.Child, known: frozenset[str]) -> bytes:
    with new_context():
        module = parse(source, child, known)
        with child.doing(_PARSER, source.limits.seconds_for(len(source.content))):
            return to_bytecode(module.operation)


def _name_file(ops: list[ir.Operation], name: str) -> None:
    """The bindings cannot tell the parser a file's name, so this puts it into the locations.

    It also drops those whose file name is not UTF-8, which no error could be reported at.
    """

    def named(location: ir.Location) -> ir.Location:
        try:
            unnamed = location.is_a_file() and location.filename == _UNNAMED
        except NOT_UTF8:
            return ir.Location.unknown()
        return (
            ir.Location.file(name, location.start_line, location.start_col) if unnamed else location
        )

    for op in ops:
        op.location = named(op.location)
        for block in blocks(op) if len(op.regions) else ():
            for argument in block.arguments:
                argument.set_location(named(argument.location))
