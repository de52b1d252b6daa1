"""Tracing a function inside another: parameters in, results out, and the rest captured."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from pullback.dialect.errors import BadType, BadValue
from pullback.trace import trees
from pullback.trace.dispatch import Indirect, direct
from pullback.trace.dtypes import is_float
from pullback.trace.graph import Body, Node, Scope, Spec, current_scope
from pullback.trace.labels import labels_of
from pullback.trace.primitives import asarray, astype, fits, record_many
from pullback.trace.sizes import common_size
from pullback.trace.state import DATA, state
from pullback.trace.tracer import Size, Tracer

T = TypeVar("T")

ARGUMENT = "this argument, since the caller's array would not change; write to a .copy() of it"
_PROTOCOLS = ("__array__", "__dlpack__", "__array_interface__")


def is_array(leaf: Any) -> bool:
    """Whether a leaf is an array or a number."""
    if isinstance(leaf, Tracer | Indirect | int | float | complex | np.ndarray):
        return True
    if isinstance(leaf, type | str | bytes):
        return False
    return any(hasattr(leaf, protocol) for protocol in _PROTOCOLS) or _has_buffer(leaf)


def _has_buffer(leaf: Any) -> bool:
    try:
        memoryview(leaf).release()
    except TypeError:
        return False
    return True


def traced_leaves(tree: Any, what: str) -> tuple[list[Tracer], trees.Structure]:
    leaves, structure = trees.flatten(tree)
    return [traced_leaf(leaf, what) for leaf in leaves], structure


def traced_leaf(leaf: Any, what: str) -> Tracer:
    if not is_array(leaf):
        raise BadType(
            f"{what} holds a {type(leaf).__name__}; it may hold only arrays and numbers, in "
            "tuples, lists, dicts and dataclasses, whose other fields need the metadata "
            "{'static': True}"
        )
    array = asarray(leaf).copied()
    array.labels = labels_of(leaf)
    return array


def private_copy(tree: T, previous: Any = None) -> T:
    """`tree` with writable arrays that share no memory, as those of `previous` already are."""
    own = {id(leaf) for leaf in trees.flatten(previous)[0]}

    def copy(leaf: Any) -> Any:
        if id(leaf := direct(leaf)) in own:
            own.remove(id(leaf))
            return leaf
        if isinstance(leaf, Tracer) or (state.scope and isinstance(leaf, np.ndarray)):
            return asarray(leaf).copied()
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return trees.map_leaves(copy, tree)


def checked(leaf: Any, spec: Spec, what: str) -> Tracer:
    """An array that must have a type, as a tangent that of its primal. A size of None is any."""
    array = traced_leaf(leaf, what)
    return converted(array, spec, f"{what} must be {spec}, got {array.spec}")


def converted(array: Tracer, spec: Spec, message: str) -> Tracer:
    """`array`, or a Python number as that dtype. `message` is the error if it has another type."""
    if not fits(array, spec.dtype):
        raise BadType(message)
    if array.ndim != len(spec.shape):
        raise BadValue(message)
    wanted: Sequence[Size | None] = spec.shape
    for size, other in zip(array.shape, wanted, strict=True):
        if other is not None:
            common_size(size, other, message)
    return astype(array, spec.dtype)


class Inner(Scope):
    """A scope inside the current one."""

    def __init__(self, name: str) -> None:
        outer = current_scope()
        super().__init__(name, outer.trace, outer)

    def parameter(
        self,
        spec: Spec,
        *,
        weak: bool = False,
        frozen: str | None = ARGUMENT,
        depends: int | None = None,
    ) -> Tracer:
        """A new parameter. By default, it `depends` on every derivative that there may be."""
        depends = self.derivatives | self.trace.exposed if depends is None else depends
        node = Node(spec, self, DATA | (depends if is_float(spec.dtype) else 0))
        self.parameters.append(node)
        return Tracer(node, weak=weak, frozen=frozen)

    def parameter_for(self, argument: Tracer, depends: int) -> Tracer:
        """A parameter that is always `argument`, and so shares its value."""
        parameter = self.parameter(argument.spec, weak=argument.weak, depends=depends)
        parameter.node.share_value(argument.node)
        parameter.labels = argument.labels
        return parameter

    def body(self, results: Iterable[Tracer]) -> Body:
        """`results` are not views, which `traced_leaves` sees to."""
        return Body.of(self.parameters, self.equations, [result._node for result in results])

    def apart(self, results: Iterable[Tracer]) -> Body | None:
        """A body without parameters for these results, unless they depend on one."""
        body = Body.of([], self.equations, [result._node for result in results], effects=False)
        is_tied = body.is_ordered or any(node.scope is self for node in body.captures)
        return None if is_tied else body

    def outside(self, result: Tracer, refusal: str) -> Tracer:
        """A result as the outer scope computes it, or an error if it depends on a parameter."""
        if (body := self.apart([result])) is None:
            raise BadValue(refusal)
        return self.results_of(lambda body: body(), body, results=[result])[0]

    def owns(self, size: Size) -> bool:
        return isinstance(size, Tracer) and size._node.scope is self

    def outer_spec(self, result: Tracer) -> Spec:
        """The type of a result as `record_many` takes it: sizes found in here are unknown."""
        sizes: list[Any] = [None if self.owns(size) else size for size in result.shape]
        return Spec(sizes, result.dtype)

    def results_of(
        self, build: Callable[..., Any], *arguments: Any, results: Sequence[Tracer]
    ) -> list[Tracer]:
        """Records an op in the outer scope that returns what `results` are in here."""
        outer = record_many(build, *arguments, like=[self.outer_spec(r) for r in results])
        return self.identify(outer, results)

    def identify(self, outer: Sequence[Tracer], results: Sequence[Tracer]) -> list[Tracer]:
        """Says that arrays outside equal `results`, whose values are cheap to find."""
        for array, result in zip(outer, results, strict=True):
            array.weak = result.weak
            array.node.share_value(result._node)
        return list(outer)
