"""The outermost trace: from a Python function and its arguments to a program and its results."""

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback.trace import trees
from pullback.trace.dtypes import is_supported, supported
from pullback.trace.graph import Array, Body, Node, Spec, Trace
from pullback.trace.nesting import ARGUMENT, traced_leaf
from pullback.trace.primitives import measure_unknown_sizes
from pullback.trace.program import Program, Runner
from pullback.trace.state import DATA
from pullback.trace.tracer import Tracer

# Leaves that are part of a call's structure: they cannot change behind a cache's back.
SYMBOLS = (str, bytes, enum.Enum, type, np.dtype)
DECLINED = object()


def symbol_for(function: object) -> str:
    """A name for `function` in the IR."""
    return re.sub(r"\W", "", getattr(function, "__name__", ""), flags=re.ASCII) or "function"


class Staging(Trace):
    """A trace whose root takes arguments."""

    def argument(self, spec: Spec, *, weak: bool = False, value: Array | None = None) -> Tracer:
        """A new argument. A size of None is dynamic."""
        node = Node(Spec(spec.shape, supported(spec.dtype)), self.root, DATA)
        node.value = value
        measure_unknown_sizes(node)
        self.root.parameters.append(node)
        return Tracer(node, weak=weak, frozen=ARGUMENT)

    def finish(self, result: Any, name: str) -> "Staged":
        """Closes the trace, while its root is still the current scope."""
        leaves, structure = trees.flatten(result)
        symbols = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, SYMBOLS)}
        nodes = [
            traced_leaf(leaf, f"the result of {name}").node
            for k, leaf in enumerate(leaves)
            if k not in symbols
        ]
        body = Body.of(self.root.parameters, self.root.equations, nodes)
        hidden = [self.hidden[node] for node in body.captures]
        return Staged(Program(body, name), hidden, structure, symbols)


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
        self.hidden = hidden
        self._run: Runner | None = None
        self._unflatten = structure.unflatten
        self._symbols = symbols

    def __call__(self, arguments: Sequence[Any]) -> Any:
        if self.hidden:
            arguments = [*arguments, *[fetch() for fetch in self.hidden]]
        if self._run is None:
            self._run = self.program.compile()
        return self._rebuild(self._run(*arguments))

    def if_like_before(self, arguments: Sequence[Any]) -> Any:
        """The same call if the arguments have exactly the types of an earlier one, or DECLINED."""
        if self.hidden:
            arguments = [*arguments, *[fetch() for fetch in self.hidden]]
        fast = getattr(self._run, "fast", None)
        results = fast and fast(*arguments)
        return DECLINED if results is None else self._rebuild(results)

    def _rebuild(self, results: Sequence[Any]) -> Any:
        if self._symbols:
            results = list(results)
            for position, symbol in self._symbols.items():
                results.insert(position, symbol)
        return self._unflatten(results)


def with_values(trace: Staging, tree: Any) -> Any:
    """`tree` with each NumPy array as an argument of `trace` that keeps its value."""

    def trace_leaf(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray or not is_supported(leaf.dtype):
            return leaf
        return trace.argument(Spec(leaf.shape, leaf.dtype), value=leaf)

    def holds_arrays(branch: Any) -> bool:
        return any(type(leaf) is np.ndarray for leaf in trees.flatten(branch)[0])

    # Anything else is passed as it is, and not rebuilt: it may be a log that the function fills.
    keep = trees.is_more_than_fields
    return [trees.map_leaves(trace_leaf, b, keep) if holds_arrays(b) else b for b in tree]


def eagerly(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces `function` for this one call, and runs it. Machine code is reused by its IR."""
    with Staging(eager=True).running() as trace:
        named = dict(zip(kwargs, with_values(trace, kwargs.values()), strict=True))
        staged = trace.finish(function(*with_values(trace, args), **named), symbol_for(function))
        arguments = [node.value for node in trace.root.parameters]
    return staged(arguments)
