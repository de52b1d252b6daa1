"""The signature that C calls: `const char *f(workspace *, arguments..., results...)`.

A scalar is passed by value, and a tensor as the address of its row-major data followed by its
dynamic sizes. For a result the caller passes an address to write to; if its shape is dynamic,
that is one address for the data's address and one for each dynamic size. The function returns
null, or the message of the check that failed. An argument that is updated in place is written
only if no check fails.
"""

from collections.abc import Sequence
from itertools import count

from mlir import ir

from pullback.passes.builders import tensors
from pullback.passes.builders.native.addresses import (
    as_pointer,
    pointer,
    store,
    word,
)
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import record
from pullback.passes.cpu.abi.state import Field, Status
from pullback.passes.cpu.library import heap
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import Symbols, refresh_type
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import before, body, terminator

RELEASE_SUFFIX = "_release"


def return_updates_flat(function: ir.Operation, count: int) -> None:
    """Gives the last results a dynamic size, which leaves them in the memory of the state."""
    last = terminator(body(function))
    with before(last):
        for k in range(len(last.operands) - count, len(last.operands)):
            flat = tensors.flatten(last.operands[k])
            last.operands[k] = cast(flat, types.tensor([None], flat.element))
    refresh_type(function)


def define_c_interface(
    symbols: Symbols, name: str, entry: str, type: ir.FunctionType, written: Sequence[int]
) -> None:
    """Adds `name`, which calls the `entry` made from a function of this type, and its release.

    The last results are flat, and are copied to the `written` arguments.
    """
    results = type.results[: len(type.results) - len(written)]
    parameters = [part for input in type.inputs for part in _passed_as(input)]
    parameters += [pointer()] * sum(1 + _dynamic_sizes(result) for result in results)

    def call(given: list[Expr]) -> Values:
        state, rest = given[0], iter(given[1:])
        slots: list[Expr] = []
        passed = [[next(rest) for _ in _passed_as(input)] for input in type.inputs]
        for input, parts in zip(type.inputs, passed, strict=True):
            slots += parts if types.is_tensor(input) else [record(parts).address]
        returned: list[Expr] = []
        for result in results:
            parts = [next(rest) for _ in range(1 + _dynamic_sizes(result))]
            (returned if _dynamic_sizes(result) else slots).extend(parts)
        words = record([*slots, *[0] * (len(returned) + 2 * len(written))])
        Field.STATUS.set(state, Status.OK)
        call_c(entry, None, state, words, symbols=symbols)

        def succeed() -> Values:
            for position, address in enumerate(returned, len(slots)):
                store(words.get(position), address)
            for position, k in zip(count(len(slots) + len(returned), 2), written, strict=False):
                size = words.get(position + 1) * ((types.width(type.inputs[k]) + 7) // 8)
                source = as_pointer(words.get(position))
                call_c("memmove", pointer(), passed[k][0], source, size, symbols=symbols)
            return [as_pointer(0)]

        is_ok = Field.STATUS.get(state).eq(Status.OK)
        return branch(is_ok, succeed, lambda: [Field.MESSAGE.get(state, pointer())])

    def release(given: list[Expr]) -> Values:
        call_c(heap.FREE_ALL, None, *given, symbols=symbols)
        return []

    symbols.define(name, [pointer(), *parameters], call, private=False)
    symbols.define(name + RELEASE_SUFFIX, [pointer()], release, private=False)


def _dynamic_sizes(type: ir.Type) -> int:
    return types.static_shape(type).count(None)


def _passed_as(type: ir.Type) -> Sequence[ir.Type]:
    if types.is_tensor(type):
        return [pointer(), *[word()] * _dynamic_sizes(type)]
    return [type if types.is_float(type) else types.integer(max(types.width(type), 8))]
