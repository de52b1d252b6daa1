"""Functions with no source, as from `exec` or a plain prompt, which run as they are.

They get stand-ins for their globals and cells. Their own loops and branches are Python's.
"""

import builtins
import dis
import functools
import operator
import random
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from pullback.frontends.python import lists, natives
from pullback.frontends.python.calls import call
from pullback.frontends.python.constants import made
from pullback.frontends.python.libraries import Origin, origin_of
from pullback.frontends.python.session import is_watching, session
from pullback.frontends.python.source import nested_codes
from pullback.frontends.python.syntax import hook
from pullback.frontends.python.variables import in_cell, in_namespace

_UNSEEN_WRITES = {"STORE_GLOBAL", "DELETE_GLOBAL", "DELETE_ATTR"}
_WATCHED_BUILTINS = {"print", "open", "input", "isinstance"}


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(__name__=real.get("__name__", "__main__"), __builtins__=builtins)
        self.real = real

    def __missing__(self, name: str) -> Any:
        if not is_watching():  # in a hook, say
            return self.real[name]
        if name not in self.real and name not in _WATCHED_BUILTINS:
            raise KeyError(name)
        return _exposed(in_namespace(self.real, name).value)


class _Proxy:
    """A module or an object from outside, all of whose uses go through the hooks."""

    __slots__ = ("_real",)

    def __init__(self, real: Any) -> None:
        object.__setattr__(self, "_real", real)

    def __getattribute__(self, name: str) -> Any:
        return _through(getattr, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _through(setattr, self, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _through(_real(self), *args, **kwargs)


_PROTOCOLS: dict[str, Any] = {"len": len, "iter": iter, "bool": bool, "float": float, "str": str}
for _name in ("getitem", "setitem", "add", "sub", "mul", "truediv", "matmul", "neg", "eq"):
    _PROTOCOLS[_name] = getattr(operator, _name)
for _name, _function in _PROTOCOLS.items():
    setattr(_Proxy, f"__{_name}__", lambda *args, _function=_function: _through(_function, *args))


def _real(value: Any) -> Any:
    return object.__getattribute__(value, "_real") if type(value) is _Proxy else value


def _through(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call from such code, as rewritten code would make it."""
    result = call(function, *map(_real, args), **{key: _real(x) for key, x in kwargs.items()})
    return _exposed(result) if is_watching() else result


def _exposed(value: Any) -> Any:
    """A stand-in, as code that is not rewritten can use it."""
    if type(value) is _Proxy or isinstance(value, type | np.ufunc):
        return value
    is_foreign = session().world.is_foreign(value)
    if isinstance(value, (ModuleType, *natives.GENERATORS, random.Random)):
        return _Proxy(value)
    if is_foreign and (origin_of(value) is Origin.USER or isinstance(value, SimpleNamespace)):
        return _Proxy(value)
    is_theirs = callable(value) and origin_of(getattr(value, "__func__", value)) is not Origin.OURS
    if is_theirs and not session().is_born(value):
        return functools.wraps(value, updated=())(lambda *a, **k: _through(value, *a, **k))
    if type(value) in (tuple, list) and any(map(session().world.is_foreign, lists.read([*value]))):
        return type(value)(map(_exposed, lists.expanded([*value])))
    return natives.expanded(value, _look)


def _look(value: Any) -> None:
    """Comes before such code gets an object, deep in a container, whose methods it may call."""
    trace = session()
    if trace.world.is_foreign(value) and origin_of(value) is Origin.USER:
        trace.commit_to(f"a {type(value).__name__} in a function that has no source")
    elif origin_of(value) is not Origin.OURS:
        natives.looking_into(value)


def _writes_unseen(function: FunctionType) -> bool:
    free = set(function.__code__.co_freevars)
    return any(
        step.opname in _UNSEEN_WRITES or (step.opname == "STORE_DEREF" and step.argval in free)
        for code in nested_codes(function.__code__)
        for step in dis.get_instructions(code)
    )


@hook
def call_without_source(
    function: FunctionType, defaults: Any, named: Any, /, *args: Any, **kwargs: Any
) -> Any:
    with session().without_source(function.__name__):
        if _writes_unseen(function):
            return natives.call_opaque(function, *args, **kwargs)
        twin = _twin(function, defaults, named)
        named = {name: _exposed(value) for name, value in kwargs.items()}
        return made(_real(twin(*map(_exposed, args), **named)))


def _twin(function: FunctionType, defaults: Any, named: Any) -> FunctionType:
    namespace, cells = function.__globals__, function.__closure__ or ()
    if not isinstance(namespace, _Globals):
        namespace = _Globals(namespace)
        names = function.__code__.co_freevars
        cells = tuple(map(_cell, cells, names))
    twin = FunctionType(function.__code__, namespace, function.__name__, defaults, cells)
    twin.__kwdefaults__ = named
    return twin


def _cell(cell: CellType, name: str) -> CellType:
    try:
        return CellType(_exposed(in_cell(cell, name).value))
    except NameError:
        return CellType()
