"""The one signature that every compiled function has: `void f(i64 *state, i64 *slots)`.

The slots hold each argument, then each result of static shape, then each other result. A value
is the address of its row-major data followed by its dynamic sizes. The function fills in the
slots of the last group, with memory that is the state's until its next call.
"""

from collections.abc import Iterator
from itertools import count

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.builders.buffers import buffer_sizes
from pullback.passes.builders.native.addresses import advance, as_word, load, pointer, store
from pullback.passes.builders.native.memrefs import address_of, buffer_at
from pullback.passes.cpu.abi.symbols import entries
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.clone import set_operands
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import refresh_type
from pullback.passes.ir.walk import at_start, before, body, terminator


class Entry(Pass, flag="ad-entry"):
    """Gives each public function the signature `(state, slots)` that the runtime calls."""

    def run(self, module: ir.Operation) -> None:
        for function in entries(module):
            block = body(function)
            arguments = list(block.arguments)
            block.add_argument(pointer(), function.location)
            first = block.add_argument(pointer(), function.location)
            slots = (advance(first, position) for position in count())
            with at_start(block):
                for argument in arguments:
                    argument.replace_all_uses_with(_read(slots, argument.type))
            for _ in arguments:
                block.erase_argument(0)
            with before(last := terminator(block)):
                for result in last.operands:
                    write_buffer(slots, result)
            set_operands(last, [])
            refresh_type(function)


def _read(slots: Iterator[Expr], type: ir.Type) -> Value:
    data = load(next(slots), pointer())
    if isinstance(type, ir.MemRefType):
        dynamic = [load(next(slots)) for size in types.static_shape(type) if size is None]
        return buffer_at(data, type, dynamic)
    if type == types.boolean():
        return load(data, types.integer(8)).ne(0)
    return load(data).astype(type) if type == types.index() else load(data, type)


def write_buffer(slots: Iterator[Expr], buffer: Value) -> None:
    store(address_of(buffer), next(slots))
    for size in buffer_sizes(buffer):
        if not isinstance(size, int):
            store(as_word(size), next(slots))
