"""Calling Python from compiled code."""

from typing import Any

from mlir import ir

from pullback.dialect.declaration import Op
from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import FLAG, INTEGER, STRING, AttributeKind, attribute
from pullback.dialect.traits import PURE, RECOMPUTABLE

BATCHINGS = ("sequential", "expand_dims", "broadcast_all")


def _decode_signature(found: Any, _: object) -> ir.FunctionType | None:
    is_signature = isinstance(found, ir.TypeAttr) and isinstance(found.value, ir.FunctionType)
    return found.value if is_signature else None


SIGNATURE = AttributeKind("a function type", ir.TypeAttr.get, _decode_signature)


class Python(Op, name="ad.python"):
    """Returns a Python function, for `func.call_indirect` to call at run time.

    A call runs exactly once and in program order under every transform, and its results are
    constants to a derivative. A `pure` one may be dropped or repeated, and a derivative that
    reaches it is an error. The last arguments are not passed on: there is one `index` for each
    dynamic size of the results.
    """

    results = ("function",)
    traits = (PURE, RECOMPUTABLE)

    callback: int = attribute(INTEGER, "The number that the runtime knows the function by.")
    type: ir.FunctionType = attribute(SIGNATURE, "What it takes and returns.")
    pure: bool = attribute(FLAG, "Whether it only returns values. Absent means no.", default=False)
    batching: str = attribute(
        STRING,
        "How a pure function takes a batch: lane by lane (`sequential`, the default), or at once, "
        "with a leading axis of size 1 on shared arguments (`expand_dims`) or of the batch's size "
        "(`broadcast_all`).",
        default="sequential",
    )

    @property
    def input_count(self) -> int:
        """How many of the arguments Python gets."""
        tensors = [type for type in self.type.results if isinstance(type, ir.RankedTensorType)]
        sizes = sum(type.is_dynamic_dim(axis) for type in tensors for axis in range(type.rank))
        return len(self.type.inputs) - sizes

    def infer(self) -> list[ir.Type]:
        for type in (*self.type.inputs, *self.type.results):
            element = type.element_type if isinstance(type, ir.RankedTensorType) else type
            if not isinstance(
                element, ir.FloatType | ir.ComplexType | ir.IntegerType | ir.IndexType
            ):
                raise InvalidIR(f"expects numbers and ranked tensors of numbers, got {type}")
        sizes = self.type.inputs[self.input_count :]
        if self.input_count < 0 or not all(isinstance(size, ir.IndexType) for size in sizes):
            raise InvalidIR("expects a last 'index' argument for each dynamic size of its results")
        if self.batching not in BATCHINGS:
            raise InvalidIR(f"expects 'batching' to be one of {', '.join(BATCHINGS)}")
        return [self.type]
