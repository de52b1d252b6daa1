"""The outermost trace: from a Python function and its arguments to a program and its results."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pullback.compiler.module import LoadedFunction
from pullback.dialect.budget import TapeBudget
from pullback.dialect.errors import BadWrite
from pullback.runtime.calling.executable import Executable
from pullback.runtime.calling.results import Results
from pullback.trace import trees
from pullback.trace.dtypes import is_float, is_supported, supported
from pullback.trace.graph import Array, Body, Node, Spec, Trace
from pullback.trace.nesting import ARGUMENT, traced_leaf
from pullback.trace.packing import packed
from pullback.trace.primitives import measure_unknown_sizes
from pullback.trace.program import Program, Runner
from pullback.trace.state import DATA, NANS, state
from pullback.trace.tracer import Tracer

_BYTES_WATCHED = 2**20  # to watch a larger argument could cost more than the call


def symbol_for(function: object) -> str:
    """A name for `function` in the IR."""
    return re.sub(r"\W", "", getattr(function, "__name__", ""), flags=re.ASCII) or "function"


class Staging(Trace):
    """A trace whose root takes arguments."""

    def __init__(self, *, eager: bool) -> None:
        super().__init__(eager=eager)
        self._watched: list[tuple[Array, bytes]] = []

    def argument(self, spec: Spec, *, weak: bool = False, value: Array | None = None) -> Tracer:
        """A new argument. A size of None is dynamic."""
        depends = DATA | (self.exposed if is_float(spec.dtype) else 0)
        node = Node(Spec(spec.shape, supported(spec.dtype)), self.root, depends)
        node.value = value
        if value is not None and value.nbytes <= _BYTES_WATCHED:
            self._watched.append((value, value.tobytes()))
        measure_unknown_sizes(node)
        self.root.parameters.append(node)
        return Tracer(node, weak=weak, frozen=ARGUMENT)

    def check_arguments(self) -> None:
        """The program reads its arguments once the function has returned."""
        watched, self._watched = self._watched, []
        if any(array.tobytes() != before for array, before in watched):
            raise BadWrite(
                "the function overwrote one of its arguments under another name; pass a .copy()"
            )

    def finish(self, result: Any, name: str, budget: TapeBudget | None = None) -> "Staged":
        """Closes the trace, while its root is still the current scope."""
        self.check_arguments()
        leaves, structure = trees.flatten(packed(result))
        symbols = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, trees.SYMBOLS)}
        nodes = [
            traced_leaf(leaf, f"the result of {name}").node
            for k, leaf in enumerate(leaves)
            if k not in symbols
        ]
        body = Body.of(self.root.parameters, self.root.equations, nodes)
        hidden = [self.hidden[node] for node in body.captures]
        return Staged(Program(body, name, budget=budget), hidden, structure, symbols)


class Staged:
    """A program, with the arguments that its function captured and the structure of its result."""

    def __init__(
        self,
        program: Program,
        hidden: Sequence[Callable[[], Array]],
        structure: trees.Structure,
        symbols: Mapping[int, Any],
    ) -> None:
        self.program = program
        self._hidden = hidden
        self._run: Runner | None = None
        self.rebuild = _rebuilder(structure, symbols)

    def __call__(self, arguments: Sequence[Any]) -> Any:
        if self._hidden:
            arguments = [*arguments, *self.captured()]
        if self._run is None:
            self._run = self.program.compile(finds_nans=bool(state.modes & NANS))
        return self.rebuild(self._run(*arguments))

    def captured(self) -> list[Array]:
        """The last arguments of the program, as they are now."""
        return [fetch() for fetch in self._hidden]

    def function(self) -> LoadedFunction:
        """The program by itself, with what it captured for constants."""
        return self.program.function(fixed=self.captured())

    def fast_path(self) -> Callable[..., Results | None] | None:
        """`Executable.fast` as it is now, for the arguments alone. Its results need `rebuild`."""
        if not isinstance(self._run, Executable):
            return None
        fast = self._run.fast
        return (lambda *arguments: fast(*arguments, *self.captured())) if self._hidden else fast


def _rebuilder(structure: trees.Structure, symbols: Mapping[int, Any]) -> Callable[[Any], Any]:
    """What puts a program's results, and the `symbols` that were among them, in `structure`."""
    if symbols:
        return partial(trees.unflatten_with, structure, symbols)
    return operator.itemgetter(0) if structure.is_leaf() else structure.unflatten


def with_values(trace: Staging, arguments: Iterable[Any]) -> list[Any]:
    """`arguments` with each NumPy array as an argument of `trace` that keeps its value."""

    def trace_leaf(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray or not is_supported(leaf.dtype):
            return leaf
        return trace.argument(Spec(leaf.shape, leaf.dtype), value=leaf)

    return [trees.replace_leaves(trace_leaf, argument) for argument in arguments]
