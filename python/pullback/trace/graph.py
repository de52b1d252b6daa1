"""The record of a trace: which IR to build, from what, in which order.

Tracers end up in users' hands, and MLIR handles crash once their owner is gone. So a trace holds
callbacks that build the IR, and `emission` runs them when the function has returned.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.dialect.errors import EscapedTracer, Place, place_of, users_frame
from pullback.trace.dtypes import DType
from pullback.trace.errors import last_refusal, unmasked
from pullback.trace.polynomials import Polynomial
from pullback.trace.state import DERIVATIVES, SAVEABLE, later, state

Array: TypeAlias = NDArray[Any]

_CONTAINERS = (list, tuple, dict, slice)


class Spec(NamedTuple):
    """The type of an array. One of rank 0 is a plain scalar in the IR."""

    shape: Sequence[Any]  # of `tracer.Size`
    dtype: DType

    def __str__(self) -> str:
        sizes = (str(size) if isinstance(size, int) else "?" for size in self.shape)
        return f"{self.dtype}[{', '.join(sizes)}]"


class Recipe(NamedTuple):
    """How NumPy computes a node from the values of others."""

    compute: Callable[..., Any]
    inputs: Sequence["Node"]


class Picked(NamedTuple):
    """`whole[mask]`. What computes with it can often use `whole`, and never gather anything."""

    whole: "Node"
    mask: "Node"


class Node:
    """An immutable array. Without a scope it is a literal, which is built where it is used."""

    equation: "Equation | None" = None
    place: Place | None = None
    value: Array | None = None
    recipe: Recipe | None = None
    polynomial: Polynomial | None = None
    square: Callable[[], Any] | None = None  # smoother than this node times itself
    picked: Picked | None = None
    element_of: "tuple[Node, int] | None" = None  # a vector, and the position in it
    count: "Node | None" = None  # of the true elements of a mask
    # The node that this one only rearranges, and the axis of ours that each of its own follows.
    source: "tuple[Node, Sequence[int | None]] | None" = None

    def __init__(self, spec: Spec, scope: "Scope | None", depends: int) -> None:
        self.shape = tuple(spec.shape)
        self.dtype = spec.dtype
        self.scope = scope
        self.depends = depends  # bits from `state`

    @property
    def has_derivative(self) -> bool:
        """Whether a derivative would be lost if Python computed with the value."""
        return bool(self.depends & (DERIVATIVES | SAVEABLE))

    def share_value(self, other: "Node") -> None:
        self.recipe = Recipe(np.asarray, [other])

    def check_visible(self) -> None:
        scope = self.scope
        if scope is None or scope is state.scope or scope.is_running:
            return
        raise EscapedTracer(
            f"a traced array is used outside the {scope.name} that made it"
            + (f" at {self.place}" if self.place else "")
            + "; return it from that function instead of storing it or passing it to a thread"
        )


@dataclass(eq=False)
class Equation:
    """`results = build(*arguments)`, where nodes and bodies may nest in the arguments."""

    build: Callable[..., Any]
    arguments: Sequence[Any]
    inputs: list[Node]
    place: Place | None
    has_effects: bool
    bodies: Sequence["Body"] = ()
    is_ordered: bool = False  # it calls Python for an effect, and must run exactly once
    results: list[Node] = field(default_factory=list)
    sparse_table: Node | None = None  # the input that it looks rows up in, for a sparse gradient


@dataclass(eq=False)
class Body:
    """A finished scope: the equations that its results need, and what those use from outside."""

    parameters: list[Node]
    equations: list[Equation]
    results: list[Node]
    captures: list[Node]

    @classmethod
    def of(
        cls,
        parameters: Iterable[Node],
        equations: Sequence[Equation],
        results: Iterable[Node],
        *,
        effects: bool = True,
    ) -> "Body":
        parameters, results = list(parameters), list(results)
        needed, live = dict.fromkeys(results), []
        for equation in reversed(equations):
            if (effects and equation.has_effects) or any(
                result in needed for result in equation.results
            ):
                live.append(equation)
                needed.update(dict.fromkeys(reversed(equation.inputs)))
        own = {*parameters, *(result for equation in live for result in equation.results)}
        captures = [node for node in reversed(needed) if node.scope and node not in own]
        return cls(parameters, live[::-1], results, captures)

    def arguments(self) -> Iterator[Any]:
        """The arguments of every equation, at any depth."""
        for equation in self.equations:
            yield from equation.arguments
            for body in equation.bodies:
                yield from body.arguments()

    @property
    def has_effects(self) -> bool:
        return any(equation.has_effects for equation in self.equations)

    @property
    def is_ordered(self) -> bool:
        return any(equation.is_ordered for equation in self.equations)


class Trace:
    """What the scopes of one compiled program share.

    An `eager` trace serves one call, so the values of its arguments are there for Python to
    branch on.
    """

    def __init__(self, *, eager: bool) -> None:
        self.eager = eager
        self.stands_alone = False  # its IR is handed out, so it had better not call Python
        self.exposed = 0 if eager else later(state.modes)  # `jit` hands out its IR
        self.scopes: list[Scope] = []
        self.root = Scope("transformed function", self, None)
        # Arguments that the user does not pass, each with the way to get it at a call.
        self.hidden: dict[Node, Callable[[], Array]] = {}
        self.captured: dict[object, Node] = {}
        self.spoiled: list[Any] = []  # the cells that can no longer be read, in order
        self.recorded = 0  # how many equations
        self._snapshots: dict[int, Array] = {}
        self._caller = users_frame() if eager else None

    def count_equation(self) -> None:
        self.recorded += 1

    def place(self) -> Place | None:
        """The user's line, unless it only calls an eager trace: all such share one program."""
        frame = users_frame()
        return None if frame is self._caller else place_of(frame)

    def snapshot(self, array: Array) -> Array:
        """A private copy, since the user's array may be overwritten later in the function."""
        last = self._snapshots.get(id(array))
        if last is None or not _same_bits(last, array):
            last = self._snapshots[id(array)] = np.array(array, order="C")
            self._snapshots[id(last)] = last
        return last

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Traces into the root. Afterwards no cycle is left to keep large arrays alive."""
        last_refusal.place = None
        try:
            with self.root.entered():
                yield self
        finally:
            for scope in self.scopes:
                made = (node for equation in scope.equations for node in equation.results)
                for node in (*scope.parameters, *made):
                    node.equation = node.recipe = node.value = None
                scope.parameters, scope.equations, scope.bindings = [], [], {}
            for node in self.hidden:
                node.value = None
            self.scopes, self.hidden, self.captured, self._snapshots = [], {}, {}, {}
            self._caller = None


def bits(array: Array) -> Array:
    """The elements as integers, among which NaN equals itself and -0.0 is not 0.0."""
    return array.view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def _same_bits(a: Array, b: Array) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(bits(a), bits(b)))


class Scope:
    """A function or a loop body while it is being traced.

    `levels` has the mode, REVERSE or FORWARD, of each derivative that will be taken of it.
    `written` has the earlier node of each array from outside that was written, if that is allowed.
    """

    written: dict[int, tuple[Any, Node]] | None = None

    def __init__(self, name: str, trace: Trace, parent: "Scope | None") -> None:
        self.levels: list[int] = [*parent.levels] if parent else []
        self.is_batched: bool = parent is not None and parent.is_batched
        self.name = name
        self.trace = trace
        self.parent = parent
        self.parameters: list[Node] = []
        self.equations: list[Equation] = []
        self.bindings: dict[object, Node] = {}  # what each Parameter stands for in here
        trace.scopes.append(self)

    @property
    def derivatives(self) -> int:
        return sum(set(self.levels))

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    @property
    def is_running(self) -> bool:
        """Whether this thread is tracing this scope, or one inside it."""
        return state.scope is not None and self in state.scope.outwards()

    @contextmanager
    def entered(self) -> Iterator["Scope"]:
        previous = state.scope, state.dispatching
        state.scope, state.dispatching = self, False
        try:
            yield self
        except (ValueError, TypeError, IndexError) as error:
            if (hidden := unmasked(error)) is error:
                raise
            raise hidden.with_traceback(error.__traceback__) from None
        finally:
            state.scope, state.dispatching = previous


def current_scope() -> Scope:
    scope: Scope | None = state.scope
    if scope is None:
        raise EscapedTracer(
            "a traced array is used after its function has returned, or in another thread; "
            "return it from that function instead of storing it"
        )
    return scope


def substitute(tree: Any, replace: Callable[[Any], Any]) -> Any:
    """Maps the leaves of the containers that NumPy's arguments come in."""
    if not isinstance(tree, _CONTAINERS):
        return replace(tree)
    if isinstance(tree, dict):
        return {key: substitute(item, replace) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*map(replace, (tree.start, tree.stop, tree.step)))
    items = [substitute(x, replace) if isinstance(x, _CONTAINERS) else replace(x) for x in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)
