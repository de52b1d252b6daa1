"""Calling machine code on arrays."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int64, c_void_p
from functools import partial

import numpy as np

from pullback.dialect.errors import BadType, BadWrite
from pullback.passes.cpu.abi.state import Field, Status
from pullback.passes.cpu.abi.symbols import DISOWN
from pullback.runtime.arrays import Array, as_array, conform, writable
from pullback.runtime.calling import states
from pullback.runtime.calling.fast_call import fast_call
from pullback.runtime.calling.results import Outputs, Results
from pullback.runtime.calling.trampoline import TRAMPOLINE
from pullback.runtime.llvm.linker import Library
from pullback.runtime.signature import Signature

# A function that is called this often is worth the native call path, which must be compiled.
_CALLS_UNTIL_HOT = 8
_Entry = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)


def _decline(*arguments: object) -> None:
    return None


class Executable:
    """A compiled function. A call takes anything array-like, and returns a tuple.

    `fast(*arguments)` is the same call in native code. It takes only arguments of exactly the
    types and dtypes of an earlier call, and for any others does nothing and returns None.
    `native` gives the address of a symbol of the native library, which it may have to compile.
    """

    def __init__(
        self,
        name: str,
        signature: Signature,
        library: Library,
        entry: int,
        native: Callable[[str], int],
    ) -> None:
        self.name, self.signature = name, signature
        self.fast: Callable[..., Results | None] = _decline
        self._fast_on_arrays: Callable[..., Results | None] = _decline
        self._example_types: list[type] | None = None
        self._library, self._entry, self._native = library, entry, native
        self._outputs = Outputs(name, signature.outputs, partial(native, DISOWN))
        self._labels = [f"argument {k} of @{name}" for k in range(len(signature.inputs))]
        self._slow_calls = 0

    def __call__(self, *arguments: object) -> Results:
        results = self.fast(*arguments)
        return self.convert_and_call(arguments) if results is None else results

    def convert_and_call(self, arguments: Sequence[object]) -> Results:
        inputs = self.signature.inputs
        if len(arguments) != len(inputs):
            raise BadType(
                f"@{self.name} takes {len(inputs)} argument{'s' * (len(inputs) != 1)}, "
                f"got {len(arguments)}; its type is {self.signature}"
            )
        arrays = [*map(conform, arguments, inputs, self._labels)]
        self._slow_calls += 1
        if self._slow_calls % _CALLS_UNTIL_HOT == 0:
            self._expect(arguments, arrays)
        results = self._fast_on_arrays(*arrays)
        return self._run(arrays) if results is None else results

    def _expect(self, arguments: Sequence[object], arrays: list[Array]) -> None:
        """Prepares the native path for calls like this one."""

        def native(examples: Sequence[object]) -> Callable[..., Results | None] | None:
            inputs, trampoline = self.signature.inputs, self._native(TRAMPOLINE)
            return fast_call(
                trampoline, self._entry, inputs, self._outputs, examples, self._library
            )

        if self._example_types is None:
            self._fast_on_arrays = native(arrays) or _decline
        if (example_types := [*map(type, arguments)]) != self._example_types:
            self._example_types = example_types
            if not self.signature.written:  # the native path copies nothing back
                self.fast = native(arguments) or self.fast

    def _run(self, arrays: list[Array]) -> Results:
        outputs = self._outputs
        known = [outputs.allocate(type, type.shape) for type in outputs.static]
        words = []
        for array, type in zip(arrays, self.signature.inputs, strict=True):
            words += [array.ctypes.data, *(array.shape[axis] for axis in type.dynamic_axes)]
        words += [result.ctypes.data for result in known]
        slots = (c_int64 * (len(words) + outputs.dynamic_slots))(*words)
        state = states.borrow()
        try:
            _Entry(self._entry)(state, slots)
            state.raise_if_failed()
            pairs = zip(known, outputs.static, strict=True)
            results = tuple(result[()] if type.is_scalar else result for result, type in pairs)
            return outputs.complete(state, results, ctypes.addressof(slots) + 8 * len(words))
        finally:
            state[Field.STATUS] = Status.OK
            states.idle.append(state)


class InPlace(Executable):
    """A function that writes some of its arguments. A call that fails leaves them as they were."""

    def convert_and_call(self, arguments: Sequence[object]) -> Results:
        inputs, count = self.signature.inputs, len(self.signature.results)
        pairs = zip(arguments, inputs, strict=False) if len(arguments) == len(inputs) else ()
        buffers = {k: x for k, (x, type) in enumerate(pairs) if type.is_buffer}
        targets = {
            k: writable(buffers[k], self._labels[k]) for k in buffers if inputs[k].is_written
        }
        for k, target in targets.items():
            for other, buffer in buffers.items():
                if other != k and np.shares_memory(target, as_array(buffer)):
                    raise overlap(self.name, k, other)
        found = super().convert_and_call(arguments)
        for target, final in zip(targets.values(), found[count:], strict=True):
            target[...] = final
        return found[:count]


def overlap(name: str, written: int, other: int) -> BadWrite:
    return BadWrite(
        f"@{name} writes argument {written}, which overlaps argument {other}; pass a .copy() of one"
    )
