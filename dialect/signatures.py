"""The function types that the transformations produce. Requests and passes share them."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import FLOAT_TENSOR, Callee
from pullback.dialect.scalars import has_derivative, is_complex

DYNAMIC: int = ir.ShapedType.get_dynamic_size()


def floats(types: Sequence[ir.Type]) -> list[ir.Type]:
    return [type for type in types if has_derivative(type)]


def resolve_wrt(function: Callee, wrt: Sequence[int] | None) -> tuple[int, ...]:
    """The checked argument positions to differentiate for; every float one by default."""
    inputs = list(function.type.inputs)
    if wrt is None:
        return tuple(i for i, type in enumerate(inputs) if has_derivative(type))
    for position in wrt:
        if not 0 <= position < len(inputs):
            raise InvalidIR(
                f"cannot differentiate for argument {position}: "
                f"@{function.name} has {len(inputs)} argument(s)"
            )
        if not has_derivative(inputs[position]):
            raise InvalidIR(
                f"cannot differentiate for argument {position} of @{function.name}: "
                f"{inputs[position]} is not a float or a ranked tensor of floats"
            )
        if wrt.count(position) > 1:
            raise InvalidIR(f"lists argument {position} twice in 'wrt'")
    return tuple(wrt)


def row_types(table: ir.Type) -> list[ir.Type]:
    """The two tensors of a row-sparse gradient: row numbers, and rows."""
    tensor = ir.RankedTensorType(table)
    return [
        ir.RankedTensorType.get([DYNAMIC], ir.IntegerType.get_signless(64)),
        ir.RankedTensorType.get([DYNAMIC, *tensor.shape[1:]], tensor.element_type),
    ]


def gradient_types(
    function: Callee, wrt: Sequence[int] | None, sparse: Sequence[int] = ()
) -> list[ir.Type]:
    inputs, wrt = list(function.type.inputs), resolve_wrt(function, wrt)
    for position in sparse:
        if position not in wrt:
            raise InvalidIR(f"lists argument {position} in 'sparse' but not in 'wrt'; add it there")
        table = inputs[position]
        if not FLOAT_TENSOR.accepts(table) or ir.RankedTensorType(table).rank == 0:
            raise InvalidIR(
                f"cannot give argument {position} a sparse gradient: {table} has no rows; "
                "leave it out of 'sparse'"
            )
    return [t for i in wrt for t in (row_types(inputs[i]) if i in sparse else [inputs[i]])]


def vjp_type(
    function: Callee, wrt: Sequence[int] | None, sparse: Sequence[int] = (), aux: int = 0
) -> ir.FunctionType:
    inputs, results = list(function.type.inputs), list(function.type.results)
    if not 0 <= aux <= len(results):
        raise InvalidIR(f"has 'aux' {aux}, but @{function.name} has {len(results)} result(s)")
    cotangents = floats(results[: len(results) - aux])
    return ir.FunctionType.get(inputs + cotangents, results + gradient_types(function, wrt, sparse))


def grad_type(
    function: Callee, wrt: Sequence[int] | None, sparse: Sequence[int] = ()
) -> ir.FunctionType:
    results = list(function.type.results)
    shaped = any(isinstance(type, ir.ShapedType) and type.rank > 0 for type in floats(results))
    if len(results) != 1 or not floats(results) or shaped or is_complex(results[0]):
        raise InvalidIR(
            f"expects @{function.name} to return one float scalar, got "
            f"({', '.join(map(str, results))}); use 'ad.vjp' with a cotangent"
        )
    return ir.FunctionType.get(list(function.type.inputs), gradient_types(function, wrt, sparse))


def jvp_type(function: Callee, wrt: Sequence[int] | None) -> ir.FunctionType:
    inputs, results = list(function.type.inputs), list(function.type.results)
    return ir.FunctionType.get(inputs + gradient_types(function, wrt), results + floats(results))


def batched_type(type: ir.Type, size: int | None, axis: int = 0) -> ir.RankedTensorType:
    """`type` with a batch axis. A scalar becomes a vector of lanes."""
    shape: list[int] = []
    if isinstance(type, ir.RankedTensorType):
        shape, type = list(type.shape), type.element_type
    elif not isinstance(type, ir.FloatType | ir.ComplexType | ir.IntegerType | ir.IndexType):
        raise InvalidIR(f"cannot batch a value of type {type}; give it the axis 'none'")
    if not -len(shape) - 1 <= axis <= len(shape):
        raise InvalidIR(f"cannot put the batch on axis {axis} of a value of rank {len(shape)}")
    shape.insert(axis % (len(shape) + 1), DYNAMIC if size is None else size)
    return ir.RankedTensorType.get(shape, type)


def vmap_type(
    function: Callee, in_axes: Sequence[int | None] | None, size: int | None
) -> ir.FunctionType:
    inputs = list(function.type.inputs)
    in_axes = [0] * len(inputs) if in_axes is None else in_axes
    if len(in_axes) != len(inputs):
        raise InvalidIR(
            f"expects an axis for each of the {len(inputs)} argument(s) of @{function.name}, "
            f"got {len(in_axes)}"
        )
    if size is not None and size < 0:
        raise InvalidIR(f"expects a batch size of at least 0, got {size}")
    if size is None and all(axis is None for axis in in_axes):
        raise InvalidIR("needs a batched argument or a 'size'")
    return ir.FunctionType.get(
        [
            type if axis is None else batched_type(type, size, axis)
            for type, axis in zip(inputs, in_axes, strict=True)
        ],
        [batched_type(type, size) for type in function.type.results],
    )
