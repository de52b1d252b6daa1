"""Requests name a function and return its transform, for `func.call_indirect` to call."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect import signatures
from pullback.dialect.declaration import Op
from pullback.dialect.fields import (
    FUNCTION,
    INTEGER,
    INTEGERS,
    AttributeKind,
    Callee,
    Functions,
    attribute,
)
from pullback.dialect.traits import NAMES_FUNCTIONS, PURE

WRT = "The arguments to differentiate for. Absent means every float argument."
AUX = "How many of the last results take no cotangent. Absent means 0."
SPARSE = "Arguments in `wrt` whose gradient is two tensors: row numbers, and rows that add up."


def _encode_axes(axes: Sequence[int | None]) -> ir.Attribute:
    entries = [ir.UnitAttr.get() if axis is None else INTEGER.encode(axis) for axis in axes]
    return ir.ArrayAttr.get(entries)


def _decode_axes(found: ir.Attribute, _: Functions) -> tuple[int | None, ...] | None:
    if not isinstance(found, ir.ArrayAttr):
        return None
    if not all(isinstance(entry, ir.IntegerAttr | ir.UnitAttr) for entry in found):
        return None
    return tuple(entry.value if isinstance(entry, ir.IntegerAttr) else None for entry in found)


AXES = AttributeKind("an array of integers and `unit`", _encode_axes, _decode_axes)


class Request(Op):
    results = ("transformed",)
    traits = (PURE, NAMES_FUNCTIONS)

    of: Callee = attribute(FUNCTION, "The function to transform.")


class Vjp(Request, name="ad.vjp"):
    """The adjoint of a function.

    Its type is `(arguments, a cotangent per float result) -> (results, a gradient per wrt)`.
    """

    wrt: tuple[int, ...] | None = attribute(INTEGERS, WRT, default=None)
    sparse: tuple[int, ...] = attribute(INTEGERS, SPARSE, default=())
    aux: int = attribute(INTEGER, AUX, default=0)

    def infer(self) -> list[ir.Type]:
        return [signatures.vjp_type(self.of, self.wrt, self.sparse, self.aux)]


class Grad(Request, name="ad.grad"):
    """The gradient of a function that returns one float, as a scalar or a rank-0 tensor.

    Its type is `(arguments) -> (a gradient per wrt)`.
    """

    wrt: tuple[int, ...] | None = attribute(INTEGERS, WRT, default=None)
    sparse: tuple[int, ...] = attribute(INTEGERS, SPARSE, default=())

    def infer(self) -> list[ir.Type]:
        return [signatures.grad_type(self.of, self.wrt, self.sparse)]


class Jvp(Request, name="ad.jvp"):
    """The directional derivative of a function.

    Its type is `(arguments, a tangent per wrt) -> (results, a tangent per float result)`.
    """

    wrt: tuple[int, ...] | None = attribute(INTEGERS, WRT, default=None)

    def infer(self) -> list[ir.Type]:
        return [signatures.jvp_type(self.of, self.wrt)]


class Vmap(Request, name="ad.vmap"):
    """A function mapped over a batch. Every result has the batch on axis 0."""

    in_axes: tuple[int | None, ...] | None = attribute(
        AXES,
        "Each argument's batch axis, or `unit` for one that all lanes share. Absent means all 0.",
        default=None,
    )
    size: int | None = attribute(INTEGER, "The batch size. Absent means dynamic.", default=None)

    def infer(self) -> list[ir.Type]:
        return [signatures.vmap_type(self.of, self.in_axes, self.size)]


def journal_type() -> ir.Type:
    return ir.RankedTensorType.get(
        [ir.ShapedType.get_dynamic_size()], ir.IntegerType.get_signless(64)
    )


class Record(Request, name="ad.record"):
    """A function that also returns a journal of what its calls of Python gave, pure ones apart.

    Its type is `(arguments) -> (results, tensor<?xi64>)`.
    """

    def infer(self) -> list[ir.Type]:
        return [ir.FunctionType.get(self.of.type.inputs, [*self.of.type.results, journal_type()])]


class Replay(Request, name="ad.replay"):
    """A function that reads the journal of `ad.record` in place of making those calls again.

    Its type is `(the same arguments, tensor<?xi64>) -> (results)`.
    """

    def infer(self) -> list[ir.Type]:
        return [ir.FunctionType.get([*self.of.type.inputs, journal_type()], self.of.type.results)]
