"""What a loop carries: one structure, and one shape and dtype per leaf, at every step."""

from collections.abc import Sequence
from typing import Any

from pullback.dialect.errors import BadType
from pullback.trace import sizes, trees
from pullback.trace.graph import Node, Spec
from pullback.trace.nesting import Inner, converted, traced_leaf, traced_leaves
from pullback.trace.primitives import astype, fits, record, result_type
from pullback.trace.tracer import Tracer


class Carry:
    def __init__(self, loop: str, init: Any, *, runs: bool = False) -> None:
        self._what, self._runs = f"the carry of {loop}", runs
        self._refined: dict[int, str] = {}  # for a leaf whose sizes became static, the error
        self._inits, self._structure = traced_leaves(init, self._what)
        self._specs = [array.spec for array in self._inits]
        self._weak = [array.weak for array in self._inits]
        self._nodes: list[Node] = []  # of the latest `parameters`

    def parameters(self, scope: Inner, frozen: str | None = None) -> Any:
        arrays = [
            scope.parameter(spec, weak=weak, frozen=frozen)
            for spec, weak in zip(self._specs, self._weak, strict=True)
        ]
        self._nodes = [array.node for array in arrays]
        return self._structure.unflatten(arrays)

    def accept(self, scope: Inner, returned: Any) -> list[Tracer] | None:
        """The leaves of the next carry, or None if the body must be traced again.

        That happens when a Python number, such as an initial `0`, takes on a dtype, or a loop that
        is sure to run fixes a dynamic size.
        """
        leaves = trees.leaves_like(
            self._structure, returned, f"{self._what}, like its first value,"
        )
        arrays = [traced_leaf(leaf, self._what) for leaf in leaves]
        settled = True
        for k, (array, spec) in enumerate(zip(arrays, self._specs, strict=True)):
            if self._weak[k] and not array.shape:
                dtype = result_type(spec.dtype.type(0).item(), array)
                is_alike = dtype == spec.dtype == array.dtype
                if is_alike and _only_accumulates(scope, self._nodes[k], array, arrays):
                    self._weak[k] = array.weak
                elif dtype != spec.dtype or not array.weak:
                    self._specs[k], self._weak[k], settled = Spec((), dtype), array.weak, False
            elif self._runs and self._refine(k, array):
                settled = False
        return [self._fitted(k, array) for k, array in enumerate(arrays)] if settled else None

    def _refine(self, k: int, array: Tracer) -> bool:
        spec = self._specs[k]
        pairs = list(zip(spec.shape, array.shape, strict=False))
        fixes = [not isinstance(old, int) and isinstance(new, int) for old, new in pairs]
        if array.ndim != len(spec.shape) or not any(fixes):
            return False
        self._refined[k] = self._mismatch(k, array)
        shape = [pair[is_fixed] for pair, is_fixed in zip(pairs, fixes, strict=True)]
        self._specs[k] = Spec(shape, spec.dtype)
        return True

    def _mismatch(self, k: int, array: Tracer) -> str:
        return (
            f"{self._what}{trees.paths(self._structure)[k]} starts as {self._specs[k]}, "
            f"but the body returns {array.spec}; "
            "give the first value the shape and dtype that the body keeps"
        )

    def _fitted(self, k: int, array: Tracer) -> Tracer:
        spec = self._specs[k]
        if fits(array, spec.dtype) and sizes.same_shape(array.shape, spec.shape):
            return astype(array, spec.dtype)
        message = self._mismatch(k, array)
        if array.ndim != len(spec.shape):
            raise BadType(message)
        return _retyped(array, spec, message)

    def initial(self) -> list[Tracer]:
        inits = [astype(x, spec.dtype) for x, spec in zip(self._inits, self._specs, strict=True)]
        for k, message in self._refined.items():
            inits[k] = _retyped(inits[k], self._specs[k], message)
        return inits

    def final(self, results: Sequence[Tracer]) -> Any:
        for result, weak in zip(results, self._weak, strict=True):
            result.weak = weak
        return self._structure.unflatten(results)


def _retyped(array: Tracer, spec: Spec, message: str) -> Tracer:
    return record(lambda value: value, converted(array, spec, message), like=spec)


def _only_accumulates(scope: Inner, old: Node, new: Tracer, carry: Sequence[Tracer]) -> bool:
    """Whether one plain op, which gives `new`, is all that sees `old`.

    It then cannot matter that `old` was a Python number. Tracing again regardless would double
    the time with each level of a nest of loops that start from `0.0`.
    """
    uses = [equation for equation in scope.equations if old in equation.inputs]
    is_one_step = [use.results for use in uses] == [[new.node]] and not uses[0].bodies
    return is_one_step and all(array.node is not old for array in carry)
