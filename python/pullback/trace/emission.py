"""Building the IR that a trace recorded."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from pullback.dialect.fields import Callee
from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import dim
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Size, as_index, constant
from pullback.passes.ir.functions import Symbols, as_callee
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import producer
from pullback.trace.dtypes import element_type, make_complex
from pullback.trace.graph import Array, Body, Equation, Node, Spec, bits, substitute

MODULE = object()  # as an argument of an equation, it becomes the Symbols of the module


def type_of(array: Node | Spec) -> ir.Type:
    element = element_type(array.dtype)
    return types.tensor(array.shape, element) if array.shape else element


def index(size: Value | int) -> Size:
    """A traced size or position, which is an `i64`, as the support layer takes it."""
    if isinstance(size, int):
        return size
    widening = producer(size, "arith.index_cast")
    return as_index(size if widening is None else widening.operands[0])


def indices(sizes: Sequence[Value | int]) -> list[Size]:
    return [index(size) for size in sizes]


def as_tensor(value: Expr) -> Expr:
    """`value`, or a tensor of rank 0 if it is a scalar."""
    return value if types.is_tensor(value.type) else tensors.from_elements([value])


def conform(value: Value, type: ir.Type) -> Expr:
    """`value` with the `type` that says the same of it in another way."""
    if value.type == type:
        return Expr(value)
    result = Expr(value)
    if types.is_tensor(type):
        return cast(as_tensor(result), type)
    return (tensors.extract(result) if types.is_tensor(result.type) else result).astype(type)


def is_uniform(array: Array) -> bool:
    flat = bits(array).reshape(-1)
    return flat.size > 0 and flat[0] == flat[-1] and bool((flat == flat[0]).all())


def literal(array: Array) -> Expr:
    element = element_type(array.dtype)
    if array.ndim == 0:
        return constant(array.item(), element)
    if is_uniform(array):
        return tensors.full(array.shape, array.item(0), element)
    if array.dtype.kind == "c":
        parts = [literal(part.copy()) for part in (array.real, array.imag)]
        return arrays.elementwise(make_complex, *parts, element=element)
    return tensors.dense(array, element)


class Emitter:
    """A body, among the values that the nodes outside it have."""

    def __init__(self, body: Body, symbols: Symbols, outer: ChainMap[Node, Expr]) -> None:
        self.body = body
        self.symbols = symbols
        self._outer = outer

    @property
    def captures(self) -> list[Expr]:
        return [self._outer[node] for node in self.body.captures]

    def __call__(self, *arguments: Expr) -> list[Expr]:
        """Builds the body at the insertion point, and returns its results."""
        values = self._outer.new_child(dict(zip(self.body.parameters, arguments, strict=True)))

        def translate(item: Any) -> Any:
            if isinstance(item, Node):
                if item.scope is None:
                    assert item.value is not None
                    return literal(item.value)
                return values[item]
            if item is MODULE:
                return self.symbols
            return Emitter(item, self.symbols, values) if isinstance(item, Body) else item

        for equation in self.body.equations:
            with _location(equation):
                built = equation.build(*substitute(equation.arguments, translate))
                results = [built] if isinstance(built, ir.Value) else built or []
                for node, result in zip(equation.results, results, strict=True):
                    values[node] = conform(result, type_of(node))
        return [translate(node) for node in self.body.results]

    def define(
        self,
        name: str,
        finish: Callable[[list[Expr], list[Expr]], Sequence[Value]] = lambda results, _: results,
        *,
        private: bool = True,
    ) -> Callee:
        """Builds the body as a function of its parameters, and then of its captures.

        It returns `finish(results, arguments)`.
        """
        body = self.body

        def build(arguments: list[Expr]) -> Sequence[Value]:
            count = len(body.parameters)
            captured = dict(zip(body.captures, arguments[count:], strict=True))
            # Asked of its array, a size is known to the passes as that of the axis.
            for node, array in zip((*body.parameters, *body.captures), arguments, strict=True):
                for axis, size in enumerate(node.shape):
                    if not isinstance(size, int) and size._node in captured:
                        captured[size._node] = as_index(dim(array, axis)).astype(types.integer(64))
            emitter = Emitter(body, self.symbols, ChainMap(captured))
            return finish(emitter(*arguments[:count]), arguments)

        inputs = [type_of(node) for node in (*body.parameters, *body.captures)]
        return as_callee(
            self.symbols.define(self.symbols.fresh(name), inputs, build, private=private)
        )


def _location(equation: Equation) -> ir.Location:
    return ir.Location.file(*equation.place) if equation.place else ir.Location.unknown()


def emit_module(body: Body, name: str) -> ir.Module:
    """A module in the current context, whose one public function is `body`."""
    module = ir.Module.create()
    Emitter(body, Symbols(module.operation), ChainMap()).define(name, private=False)
    return module
