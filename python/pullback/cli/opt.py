"""`pullback-opt`: `mlir-opt` with the `ad` dialect and its passes."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from mlir import ir

from pullback.cli.diagnostics import Diagnostic, unexpected
from pullback.dialect.context import new_context, problems, verify
from pullback.dialect.errors import Error, Place
from pullback.passes.pipeline import parse_flag, parse_pipeline


def main() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("input", nargs="?", default="-")
    parser.add_argument("-o", default="-")
    parser.add_argument("--pass-pipeline")
    for flag in (
        "split-input-file",
        "verify-diagnostics",
        "allow-unregistered-dialect",
        "mlir-print-op-generic",
        "mlir-print-debuginfo",
    ):
        parser.add_argument(f"--{flag}", f"-{flag}", action="store_true")
    flags = [a for a in sys.argv[1:] if a.startswith("-") and a not in ("-", "-o")]
    flags = [a for a in flags if a.partition("=")[0] not in parser._option_string_actions]
    options = parser.parse_args([a for a in sys.argv[1:] if a not in flags])
    text = sys.stdin.read() if options.input == "-" else Path(options.input).read_text()
    pieces = re.split(r"// -----(?=\n)", text) if options.split_input_file else [text]
    outputs, failed, line = [], False, 0
    for piece in pieces:
        padded = "\n" * line + piece
        line += piece.count("\n")
        emitted: list[Diagnostic] = []
        outputs.append(_process(padded, options, flags, emitted))
        if options.verify_diagnostics:
            emitted = unexpected("-", padded.split("\n"), emitted)
        failed |= any(found.severity == "error" for found in emitted)
        sys.stderr.writelines(found.render("-", padded.split("\n")) for found in emitted)
    if options.o == "-":
        sys.stdout.write("// -----\n".join(outputs))
    elif not failed:
        Path(options.o).write_text("// -----\n".join(outputs))
    return int(failed)


def _process(
    text: str, options: argparse.Namespace, flags: list[str], emitted: list[Diagnostic]
) -> str:
    def collect(found: ir.Diagnostic) -> bool:
        emitted.append(
            Diagnostic(found.severity.name.lower(), found.message, Place.of(found.location))
        )
        return True

    context: Any
    with new_context(allow_unregistered=options.allow_unregistered_dialect) as context:
        context.emit_error_diagnostics = True
        handler = context.attach_diagnostic_handler(collect)
        try:
            passes = [parse_flag(*flag.lstrip("-").split("=", 1)) for flag in flags]
            passes += parse_pipeline(options.pass_pipeline) if options.pass_pipeline else []
            module = ir.Module.parse(text)
            if errors := problems(module.operation):
                emitted += [Diagnostic("error", error.message, error.place) for error in errors]
                return ""
            for step in passes:
                step.run(module.operation)
                verify(module.operation)
            printed = module.operation.get_asm(
                print_generic_op_form=options.mlir_print_op_generic,
                enable_debug_info=options.mlir_print_debuginfo,
            )
            return f"{printed!s}\n"
        except Error as error:
            emitted.append(Diagnostic("error", error.message, error.place))
        except ir.MLIRError:  # type: ignore[attr-defined]
            pass
        finally:
            handler.detach()
    return ""
