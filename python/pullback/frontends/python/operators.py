"""Python's operators, on whatever rewritten code holds."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.frontends.python import lists, natives
from pullback.frontends.python.calls import callee
from pullback.frontends.python.constants import ATOMS, folded, is_record, known, made, needed
from pullback.frontends.python.counterparts import Counterpart
from pullback.frontends.python.items import as_key
from pullback.frontends.python.libraries import Origin, origin_of, users_method
from pullback.frontends.python.natives import Evaluation, NotConstant
from pullback.frontends.python.session import retreat, session
from pullback.frontends.python.stand_ins import as_ours, stand_in
from pullback.frontends.python.syntax import HOOKS, hook
from pullback.frontends.python.templates import Text, shown
from pullback.frontends.python.variables import Assignable
from pullback.trace import sizes
from pullback.trace.dispatch import direct
from pullback.trace.dtypes import BOOL
from pullback.trace.integers import polynomial
from pullback.trace.primitives import astype
from pullback.trace.tracer import Tracer, is_weak

# By the name of its node in the syntax tree, the name of each operator's method.
_ARITHMETIC = {
    "Add": "add",
    "Sub": "sub",
    "Mult": "mul",
    "Div": "truediv",
    "FloorDiv": "floordiv",
    "Mod": "mod",
    "Pow": "pow",
    "MatMult": "matmul",
    "LShift": "lshift",
    "RShift": "rshift",
    "BitAnd": "and",
    "BitOr": "or",
    "BitXor": "xor",
}
_COMPARISONS = {"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne"}
_UNARY = {"USub": "neg", "UAdd": "pos", "Invert": "invert", "Abs": "abs"}
_METHODS = _ARITHMETIC | _COMPARISONS | _UNARY
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _function(method: str) -> Callable[..., Any]:
    return getattr(operator, f"__{method}__")  # type: ignore[no-any-return]


@hook
def binary(name: str, a: Any, b: Any) -> Any:
    if name in ("Is", "IsNot"):
        return _is(a, b) == (name == "Is")
    if name in ("In", "NotIn"):
        return _contains(b, a) if name == "In" else negation(truth(_contains(b, a)))
    method = _METHODS[name]
    if isinstance(a, ATOMS) and isinstance(b, ATOMS):
        return _function(method)(a, b)
    if isinstance(a, str | Text) and (
        name == "Mod" or (name == "Add" and isinstance(b, str | Text))
    ):
        return shown(_function(method), a, b)
    for first, second, special in ((a, b, method), (b, a, _MIRRORED.get(method, f"r{method}"))):
        found = users_method(first, f"__{special}__")
        if found and (result := callee(found)(first, second)) is not NotImplemented:
            return result
    if name == "Mult" and isinstance(a, list | tuple | str) != isinstance(b, list | tuple | str):
        a, b = (needed(x, "repeating a sequence") if _is_weak_tracer(x) else x for x in (a, b))
    if name in ("Div", "FloorDiv", "Mod") and is_weak(a) and is_weak(b):
        _check_divisor(a, b)
    return _applied(_function(method), a, b)


def _is_weak_tracer(value: Any) -> bool:
    return isinstance(value, Tracer) and value.weak


def _check_divisor(a: Any, b: Any) -> None:
    """Python's floats refuse a zero, unlike NumPy's. The tracer sees to integers."""
    if not (polynomial(a) and polynomial(b)):
        session().assume(truth(b), ZeroDivisionError("float division by zero"))


def _applied(function: Callable[..., Any], *operands: Any) -> Any:
    operands = tuple(map(direct, operands))
    if not any(isinstance(x, Tracer | Counterpart) for x in operands):
        return natives.call_pure(function, *operands)
    if not all(isinstance(x, (Tracer, *ATOMS)) for x in operands):
        operands = natives.for_numpy(operands)
    with contextlib.suppress(NotConstant):
        return (evaluation := Evaluation()).traced(evaluation.call(function, operands, {}))
    return made(folded(function(*map(as_ours, operands))))


@hook
def unary(name: str, operand: Any) -> Any:
    if method := users_method(operand, f"__{_METHODS[name]}__"):
        return callee(method)(operand)
    return _applied(_function(_METHODS[name]), operand)


@hook
def in_place(name: str, old: Any, value: Any) -> Any:
    """`old += value`, and its kind."""
    method = f"i{_METHODS[name]}"
    if isinstance(old, Tracer) and not old.is_scalar:
        return _function(method)(old, natives.for_numpy(value))
    if found := users_method(old, f"__{method}__"):
        result = callee(found)(old, value)
        return binary(name, old, value) if result is NotImplemented else result
    if isinstance(old, Tracer) or not hasattr(type(old), f"__{method}__"):
        return binary(name, old, value)
    if isinstance(old, list) and name == "Add":
        HOOKS.extend(old, value)
        return old
    if origin_of(old) is Origin.OURS:
        return _function(method)(old, value)
    natives.call_changing(old, _function(method), old, natives.expanded(value))
    return old


@hook
def update(place: Assignable, name: str, old: Any, value: Any) -> None:
    """`a[i] += value`. Going through the view `a[i]` would write the elements twice."""
    is_view = isinstance(place.holder, Tracer) and isinstance(old, Tracer)
    place.value = in_place(name, old.copied() if is_view else old, value)


def _is(a: Any, b: Any) -> bool:
    world = session().world
    if isinstance(a, ATOMS) or isinstance(b, ATOMS):
        if any(isinstance(x, bool) for x in (a, b)):
            a, b = (
                needed(x, "`is`") if _is_weak_tracer(x) and x.dtype == BOOL else x for x in (a, b)
            )
    elif isinstance(a, Tracer) and isinstance(b, Tracer) and a is not b:
        is_outer = all(world.source_of(x) for x in (a, b)) and not session().eager
        if is_outer or any(alias is b for alias in a.aliases):
            retreat("whether two arrays are one depends on the call")
    else:
        for source in filter(None, map(world.source_of, (a, b))):
            world.guards.pin(source)
    return a is b


def _contains(container: Any, value: Any) -> Any:
    if method := users_method(container, "__contains__"):
        return truth(callee(method)(container, value))
    if isinstance(container := direct(container), Tracer):
        return truth(np.any(container == natives.for_numpy(value)))
    if isinstance(value := known(value), Tracer) and value.is_scalar:
        if isinstance(container, range) and container.step == 1 and value.dtype.kind == "i":
            return truth((value >= container.start) & (value < container.stop))
        if isinstance(container, list | tuple | set | frozenset):
            tests = (truth(binary("Eq", value, item)) for item in HOOKS.iterate(container))
            return functools.reduce(operator.or_, tests, False)
    if isinstance(container, dict):
        return as_key(value) in container
    return natives.call_pure(operator.contains, container, value)


@hook
def truth(value: Any) -> Any:
    """`bool(value)`, which is traced if it is not known yet."""
    if isinstance(value, ATOMS):
        return bool(value)
    if isinstance(value := direct(value), Tracer):
        if not all(map(sizes.is_one, value.shape)):
            return bool(value)
        number = known(value if value.is_scalar else Tracer(value.reshape(()).node))
        return (
            Tracer(astype(number, BOOL).node, weak=True)
            if isinstance(number, Tracer)
            else bool(number)
        )
    for name in ("__bool__", "__len__"):
        if method := users_method(value, name):
            return truth(callee(method)(value))
    if isinstance(value, list):
        return truth(lists.length(value))
    if hasattr(value, "__len__") and not isinstance(value, tuple | dict) and not is_record(value):
        natives.looking_into(value)
    return bool(value)


@hook
def negation(test: Any) -> Any:
    """Of what `truth` gives."""
    return test ^ True if isinstance(test, Tracer) else not test


for _name, _method in (_ARITHMETIC | _COMPARISONS).items():
    stand_in(_function(_method))(functools.partial(binary, _name))
for _name, _method in _UNARY.items():
    stand_in(_function(_method))(functools.partial(unary, _name))
stand_in(abs)(functools.partial(unary, "Abs"))
stand_in(bool)(lambda value=False: truth(value))
