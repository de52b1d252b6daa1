"""`export` and `report`, for loaded and for traced functions."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pullback.compiler.measurement import Report, Stopwatch, measure
from pullback.compiler.module import LoadedFunction
from pullback.compiler.output import write_file
from pullback.compiler.standalone import standalone_files
from pullback.dialect.errors import BadType
from pullback.transforms.jit import Jitted, jit


def export(
    fun: Callable[..., Any], /, *args: Any, to: str | os.PathLike[str], name: str | None = None
) -> None:
    """Writes `fun`, for arguments like `args`, as a file that needs neither Pullback nor Python.

    The suffix of `to` chooses the format: `.mlir` for upstream MLIR, `.ll` for LLVM IR or `.o` for
    an object file. The last two get a C header beside them. The exported function, called `name`,
    takes the arrays among the arguments and returns those of the result, in order. Arrays that
    `fun` captures become constants. A loaded function needs no `args`.
    """
    if not isinstance(to, str | os.PathLike):
        raise BadType(f"export writes to the path of a file, got a {type(to).__name__}")
    function = fun if isinstance(fun, LoadedFunction) and not args else _jitted(fun).lower(*args)
    files = function.program.safely(standalone_files, os.fsdecode(to), name)
    for path, content in files.items():
        write_file(path, content)


def report(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Compiles `fun` afresh, calls it on these arguments a few times, and says what that took.

    Print the result, or read its `stages` (seconds by name), `saved` (the buffers kept for the
    backward pass, with `type`, `bytes` and `place`), `kernels` (with `kind`, `is_backward`,
    `seconds`, `runs` and `place`) and `tiers` (the function's loops and branches, with `place`,
    `construct`, `tier` and `reason`).
    """
    watch = Stopwatch()
    if isinstance(fun, LoadedFunction) and not kwargs:
        return measure(fun.program, args, watch)
    with watch.timing("trace"):
        attempt, arguments = _jitted(fun).snapshot(args, kwargs)
    staged = attempt.staged
    values = [*map(_signless, (*arguments, *staged.captured()))]
    return replace(measure(staged.program.function().program, values, watch), tiers=attempt.tiers)


def _jitted(fun: Callable[..., Any]) -> Jitted[..., Any]:
    return fun if isinstance(fun, Jitted) else jit(fun)


def _signless(value: Any) -> Any:
    """The IR has no unsigned integers."""
    is_unsigned = isinstance(value, np.ndarray) and value.dtype.kind == "u"
    return value.view(value.dtype.str.replace("u", "i")) if is_unsigned else value
