"""`pullback-run`: compiles a function of an MLIR file, and runs it."""

import argparse
from collections.abc import Sequence

import numpy as np

from pullback.cli import console, function_tool, values
from pullback.compiler.checkpointing import Checkpointing
from pullback.compiler.driver import Compilation
from pullback.compiler.isolation import fork
from pullback.compiler.measurement import Stopwatch, measure
from pullback.compiler.nan_finder import NanFinder
from pullback.compiler.source.bytecode import to_bytecode
from pullback.compiler.source.file import SourceFile
from pullback.compiler.source.parser import opened
from pullback.dialect.errors import CheckFailed
from pullback.passes.ir.functions import Symbols
from pullback.passes.to_llvm import choose_pipeline
from pullback.runtime.arrays import Array
from pullback.runtime.finite_differences import PRECISIONS, Arrays, FiniteDifferences, random_like
from pullback.runtime.signature import Signature

_DIRECTIONS = 3


def argument_parser() -> function_tool.Parser:
    parser = function_tool.Parser("pullback-run", "Compiles a function and runs it.")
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
        type=function_tool.positions,
        help="The arguments to check. The default is every float argument.",
    )
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=float,
        help="The relative error to accept. The default follows the least precise float type.",
    )
    parser.add_argument(
        "--debug-nans",
        action="store_true",
        help="Fail at the op that made the first NaN of a result.",
    )
    parser.add_argument(
        "--report",
        action="store_true",
        help="Also show the time of each stage and kernel, and what the forward pass saves.",
    )
    return parser


def main(arguments: list[str] | None = None) -> int:
    return console.run_tool(_run, arguments)


def _run(arguments: list[str]) -> bool:
    options = argument_parser().read(arguments)
    if not options.check_grad and (options.wrt or options.tolerance):
        raise values.BadInput("--wrt and --tolerance need --check-grad")
    return function_tool.run_on_input(options, _execute)


def _execute(options: argparse.Namespace, source: SourceFile, child: fork.Child) -> bool:
    with opened(source) as module:
        symbols = Symbols(module)
        name = function_tool.chosen(symbols, options.function)
        signature = Signature.of(symbols[name])
        arguments = values.arguments(options.input, name, signature)
        adjoint, wrt = "", tuple[int, ...]()
        if options.check_grad:
            adjoint, wrt = function_tool.add_adjoint(symbols, name, options.wrt)
        bytecode = to_bytecode(module)

    def compiled(function: str) -> Checkpointing:
        with child.doing(f"compiling @{function}"):
            return Checkpointing(Compilation(bytecode, function, choose_pipeline(options.pipeline)))

    function, adjoint_function = compiled(name), compiled(adjoint) if adjoint else None
    with child.doing(f"the compiled code of @{name}"):
        if options.debug_nans:
            NanFinder(Compilation(bytecode, name, "plain"), None)(*map(np.array, arguments))
        results = _outputs(function, arguments)
        _deliver(results, signature, options.output)
        if options.report:
            print(f"\n{measure(Compilation(bytecode, name, 'tuned'), arguments, Stopwatch())}")
        if adjoint_function is not None:
            if options.debug_nans:
                seeds = [np.ones_like(result) for result in _floats(results)]
                NanFinder(Compilation(bytecode, adjoint, "plain"), None)(
                    *map(np.array, arguments), *seeds
                )
            _check_gradients(function, adjoint_function, arguments, wrt, options.tolerance)
    return True


def _outputs(function: Checkpointing, arguments: Sequence[Array]) -> list[Array]:
    """The results, then what the function makes of copies of the arguments that it writes."""
    written = function.executable.signature.written
    given = [np.array(x) if k in written else x for k, x in enumerate(arguments)]
    return [*map(np.asarray, function(*given)), *(given[k] for k in written)]


def _deliver(results: list[Array], signature: Signature, path: str | None) -> None:
    if path is not None:
        console.write_output(path, values.saved(results, path))
        return
    names = [f"out{k}" for k in range(len(signature.results))]
    names += [f"in{k}" for k in signature.written]
    for name, result, type in zip(names, results, signature.outputs, strict=True):
        print(f"{name}: {type._replace(shape=result.shape)} ={values.shown(result)}")


def _check_gradients(
    function: Checkpointing,
    adjoint: Checkpointing,
    arguments: Sequence[Array],
    wrt: Sequence[int],
    tolerance: float | None,
) -> None:
    random, results = np.random.default_rng(0), _outputs(function, arguments)
    cotangents = random_like(random, _floats(results))
    wrong = []
    gradients = _outputs(adjoint, [*arguments, *cotangents])[
        len(function.executable.signature.results) :
    ]
    for position, gradient in zip(wrt, gradients, strict=False):

        def varied(x: Array, k: int = position) -> Arrays:
            return _floats(_outputs(function, [*arguments[:k], x, *arguments[k + 1 :]]))

        x = arguments[position].astype(np.float64)
        magnitude = np.where(np.isfinite(x), np.maximum(abs(x), 1), 0)
        check = FiniteDifferences(varied, [arguments[position]], _floats(results))
        check.rtol = tolerance or check.rtol
        directions = (magnitude * v for v in random_like(random, [x] * _DIRECTIONS))
        error = max(check.compare_gradients([v], cotangents, [gradient]).error for v in directions)
        print(
            f"gradient {position}: {'agrees' if error <= 1 else 'DIFFERS'}, "
            f"relative error {error * check.rtol:.1e}, tolerance {check.rtol:.1e}"
        )
        wrong += [str(position)] * (error > 1)
    if wrong:
        raise CheckFailed(
            f"the gradient for argument {', '.join(wrong)} differs from finite differences; "
            "it also does at a kink, at a non-finite value, and past an 'ad.stop_gradient'"
        )


def _floats(results: Arrays) -> Arrays:
    return [result for result in results if result.dtype.name in PRECISIONS]
