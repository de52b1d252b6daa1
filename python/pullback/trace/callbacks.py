"""Calling Python when the compiled code runs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.dialect.errors import BadType, Place, user_place
from pullback.passes.builders import runtime_calls
from pullback.passes.ir.expr import Expr
from pullback.runtime.arrays import Array, as_array
from pullback.runtime.callbacks import Registration
from pullback.trace import trees
from pullback.trace.dispatch import direct
from pullback.trace.dtypes import DType, element_type, part_dtype, supported
from pullback.trace.emission import indices
from pullback.trace.graph import Spec
from pullback.trace.recording import add_equation
from pullback.trace.state import DATA
from pullback.trace.tracer import Tracer


def call_python(
    function: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
    *,
    like: Any = None,
    pure: bool = False,
    batching: str = "sequential",
) -> Any:
    """Records `function(*args, **kwargs)`, to be called with the values of the traced arrays.

    `like` is a nesting of `Spec`s, which stand for what it returns. With None, that is ignored.
    Unless it is `pure`, the call runs exactly once and in order: see `ad.python`.
    """
    leaves, structure = trees.flatten((tuple(args), kwargs or {}), trees.is_opaque)
    leaves = [*map(direct, leaves)]
    traced = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, Tracer)}
    specs, returned = trees.flatten(like, lambda branch: isinstance(branch, Spec))
    specs = [Spec(spec.shape, supported(spec.dtype)) for spec in specs]
    call = _OnArrays(
        function,
        structure,
        # An array may be overwritten before the call runs.
        [None if k in traced else _snapshot(leaf) for k, leaf in enumerate(leaves)],
        [_Argument(k, x.dtype, x.weak) for k, x in traced.items()],
        returned,
        [spec.dtype for spec in specs],
        user_place(),
    )
    dtypes = call.dtypes

    def build(callback: Registration, inputs: list[Expr], shapes: list[Any]) -> list[Expr]:
        like = [(indices(s), element_type(dtype)) for s, dtype in zip(shapes, dtypes, strict=True)]
        return runtime_calls.call_python(callback.id, inputs, like, pure=pure, batching=batching)

    arguments = Registration(call), [*traced.values()], [list(spec.shape) for spec in specs]
    nodes = add_equation(build, arguments, specs, is_ordered=not pure)
    for node in nodes:
        node.depends = node.depends | DATA if pure else DATA
    return returned.unflatten(map(Tracer, nodes))


def _snapshot(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


class _Argument(NamedTuple):
    position: int
    dtype: DType
    is_python_number: bool


class _OnArrays:
    """A function as the runtime calls it: from arrays to arrays, whose integers are signless."""

    def __init__(
        self,
        function: Callable[..., Any],
        structure: trees.Structure,
        leaves: list[Any],
        traced: list[_Argument],
        returned: trees.Structure,
        dtypes: list[DType],
        place: Place | None,
    ) -> None:
        self.function, self.structure, self.leaves, self.traced = (
            function,
            structure,
            leaves,
            traced,
        )
        self.returned, self.dtypes, self.place = returned, dtypes, place
        self.returns_one = returned.is_leaf()

    def __call__(self, *arrays: Array) -> list[Any]:
        leaves = self.leaves.copy()
        for (position, dtype, is_python_number), array in zip(self.traced, arrays, strict=True):
            value = array.view(dtype) if dtype.kind == "u" else array
            if dtype.kind == "c":
                value = array.view(dtype)[..., 0]
            if not value.ndim:
                value = value.item() if is_python_number else value[()]
            leaves[position] = value
        args, kwargs = self.structure.unflatten(leaves)
        found = self.function(*args, **kwargs)
        if self.returns_one:
            return [self._converted(found, self.dtypes[0])]
        if not self.dtypes:
            return []
        return [*map(self._converted, self._leaves(found), self.dtypes)]

    def _leaves(self, found: Any) -> list[Any]:
        if type(found) in (list, tuple) and self.returned.type in (list, tuple):
            found = self.returned.type(found)
        try:
            return trees.leaves_like(self.returned, found, "the result of the callback")
        except BadType as error:
            raise BadType(error.message, self.place) from None

    def _converted(self, value: Any, dtype: DType) -> Any:
        if type(value) is not np.ndarray:
            is_python_number = type(value) in (bool, int, float, complex)
            if is_python_number and np.result_type(value, dtype) == dtype:
                value = np.array(value, dtype)
            else:
                value = as_array(value)
        if value.dtype != dtype and value.dtype.newbyteorder() != dtype:
            message = f"the callback must return {dtype} as declared, got {value.dtype}; convert it"
            raise BadType(message, self.place)
        if dtype.kind == "c":  # as a last axis of real and imaginary parts
            return np.ascontiguousarray(value[..., None], dtype).view(part_dtype(dtype))
        return value.astype(f"i{dtype.itemsize}") if dtype.kind == "u" else value
