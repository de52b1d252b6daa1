"""The call graph: which function names which, how large each is once inlined, and recursion."""

from collections.abc import Iterator

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.python import Python
from pullback.passes.ir.functions import Symbols, is_declaration
from pullback.passes.ir.walk import attribute, attributes, producer, walk

# For each op that returns a function, the attribute that names the one that a call runs.
_RUNS = {"ad.custom": "forward", "ad.checkpoint": "of", "func.constant": "value"}


def callee_name(call: ir.Operation) -> str | None:
    """The function that a call runs, directly or through a control."""
    if call.name == "func.call":
        return str(attribute(call, "callee").value)
    source = producer(call.operands[0])
    if source is None or source.name not in _RUNS:
        return None
    return str(attribute(source, _RUNS[source.name]).value)


def python_callee(op: ir.Operation) -> Python | None:
    """The Python function that `op` calls, if it does."""
    source = producer(op.operands[0], Python.name) if op.name == "func.call_indirect" else None
    return None if source is None else Python.read(source)


def plain_callee(op: ir.Operation) -> str | None:
    """The function that `op` calls, if it is a call through no control."""
    is_plain = op.name == "func.call" or (
        op.name == "func.call_indirect" and producer(op.operands[0], "func.constant")
    )
    return callee_name(op) if is_plain else None


def functions_named(op: ir.Operation) -> list[str]:
    stored = attributes(op).values() if op.name in traits.NAMES_FUNCTIONS else ()
    return [symbol.value for symbol in stored if isinstance(symbol, ir.FlatSymbolRefAttr)]


class CallGraph:
    """Reads each function when it is first asked about, so the module may grow meanwhile."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._sizes: dict[str, int | None] = {}
        self.cycles: list[list[str]] = []
        """The recursion found so far, each as a path that ends where it starts."""

    def inlined_size(self, root: str) -> int | None:
        """How many ops a function has once its calls are inlined.

        None for a declaration, and for the one function of each cycle whose calls must stay.
        """
        path: dict[str, tuple[int, list[str], Iterator[str]]] = {}
        recursive: set[str] = set()

        def enter(name: str) -> None:
            self._sizes[name] = None
            if not is_declaration(function := self._symbols[name]):
                contents = walk(function)
                callees = [callee for op in contents if (callee := plain_callee(op))]
                path[name] = len(contents), callees, iter(callees)

        if root not in self._sizes:
            enter(root)
        while path:
            name, (own, callees, remaining) = next(reversed(path.items()))
            if (callee := next(remaining, None)) is None:
                del path[name]
                if name not in recursive:
                    self._sizes[name] = own + sum(self._sizes[c] or 0 for c in callees)
            elif callee in path:
                recursive.add(callee)
                self.cycles.append([*list(path)[list(path).index(callee) :], callee])
            elif callee not in self._sizes:
                enter(callee)
        return self._sizes[root]
