"""`pullback-export`: writes a function, or its adjoint, as files that stand alone."""

import argparse

from pullback.cli import console, function_tool
from pullback.cli.values import BadInput
from pullback.compiler.cross import target_named
from pullback.compiler.driver import Compilation
from pullback.compiler.isolation import fork
from pullback.compiler.output import write_file
from pullback.compiler.source.bytecode import to_bytecode
from pullback.compiler.source.file import SourceFile
from pullback.compiler.source.parser import opened
from pullback.compiler.standalone import standalone_files
from pullback.passes.cpu.target import targeting
from pullback.passes.ir.functions import Symbols
from pullback.passes.to_llvm import choose_pipeline


def argument_parser() -> function_tool.Parser:
    parser = function_tool.Parser("pullback-export", "Writes a function as stand-alone code.")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        required=True,
        help="`.mlir` for upstream MLIR; `.ll` for LLVM IR or `.o` for an object, with a `.h`.",
    )
    parser.add_argument("--name", metavar="NAME", help="What to call the exported function.")
    parser.add_argument(
        "--vjp", action="store_true", help="Export the adjoint, as `--ad-vjp` defines it."
    )
    parser.add_argument(
        "--wrt",
        metavar="0,2",
        type=function_tool.positions,
        help="The arguments that get a gradient. The default is every float argument.",
    )
    parser.add_argument(
        "--target",
        metavar="TRIPLE",
        help="Another machine to compile for, such as `aarch64-linux-gnu`.",
    )
    parser.add_argument(
        "--cpu",
        metavar="NAME",
        help="Its CPU, such as `x86-64-v3`. With `--target`, the default is any.",
    )
    return parser


def main(arguments: list[str] | None = None) -> int:
    return console.run_tool(_export, arguments)


def _export(arguments: list[str]) -> bool:
    options = argument_parser().read(arguments)
    if options.wrt and not options.vjp:
        raise BadInput("--wrt needs --vjp")
    return function_tool.run_on_input(options, _write)


def _write(options: argparse.Namespace, source: SourceFile, child: fork.Child) -> bool:
    with opened(source) as module:
        symbols = Symbols(module)
        name = function_tool.chosen(symbols, options.function)
        if options.vjp:
            name, _ = function_tool.add_adjoint(symbols, name, options.wrt)
        program = Compilation(to_bytecode(module), name, choose_pipeline(options.pipeline))
    with targeting(target_named(options.target, options.cpu)), child.doing(f"compiling @{name}"):
        files = standalone_files(program, options.output, options.name)
    for path, content in files.items():
        write_file(path, content)
    return True
