"""The command line of `pullback-opt`, read as LLVM's tools read theirs."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self

from pullback.dialect.errors import InvalidIR
from pullback.passes.declaration import option
from pullback.passes.options import Option, options_of

MARKER = "// -----"

# Flags whose value may be left out, and what it then is.
_IMPLIED = {"split-input-file": MARKER, "verify-diagnostics": "all"}
_ALIASES = {"h": "help", "p": "pass-pipeline"}
_REPEATABLE = ("load-plugin", "mlir-print-ir-before", "mlir-print-ir-after")


def _switch(doc: str) -> Any:
    return option(doc, default=False)


@dataclass(frozen=True)
class Flags:
    input: str = "-"
    passes: tuple[tuple[str, str], ...] = ()

    o: str = option("The output file; `-` is the standard output.", default="-")
    pass_pipeline: str | None = option(
        "The passes to run, as `builtin.module(a,func.func(b{x=1}))`, in place of pass flags.",
        default=None,
    )
    load_plugin: tuple[str, ...] = option(
        "Import Python files first, for the rules and passes they register.", default=()
    )
    irdl_file: str | None = option("Register the dialects of an IRDL file first.", default=None)
    allow_unregistered_dialect: bool = _switch("Accept ops of unknown dialects.")
    split_input_file: str | None = option(
        f"Process each part between markers by itself. The usual marker is `{MARKER}`.",
        default=None,
    )
    output_split_marker: str = option("The marker between the outputs of parts.", default=MARKER)
    verify_diagnostics: str | None = option(
        "Check diagnostics against `expected-*` comments; `only-expected` lets others pass.",
        default=None,
    )
    verify_each: bool = option("Verify after each pass, unless `=false`.", default=True)
    emit_bytecode: bool = _switch("Write bytecode instead of text.")
    mlir_print_op_generic: bool = _switch("Print ops in generic form.")
    mlir_print_debuginfo: bool = _switch("Print locations.")
    mlir_pretty_debuginfo: bool = _switch("Print them in a short form, which does not parse.")
    mlir_print_local_scope: bool = _switch("Print attributes and types in place, without aliases.")
    mlir_elide_elementsattrs_if_larger: int | None = option(
        "Leave out constants of more elements.", default=None
    )
    mlir_elide_resource_strings_if_larger: int | None = option(
        "Leave out resources of more characters.", default=None
    )
    mlir_print_ir_before_all: bool = _switch("Print the IR before each pass.")
    mlir_print_ir_after_all: bool = _switch("Print the IR after each pass.")
    mlir_print_ir_before: tuple[str, ...] = option("Print the IR before these passes.", default=())
    mlir_print_ir_after: tuple[str, ...] = option("Print the IR after these passes.", default=())
    mlir_print_ir_after_change: bool = _switch("Print after a pass only if it changed the IR.")
    mlir_print_ir_after_failure: bool = _switch("Print the IR that a failing pass leaves.")
    mlir_print_ir_module_scope: bool = _switch("Print the whole module around a nested pass.")
    mlir_timing: bool = _switch("Report the time of each pass.")
    mlir_disable_threading: bool = _switch("Has no effect: passes always run on one thread.")
    mlir_print_stacktrace_on_diagnostic: bool = _switch("Show the traceback of an internal error.")
    dump_pass_pipeline: bool = _switch("Print the passes before they run, as one pipeline.")
    show_dialects: bool = _switch("List the dialects that can be parsed.")
    list_passes: bool = _switch("List our passes and upstream's, with their options.")
    list_rules: bool = _switch("List the ops that have derivative and batching rules.")
    print_irdl: bool = _switch("Print the `ad` dialect, as `mlir-opt --irdl-file` reads it.")
    help: bool = _switch("Show this text.")
    version: bool = _switch("Show the version.")

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        """One dash works as two, and any flag that is not listed above names a pass."""
        options = {found.name: found for found in options_of(cls)}
        values: dict[str, Any] = {}
        inputs: list[str] = []
        passes, rest = [], iter(arguments)
        for argument in rest:
            name, equals, text = argument.removeprefix("-").removeprefix("-").partition("=")
            name = _ALIASES.get(name, name)
            if argument == "--":
                inputs += rest
            elif argument == "-" or not argument.startswith("-"):
                inputs.append(argument)
            elif name not in options:
                _refuse_misspelling(name, list(options))
                passes.append((name, text))
            else:
                if not equals and options[name].syntax.summary != "bool":
                    text = _IMPLIED.get(name) or next(rest, "")
                value = _read(options[name], text)
                values[name] = values.get(name, ()) + value if name in _REPEATABLE else value
        if len(inputs) > 1:
            raise InvalidIR(
                f"expected one input file, got {' and '.join(map(repr, inputs))}; "
                'the options of a pass go in one argument, as in --pass="a=1 b=2"'
            )
        if passes and "pass-pipeline" in values:
            raise InvalidIR("'-pass-pipeline' option can't be used with individual pass options")
        if values.get("verify-diagnostics", "all") not in ("all", "only-expected"):
            raise InvalidIR("expected --verify-diagnostics=all or =only-expected")
        named = {name.replace("-", "_"): value for name, value in values.items()}
        return cls(inputs[0] if inputs else "-", tuple(passes), **named)


def spelling(flag: Option) -> str:
    """A flag with its value, as help shows it."""
    if flag.name == "o":
        return "-o <file>"
    if flag.syntax.summary == "bool":
        return f"--{flag.name}"
    value = f"=<{flag.syntax.summary}>"
    return f"--{flag.name}" + (f"[{value}]" if flag.name in _IMPLIED else value)


def _read(flag: Option, text: str) -> Any:
    if flag.syntax.summary == "string" and text:
        return text  # a path or a pipeline may hold any character
    try:
        value = flag.syntax.read(text)
        if text and flag.syntax.summary == "int" and value < 0:
            raise ValueError(text)
    except (ValueError, KeyError):
        raise InvalidIR(f"expected {spelling(flag)}, got '{text}'") from None
    return value


def _refuse_misspelling(name: str, flags: list[str]) -> None:
    close = get_close_matches(name, flags, n=1, cutoff=0.9)
    if close or name.startswith("mlir-"):
        remedy = f"did you mean '--{close[0]}'?" if close else "see --help"
        raise InvalidIR(f"unknown command line argument '--{name}'; {remedy}")
