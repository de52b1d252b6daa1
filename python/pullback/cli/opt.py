"""`pullback-opt`: `mlir-opt` with the `ad` dialect and its passes."""

import sys
from collections.abc import Sequence

from pullback.cli import console, listings
from pullback.cli.driver import Driver
from pullback.cli.expectations import differences
from pullback.cli.flags import Flags
from pullback.compiler.isolation.fork import InternalError
from pullback.compiler.source.diagnostics import Diagnostic, Reported
from pullback.compiler.source.file import SourceFile
from pullback.compiler.source.parser import run_forked
from pullback.dialect.context import definition
from pullback.dialect.errors import Error
from pullback.passes.declaration import Pass
from pullback.passes.pipeline import as_text, parse_flag, parse_pipeline


def main(arguments: list[str] | None = None) -> int:
    return console.run_tool(_opt, arguments)


def _opt(arguments: list[str]) -> bool:
    flags = Flags.parse(arguments)
    for plugin in flags.load_plugin:
        console.load_plugin(plugin)
    if (answer := _answer(flags)) is not None:
        console.write_output(flags.o if flags.print_irdl else "-", answer.encode())
        if flags.list_passes:
            listings.print_upstream_passes()
        return True
    passes = [parse_flag(name, options) for name, options in flags.passes]
    if flags.pass_pipeline is not None:
        passes = parse_pipeline(flags.pass_pipeline)
    if flags.dump_pass_pipeline:
        print(f"Pass Manager with {len(passes)} passes:\n{as_text(passes)}\n", file=sys.stderr)
    source = console.read_input(flags.input)
    marker = flags.split_input_file
    parts = source.split(marker.encode(errors="surrogateescape")) if marker else [source]
    outputs, verdicts = zip(*(_process(flags, passes, part) for part in parts), strict=True)
    if all(verdicts) or flags.o == "-":
        separator = f"{flags.output_split_marker}\n".encode(errors="surrogateescape")
        console.write_output(flags.o, separator.join(outputs))
    return all(verdicts)


def _answer(flags: Flags) -> str | None:
    """The text that a flag asks for in place of a run."""
    if flags.help:
        return listings.usage()
    if flags.version:
        return f"{console.version()}\n"
    if flags.list_passes:
        return listings.our_passes()
    if flags.show_dialects:
        return listings.dialects()
    if flags.list_rules:
        return listings.rules()
    return definition() if flags.print_irdl else None


def _process(flags: Flags, passes: Sequence[Pass], source: SourceFile) -> tuple[bytes, bool]:
    """The output for one part of the input, and whether that part succeeded."""
    output, diagnostics = b"", list[Diagnostic]()
    try:
        output = run_forked(
            source,
            lambda child: Driver(flags, source, child).run(passes),
            diagnostics.append,
            log=sys.stderr.buffer,
        )
    except Reported:
        pass
    except Error as error:
        diagnostics.append(Diagnostic.of(error))
        if isinstance(error, InternalError) and flags.mlir_print_stacktrace_on_diagnostic:
            diagnostics.append(Diagnostic("note", error.trace))
    if flags.verify_diagnostics:
        diagnostics = differences(source, diagnostics, flags.verify_diagnostics == "only-expected")
    console.show(*diagnostics, source=source)
    return output, all(diagnostic.severity != "error" for diagnostic in diagnostics)
