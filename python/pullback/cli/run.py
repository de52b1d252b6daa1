"""`pullback-run`: compiles a function of an MLIR file, and runs it."""

import argparse
import re
import sys
from typing import NoReturn

import numpy as np

from pullback.cli import console, values
from pullback.cli.gradient_check import GradientCheck
from pullback.dialect.errors import Error, InvalidIR
from pullback.dialect.requests import Vjp
from pullback.dialect.signatures import floats, resolve_wrt, vjp_type
from pullback.passes.support.functions import (
    Symbols,
    as_callee,
    call_through,
    is_declaration,
    name_of,
)
from pullback.passes.support.walk import attribute
from pullback.runtime.arrays import Array
from pullback.runtime.compiler import compile_function
from pullback.runtime.errors import CheckFailed
from pullback.runtime.executable import Executable
from pullback.runtime.isolation import fork
from pullback.runtime.signature import Signature
from pullback.runtime.source.bytecode import to_bytecode
from pullback.runtime.source.diagnostics import Diagnostic
from pullback.runtime.source.file import Source
from pullback.runtime.source.parser import opened


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise values.BadInput(f"{message}; see --help")


def argument_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pullback-run", description="Compiles a function and runs it.")
    parser.add_argument("file", help="MLIR text or bytecode, or - for the standard input.")
    parser.add_argument(
        "-f",
        "--function",
        metavar="NAME",
        help="The function to run. The default is the only public one, or else `main`.",
    )
    parser.add_argument(
        "-i",
        "--input",
        metavar="VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="The next arguments: `x.npy`, `all.npz`, `all.npz:key`, `1.5` or `[[1,2],[3,4]]`.",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="Save the results instead of printing them: `.npz`, or `.npy` for a single one.",
    )
    parser.add_argument(
        "--check-grad",
        action="store_true",
        help="Also compare the adjoint with finite differences, and fail if they differ.",
    )
    parser.add_argument(
        "--wrt",
        metavar="0,2",
        type=positions,
        help="The arguments to check. The default is every float argument.",
    )
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=float,
        help="The relative error to accept. The default follows the least precise float type.",
    )
    parser.add_argument("--pipeline", metavar="NAME", help="`tuned`, the default, or `plain`.")
    parser.add_argument(
        "--load-plugin",
        metavar="FILE",
        action="append",
        default=[],
        help="Import a Python file first, for the rules it registers.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="Show the version.")
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(console.version())
        parser.exit()


def positions(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def main(arguments: list[str] | None = None) -> int:
    return console.run_tool(_run, arguments)


def _run(arguments: list[str]) -> bool:
    options = argument_parser().parse_args(list(map(_respelled, arguments)))
    if not options.check_grad and (options.wrt or options.tolerance):
        raise values.BadInput("--wrt and --tolerance need --check-grad")
    for plugin in options.load_plugin:
        console.load_plugin(plugin)
    source = console.read_input(options.file)
    try:
        return fork.run(lambda child: _execute(options, source, child), log=sys.stderr.buffer)
    except Error as error:
        console.show(Diagnostic.of(error), source=source)
        return False


def _respelled(argument: str) -> str:
    """One dash works as two, and a space keeps argparse from taking `-1e-3` for a flag."""
    if re.match(r"-([\d.]|inf(inity)?\b)", argument, re.IGNORECASE):
        return f" {argument}"
    return f"-{argument}" if re.match(r"-[a-z][a-z-]{2,}(=|$)", argument) else argument


def _execute(options: argparse.Namespace, source: Source, child: fork.Child) -> bool:
    with opened(source) as module:
        symbols = Symbols(module)
        name = (options.function or _default_function(symbols)).removeprefix("@")
        signature = Signature.of(symbols[name])
        arguments = values.arguments(options.input, name, signature)
        adjoint, wrt = _add_adjoint(symbols, name, options.wrt) if options.check_grad else ("", ())
        bytecode = to_bytecode(module)

    def compiled(function: str) -> Executable:
        with child.doing(f"compiling @{function}"):
            return compile_function(bytecode, function, options.pipeline)

    function, adjoint_function = compiled(name), compiled(adjoint) if adjoint else None
    with child.doing(f"the compiled code of @{name}"):
        results = [np.asarray(result) for result in function(*arguments)]
        _deliver(results, signature, options.output)
        if adjoint_function is not None:
            _report(GradientCheck(function, adjoint_function, arguments, wrt, options.tolerance))
    return True


def _default_function(symbols: Symbols) -> str:
    public = [
        name_of(function)
        for function in symbols.functions()
        if not is_declaration(function)
        and str(attribute(function, "sym_visibility")) != '"private"'
    ]
    if len(public) != 1 and "main" not in public:
        known = ", ".join(f"@{name}" for name in public[:20]) or "none"
        raise InvalidIR(f"choose a function with --function; the public ones are: {known}")
    return public[0] if len(public) == 1 else "main"


def _add_adjoint(
    symbols: Symbols, name: str, wrt: tuple[int, ...] | None
) -> tuple[str, tuple[int, ...]]:
    """The name of a new function that calls the adjoint, and the arguments it is for."""
    callee = as_callee(symbols[name])
    wrt = resolve_wrt(callee, wrt)
    if not wrt or not floats(list(callee.type.results)):
        raise InvalidIR(f"@{name} has no gradient to check: it needs a float argument and result")
    adjoint, inputs = symbols.fresh(f"{name}_vjp"), list(vjp_type(callee, wrt).inputs)
    with symbols[name].location:
        symbols.define(adjoint, inputs, lambda given: call_through(Vjp(callee, wrt), given))
    return adjoint, wrt


def _deliver(results: list[Array], signature: Signature, path: str | None) -> None:
    if path is not None:
        console.write_output(path, values.saved(results, path))
        return
    for position, (result, type) in enumerate(zip(results, signature.results, strict=True)):
        print(f"out{position}: {type._replace(shape=result.shape)} ={values.shown(result)}")


def _report(check: GradientCheck) -> None:
    wrong = []
    for position, (error, tolerance) in zip(check.wrt, check.run(), strict=True):
        verdict = "agrees" if error <= tolerance else "DIFFERS"
        print(
            f"gradient {position}: {verdict}, relative error {error:.1e}, tolerance {tolerance:.1e}"
        )
        wrong += [str(position)] * (error > tolerance)
    if wrong:
        raise CheckFailed(
            f"the gradient for argument {', '.join(wrong)} differs from finite differences; "
            "it also does at a kink, at a non-finite value, and past an 'ad.stop_gradient'"
        )
