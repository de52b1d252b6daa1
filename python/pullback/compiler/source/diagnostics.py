"""What MLIR reports, as plain data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from mlir import ir

from pullback.dialect.errors import Error, Place

# What the bindings raise, depending on the accessor, for a string that they cannot decode.
NOT_UTF8 = (UnicodeDecodeError, RuntimeError, TypeError)


class Diagnostic(NamedTuple):
    severity: str
    message: str
    place: Place | None = None

    @classmethod
    def of(cls, error: Error) -> Self:
        return cls("error", error.message, error.place)


Report = Callable[[Diagnostic], object]


class Reported(Error, ValueError):
    """A step failed, and its diagnostics have said why."""


@contextmanager
def reporting(report: Report) -> Iterator[None]:
    """Hands each diagnostic of the block to `report`. Raises Reported if one was an error."""
    context: Any = ir.Context.current
    failed = False

    def handle(diagnostic: ir.Diagnostic) -> bool:
        nonlocal failed
        failed |= diagnostic.severity == ir.DiagnosticSeverity.ERROR
        for part in (diagnostic, *diagnostic.notes):
            report(Diagnostic(part.severity.name.lower(), _message(part), _place(part)))
        return True

    context.emit_error_diagnostics = True
    handler = context.attach_diagnostic_handler(handle)
    try:
        yield
    except ir.MLIRError as failure:  # type: ignore[attr-defined]
        if not failed:
            report(Diagnostic("error", str(failure)))
        failed = True
    finally:
        handler.detach()
    if failed:
        raise Reported("the diagnostics say why")


def _message(diagnostic: ir.Diagnostic) -> str:
    try:
        return diagnostic.message
    except NOT_UTF8:
        return "a name or a string here is not valid UTF-8"


def _place(diagnostic: ir.Diagnostic) -> Place | None:
    try:
        return Place.of(diagnostic.location)
    except NOT_UTF8:
        return None
