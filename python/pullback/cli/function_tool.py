"""What the tools that compile one function of a file share."""

import argparse
import re
import sys
from collections.abc import Callable
from typing import NoReturn

from mlir import ir

from pullback.cli import console
from pullback.cli.values import BadInput
from pullback.compiler.isolation import fork
from pullback.compiler.source.diagnostics import Diagnostic
from pullback.compiler.source.file import SourceFile
from pullback.dialect.errors import Error, InvalidIR
from pullback.dialect.fields import Callee
from pullback.dialect.requests import Vjp
from pullback.dialect.signatures import floats, resolve_wrt, vjp_type
from pullback.passes.ad.transform import VjpPass
from pullback.passes.analysis.writes import Writes
from pullback.passes.cpu.abi.symbols import entries
from pullback.passes.ir.functions import Symbols, as_callee, call_through, name_of
from pullback.passes.normalize.memory.builder import tensor_type
from pullback.passes.normalize.memory.functions import takes_buffers


class Parser(argparse.ArgumentParser):
    def __init__(self, tool: str, description: str) -> None:
        super().__init__(prog=tool, description=description, add_help=False)
        self.add_argument("file", help="MLIR text or bytecode, or - for the standard input.")
        self.add_argument("-h", "--help", action="help", help="Show this text.")
        self.add_argument("--version", action=_Version, nargs=0, help="Show the version.")
        self.add_argument(
            "--load-plugin",
            metavar="FILE",
            action="append",
            default=[],
            help="Import a Python file first, for the rules it registers.",
        )
        self.add_argument("--pipeline", metavar="NAME", help="`tuned`, the default, or `plain`.")
        self.add_argument(
            "-f",
            "--function",
            metavar="NAME",
            help="Which function. The default is the only public one, or else `main`.",
        )

    def read(self, arguments: list[str]) -> argparse.Namespace:
        return self.parse_args(list(map(_respelled, arguments)))

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see --help")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(console.version())
        parser.exit()


def _respelled(argument: str) -> str:
    """One dash works as two, and a space keeps argparse from taking `-1e-3` for a flag."""
    if re.match(r"-([\d.]|inf(inity)?\b)", argument, re.IGNORECASE):
        return f" {argument}"
    return f"-{argument}" if re.match(r"-[a-z][a-z-]{2,}(=|$)", argument) else argument


def positions(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def run_on_input(
    options: argparse.Namespace, task: Callable[[argparse.Namespace, SourceFile, fork.Child], bool]
) -> bool:
    """Runs a task in a child process, and shows its error with the source line."""
    for plugin in options.load_plugin:
        console.load_plugin(plugin)
    source = console.read_input(options.file)
    try:
        return fork.run(lambda child: task(options, source, child), log=sys.stderr.buffer)
    except Error as error:
        console.show(Diagnostic.of(error), source=source)
        return False


def chosen(symbols: Symbols, name: str | None) -> str:
    """The function that `--function` names, or the default one."""
    if name:
        return name.removeprefix("@")
    public = [*map(name_of, entries(symbols.module))]
    if len(public) != 1 and "main" not in public:
        known = ", ".join(f"@{name}" for name in public[:20]) or "none"
        raise InvalidIR(f"choose a function with --function; the public ones are: {known}")
    return public[0] if len(public) == 1 else "main"


def add_adjoint(
    symbols: Symbols, name: str, wrt: tuple[int, ...] | None
) -> tuple[str, tuple[int, ...]]:
    """The name of a new function that calls the adjoint, and the arguments it is for."""
    function, adjoint = symbols[name], symbols.fresh(f"{name}_vjp")
    callee, written = as_callee(function), Writes(symbols).arguments(function)
    with function.location:
        inputs = [*map(tensor_type, callee.type.inputs)]
        outputs = [*map(tensor_type, callee.type.results), *(inputs[k] for k in written)]
    wrt = resolve_wrt(Callee(name, ir.FunctionType.get(inputs, outputs)), wrt)
    if not wrt or not floats(outputs):
        raise InvalidIR(f"@{name} has no gradient: it needs a float argument and result")
    if takes_buffers(function):  # a request is for functions on tensors
        VjpPass(func=name, name=adjoint, wrt=wrt).run(symbols.module)
        return adjoint, wrt
    inputs = list(vjp_type(callee, wrt).inputs)
    with symbols[name].location:
        symbols.define(adjoint, inputs, lambda given: call_through(Vjp(callee, wrt), given))
    return adjoint, wrt
