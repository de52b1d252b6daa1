"""Weights that a function captures."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pullback.dialect.errors import BadType, BadValue, BadWrite
from pullback.frontends.python.changes import overlap
from pullback.frontends.python.session import session
from pullback.trace.dispatch import Indirect, direct
from pullback.trace.dtypes import DType, is_float, supported
from pullback.trace.graph import Array, Node, Scope, Spec, substitute
from pullback.trace.primitives import plain_array
from pullback.trace.recording import hidden_argument
from pullback.trace.state import state
from pullback.trace.tracer import Tracer

_FROZEN = "a Parameter inside a transformed function; return the new value and assign it outside"


class Parameter(Indirect, NDArrayOperatorsMixin):
    """An array that a function may capture, and `grad(f, weights=[...])` differentiates for.

    Use it as an array. Compiled code reads `value` at each call, so assigning to that, or
    updating it in place, neither recompiles nor goes unseen. `array` is not copied.
    """

    _plain_reads = 0  # made outside any trace, as by another thread
    __hash__ = object.__hash__
    __pandas_priority__ = Tracer.__pandas_priority__

    def __init__(self, array: Any) -> None:
        self._array = plain_array(array)
        supported(self._array.dtype)
        self._lineage = os.urandom(16)  # which a pickled copy shares

    @property
    def value(self) -> Any:
        """The array, which keeps its shape and dtype. In a transformed function it is traced."""
        if state.scope is None:
            self._plain_reads += 1
            return self._array
        return Tracer(self._node_in(state.scope), frozen=_FROZEN)

    @value.setter
    def value(self, new: Any) -> None:
        if state.scope is not None:
            raise BadWrite(f"cannot write to {_FROZEN}; write to a .copy()")
        array = np.asarray(new, self.dtype) if type(new) in (int, float) else plain_array(new)
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise (BadValue if array.shape != self.shape else BadType)(
                f"a Parameter of {Spec(self.shape, self.dtype)} cannot take a value of "
                f"{Spec(array.shape, array.dtype)}; convert the value, or make a new Parameter"
            )
        self._array = array

    def _node_in(self, innermost: Scope) -> Node:
        for scope in innermost.outwards():
            if self in scope.bindings:
                return scope.bindings[self]
        trace = innermost.trace
        node = hidden_argument(Spec(self.shape, supported(self.dtype)), lambda: self._array)
        node.value = self._array if trace.eager else None
        node.depends |= trace.exposed if is_float(self.dtype) else 0
        trace.root.bindings[self] = node
        session().parameters_read.append(lambda: self._array)
        return node

    @contextmanager
    def _read_only_as_itself(self) -> Iterator[None]:
        """Around a function that is differentiated for it. Refuses other ways to its array."""
        reads, trace = self._plain_reads, session()
        yield
        if trace.is_irreversible and self._plain_reads > reads:
            raise BadValue(
                "a weight was read outside the trace, as by another thread, which would drop its "
                "gradient; read it in the thread that calls the function"
            )
        # Until the weight has handed its array out, another name for that is just the first value.
        others = (x for x in trace.world.captured_arrays() if reads or x is not self._array)
        if any(overlap(array, self._array) for array in others):
            raise BadValue(
                "the function captures a view of a weight, such as a `w.T` taken beforehand, whose "
                "gradient would be lost; take the view inside the function, or capture a .copy()"
            )

    def _is_copy_of(self, other: object) -> bool:
        return (
            isinstance(other, Parameter) and other is not self and other._lineage == self._lineage
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outs = kwargs.get("out", ())
        inputs, kwargs = substitute((inputs, kwargs), direct)
        result = getattr(ufunc, method)(*inputs, **kwargs)
        return outs[0] if len(outs) == 1 else result  # `w -= step` leaves `w` a Parameter

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = substitute((args, kwargs), direct)
        return function(*args, **kwargs)

    def __pullback_call__(self, function: Any, arguments: Any) -> Any:
        return function(*map(direct, arguments))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, key: Any) -> Any:
        return self.value[substitute(key, direct)]

    def __setitem__(self, key: Any, new: Any) -> None:
        self.value[key] = new

    def __iter__(self) -> Any:
        return iter(self.value)

    def __len__(self) -> int:
        return len(self._array)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f"Parameter({self._array!r})"
