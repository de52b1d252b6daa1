"""What both tools share: input, output, and errors shown as `mlir-opt` shows them."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import util
from pathlib import Path

from pullback.compiler.isolation import worker
from pullback.compiler.output import write_file
from pullback.compiler.source.diagnostics import Diagnostic
from pullback.compiler.source.file import FileError, SourceFile
from pullback.dialect.errors import Error, InvalidIR, Place

_WIDTH = 240  # a line that holds a model's weights can take a gigabyte


def run_tool(tool: Callable[[list[str]], bool], arguments: list[str] | None) -> int:
    """The exit code of a tool that returns whether it succeeded."""
    worker.fork_this_process()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        return 0 if tool(sys.argv[1:] if arguments is None else arguments) else 1
    except Error as error:
        show(Diagnostic.of(error))
    except MemoryError:
        show(Diagnostic("error", "ran out of memory"))
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1


def version() -> str:
    from importlib import metadata  # slow to import

    mlir = next(iter(metadata.distributions(name="xtc-mlir-python-bindings")), None)
    return f"Pullback {metadata.version('pullback')}" + (f", MLIR {mlir.version}" if mlir else "")


def read_input(path: str) -> SourceFile:
    return (
        SourceFile.of_stream(sys.stdin.buffer, "<stdin>")
        if path == "-"
        else SourceFile.of_path(path)
    )


def write_output(path: str, content: bytes) -> None:
    if path != "-":
        write_file(path, content)
        return
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as failure:
        raise FileError.of(failure, "cannot write the output") from None


def load_plugin(path: str) -> None:
    """Imports a Python file, for the rules and passes that it registers."""
    file = Path(path)
    spec = util.spec_from_file_location(f"pullback_plugin_{file.stem}", file)
    if spec is None or spec.loader is None or not file.is_file():
        raise InvalidIR(f"cannot load plugin '{path}': expected the path of a .py file")
    sys.modules[spec.name] = module = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as failure:
        line, frame = getattr(failure, "lineno", None) or 0, failure.__traceback__
        while frame is not None:
            if frame.tb_frame.f_code.co_filename == spec.origin:
                line = frame.tb_lineno
            frame = frame.tb_next
        message = f"cannot load plugin: {type(failure).__name__}: {failure}"
        raise InvalidIR(message, Place(path, line, 0)) from None


def show(*diagnostics: Diagnostic, source: SourceFile | None = None) -> None:
    previous = None
    for severity, message, place in diagnostics:
        text = f"{severity}: {message}\n"
        if place is not None:
            text = f"{place if place.line else place.file}: {text}"
            if (severity != "note" or place != previous) and (line := _line_at(place, source)):
                text += _excerpt(line, place.column)
        sys.stderr.write(text)
        previous = place
    sys.stderr.flush()


def _line_at(place: Place, source: SourceFile | None) -> bytes | None:
    if source is not None and source.name == place.file and not source.is_bytecode:
        return source.line(place.line)
    with suppress(Error, OSError, ValueError):  # locations may name the file that was compiled
        if Path(place.file).is_file():
            return SourceFile.of_path(place.file).line(place.line)
    return None


def _excerpt(line: bytes, column: int) -> str:
    def shown(part: bytes) -> str:
        return "".join(
            c if c.isprintable() else "?" for c in part.decode(errors="replace").expandtabs()
        )

    start = max(column - _WIDTH // 2, 0) if len(line) > _WIDTH else 0
    lead, tail = "..." * (start > 0), "..." * (len(line) > start + _WIDTH)
    caret = " " * len(lead + shown(line[start : column - 1])) + "^\n" if column else ""
    return f"{lead}{shown(line[start : start + _WIDTH])}{tail}\n{caret}"
