"""What a call in rewritten code does instead."""

import collections
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Iterator
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from pullback.dialect.errors import Error, NeedsValue
from pullback.frontends.python import lists, natives
from pullback.frontends.python.constants import ATOMS, folded, is_constant, made, rebuilt
from pullback.frontends.python.libraries import (
    Origin,
    class_attribute,
    is_generated,
    module_of,
    origin_of,
    users_method,
)
from pullback.frontends.python.natives import Evaluation, NotConstant
from pullback.frontends.python.rewriter import rewritten
from pullback.frontends.python.session import (
    Retreat,
    is_limitation,
    is_watching,
    reason_of,
    session,
)
from pullback.frontends.python.stand_ins import (
    METHOD_STAND_INS,
    STAND_INS,
    WHEN_TRACED,
    Function,
    as_ours,
    method_stand_in,
)
from pullback.frontends.python.syntax import HOOKS, hook
from pullback.trace import table
from pullback.trace.dispatch import cells_in, checked_call
from pullback.trace.errors import unmasked
from pullback.trace.primitives import asarray
from pullback.trace.state import untraced
from pullback.trace.tracer import Tracer, apply_function

# The methods of Python's containers that leave them as they are.
_READERS = {
    *("copy", "count", "index", "get", "items", "keys", "values", "most_common", "total"),
    *("union", "intersection", "difference", "issubset", "issuperset", "isdisjoint"),
    *("__contains__", "__getitem__", "__len__"),
}
_CONTAINERS = (list, dict, set, collections.deque, bytearray)
_OPAQUE_BUILTINS = {"open", "input", "exec", "eval", "breakpoint", "globals", "id", "__import__"}
_OPAQUE_PREFIXES = ("load", "save", "read", "set_", "seterr", "fromfile", "genfromtxt", "tofile")
_CONVERSIONS = {"to_numpy", "to_list", "to_dict", "to_frame", "to_series", "to_numeric"}


def enter(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of the user's from Pullback's own code. Its lists may be `Stack`s."""
    if not is_watching():
        return function(*args, **kwargs)
    for argument in (*args, *kwargs.values()):
        natives.owned(argument)
    return callee(session().world.adopt(function))(*args, **kwargs)


def call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The same, with a result that Pullback's own code can take apart."""
    result = enter(function, *args, **kwargs)
    return natives.expanded(result) if is_watching() else result


@hook
def callee(function: Any) -> Function:
    """What to call in the place of `function`."""
    kind = type(function)
    is_bound = kind in (MethodType, BuiltinFunctionType, MethodWrapperType) and not isinstance(
        function.__self__, ModuleType | type(None)
    )
    if is_bound:
        return _method(function, function.__self__)
    if kind is partial:
        args, keywords = map(session().world.adopt, (function.args, function.keywords))
        return partial(callee(session().world.adopt(function.func)), *args, **keywords)
    table.load_support(module_of(function))
    if isinstance(function, collections.abc.Hashable) and (found := STAND_INS.get(function)):
        return found
    if not callable(function):
        return function  # type: ignore[no-any-return]
    if kind is MethodDescriptorType:
        return lambda first, *args, **named: callee(getattr(first, function.__name__))(
            *args, **named
        )
    if method := users_method(function, "__call__"):
        return partial(callee(method), function)
    if kind.__name__ == "CPUDispatcher":  # Numba's
        return callee(function.py_func)
    if kind.__name__ == "_lru_cache_wrapper":
        return partial(_cached, function)
    origin = origin_of(function)
    if origin is not Origin.USER and (found := STAND_INS.get(table.name_of(function))):
        return found
    if kind is FunctionType and origin is not Origin.OURS:
        wraps_users = natives.is_users_function(getattr(function, "__wrapped__", None))
        if is_generated(function):
            return partial(natives.call_pure, function)
        if origin is Origin.USER or (wraps_users and origin is not Origin.OPAQUE):
            return _python(function)
    if isinstance(function, type) and origin is Origin.USER:
        return partial(_construct, function)
    return _library(function, origin)


def _library(function: Any, origin: Origin) -> Function:
    name = getattr(function, "__name__", "")
    if origin is Origin.OURS:
        return partial(natives.call_ours, function)
    if isinstance(function, np.ufunc) or (origin is Origin.NUMERIC and _is_pure(function, name)):
        return partial(call_numeric, function)
    if origin is Origin.PURE and name not in _OPAQUE_BUILTINS:
        if module_of(function).lstrip("_") == "heapq" or name.startswith("insort"):
            return lambda heap, *args: natives.call_changing(heap, function, heap, *args)
        return partial(_call_pure, function)
    return partial(_call_opaque, function)


def _is_pure(function: Any, name: str) -> bool:
    """Of a numerical library's function: whether it leaves files, settings and generators alone."""
    module, plain = module_of(function), getattr(function, "__func__", function)
    is_output = module.startswith("pandas") and name.startswith(("to_", "plot", "hist"))
    if name.startswith(_OPAQUE_PREFIXES) or (is_output and name not in _CONVERSIONS):
        return False
    if module.startswith(("scipy.io", "numpy.testing", "scipy.stats._qmc")) or name == "memmap":
        return False
    return not isinstance(plain, FunctionType) or not natives.takes_a_seed(plain)


def _method(method: Any, receiver: Any) -> Function:
    name = method.__name__
    if name == "numpy" and natives.is_captured_tensor(receiver):
        return lambda **options: (method(**options), natives.elements_of(receiver))[1]
    for classes, choose in METHOD_STAND_INS:
        if isinstance(receiver, classes) and (found := choose(method)):
            return found  # type: ignore[no-any-return]
    if isinstance(method, MethodType):
        function = method.__func__
        if not isinstance(function, FunctionType) or origin_of(function) is Origin.USER:
            return partial(callee(function), receiver)
        origin = origin_of(function)
    elif found := STAND_INS.get(getattr(getattr(method, "__objclass__", None), name, None)):
        return partial(found, receiver)
    else:
        origin = origin_of(getattr(method, "__objclass__", None) or _native_base(receiver))
    if isinstance(receiver, _CONTAINERS) and name not in _READERS:
        return partial(_changing, receiver, method)
    if origin is Origin.NUMERIC and _is_pure(method, name) and not isinstance(receiver, type):
        return partial(_numeric_method, receiver, method)
    if isinstance(receiver, list):
        return partial(_call_pure, lambda items, *args: getattr(items, name)(*args), receiver)
    if not isinstance(receiver, (*ATOMS, tuple, dict)) and origin is Origin.PURE:
        natives.looking_into(receiver)
    if isinstance(receiver, dict):
        return lambda *args: made(method(*map(HOOKS.as_key, args[:1]), *args[1:]))
    return _library(method, origin)


def _native_base(receiver: Any) -> type:
    """The class that a built-in method comes from."""
    kind = receiver if isinstance(receiver, type) else type(receiver)
    bases = [base for base in kind.__mro__ if origin_of(base) is not Origin.USER]
    return bases[0] if bases[1:] or kind is object or kind is receiver else kind


def _changing(receiver: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ in ("extend", "update", "extendleft") and not isinstance(receiver, dict):
        args = tuple([*HOOKS.iterate(items)] for items in args)
    elif method.__name__ in ("update", "remove"):
        args = natives.expanded(args, natives.looking_into)
    elif isinstance(receiver, dict | set):
        args = (*map(HOOKS.as_key, args[:1]), *args[1:])
    kwargs = {key: _wrapped(value) for key, value in kwargs.items()} if "key" in kwargs else kwargs
    return natives.call_changing(receiver, method, *args, **kwargs)


def _numeric_method(receiver: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    if isinstance(receiver, np.ufunc):
        return call_numeric(method, *args, **kwargs)
    in_place = isinstance(receiver, np.ndarray) and name in ("fill", "sort", "put", "resize")
    if in_place or kwargs.get("inplace") or name in ("insert", "pop", "update", "setdiag"):
        return natives.call_changing(receiver, method, *args, **kwargs)
    if isinstance(method, MethodType):
        return call_numeric(method.__func__, receiver, *args, **kwargs)
    natives.looking_into(receiver)
    return call_numeric(method, *args, **kwargs)


def _wrapped(value: Any) -> Any:
    """An argument for a library, which will call it through us if it is a function."""
    is_function = isinstance(value, FunctionType | MethodType | partial | BuiltinFunctionType)
    if not is_function or not (natives.is_users_function(value) or value in STAND_INS):
        return value
    return functools.wraps(value, updated=())(lambda *args, **kwargs: call(value, *args, **kwargs))


def _call_pure(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if getattr(function, "__name__", "") not in ("partial", "wraps", "signature", "update_wrapper"):
        args, kwargs = tuple(map(_wrapped, args)), {k: _wrapped(x) for k, x in kwargs.items()}
    result = natives.call_pure(function, *args, **kwargs)
    if isinstance(result, partial):
        session().bear(result.keywords)
    return result


def call_numeric(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of NumPy's or SciPy's: on values if all are constant, and else traced."""
    if not isinstance(function, FunctionType | type | np.ufunc):
        natives.looking_into(function)
    args, kwargs = natives.for_numpy((args, kwargs))
    is_traceable = isinstance(function, collections.abc.Hashable) and bool(table.lookup(function))
    is_traceable |= isinstance(getattr(function, "__self__", None), np.ufunc)
    calls_back = any(map(natives.is_users_function, (*args, *kwargs.values())))
    if not (is_traceable and calls_back):
        evaluation = Evaluation(is_constant if is_traceable else natives.has_value)
        with contextlib.suppress(NotConstant), _by_name(function):
            result = _evaluated(evaluation, function, args, kwargs)
            if not (is_traceable and evaluation.has_views(result)):
                return evaluation.traced(result)
    if not is_traceable and (found := _traced_version(function, args)):
        return natives.call_ours(partial(checked_call, found[0], found[1], kwargs, function))
    if not is_traceable and module_of(function).startswith("scipy"):
        return _call_scipy(function, args, kwargs)
    args, kwargs = tuple(map(_wrapped, args)), {k: _wrapped(x) for k, x in kwargs.items()}
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        inputs = (asarray(x) if isinstance(x, list | tuple) else x for x in args[:1])
        rest = args[1:] if hasattr(function, "__self__") else map(_operand, args[1:])
        return made(function(*inputs, *rest, **kwargs))
    if is_traceable:
        return made(folded(natives.surfaced(partial(apply_function, function, args, kwargs))))
    return made(function(*args, **kwargs))


@contextlib.contextmanager
def _by_name(function: Any, symptoms: Any = NeedsValue) -> Iterator[None]:
    """Names the function of SciPy's in which a traced array was asked for its value."""
    try:
        yield
    except symptoms as error:
        if not module_of(function).startswith("scipy"):
            raise
        raise table.untraceable(table.name_of(function)) from error


def _call_opaque(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_traced = not all(map(natives.has_value, cells_in((args, kwargs))))  # type: ignore[arg-type]
    with _by_name(function, (NeedsValue, TypeError) if is_traced else NeedsValue):
        return natives.call_opaque(function, *args, **kwargs)


def _evaluated(
    evaluation: Evaluation, function: Function, args: Any, kwargs: Any, *, strict: bool = False
) -> Any:
    convert = partial(_on_values, strict=strict)
    named = {name: convert(value) for name, value in kwargs.items()}
    return evaluation.call(function, tuple(map(convert, args)), named)


def call_on_constants(function: Function, args: Any, kwargs: Any) -> Any:
    """Calls a library's own function. Raises `NotConstant` where it would meet a traced array."""
    evaluation, given = Evaluation(natives.has_value), natives.for_numpy((args, kwargs))
    return evaluation.traced(_evaluated(evaluation, function, *given, strict=True))


def _traced_version(function: Any, args: Any) -> tuple[Function, Any] | None:
    """What serves for a library's function, callable object or method, and its arguments."""
    if (ours := as_ours(function)) is not function:
        return ours, args
    if hasattr(function, "__name__") and (found := WHEN_TRACED.get(table.name_of(function))):
        return found, args
    receiver, rest = getattr(function, "__self__", None), args
    if args and class_attribute(type(args[0]), getattr(function, "__name__", "")) is function:
        receiver, *rest = args
    if (ours := as_ours(receiver)) is not receiver:
        return getattr(ours, function.__name__), rest
    return None


def _call_scipy(function: Any, args: Any, kwargs: Any) -> Any:
    """Much of SciPy is Python over NumPy's functions, which is traced as it stands."""
    method = class_attribute(type(function), "__call__")
    try:
        if isinstance(function, type):
            return _construct(function, *args, **kwargs)
        if isinstance(function, FunctionType):
            return _python(function)(*args, **kwargs)
        if isinstance(method, FunctionType):
            return _python(method)(function, *args, **kwargs)
        return made(function(*args, **kwargs))
    except (Exception, Retreat) as error:
        if not isinstance(unmasked(reason_of(error)), Error) and not is_limitation(error):
            raise
        raise table.untraceable(table.name_of(function)) from reason_of(error)


def _operand(value: Any) -> Any:
    return asarray(value) if isinstance(value, list | tuple) else value


def _on_values(value: Any, *, strict: bool) -> Any:
    """A function of the user's, for a library that computes with ordinary arrays."""
    if not natives.is_users_function(value):
        return value

    def plainly(*args: Any, **kwargs: Any) -> Any:
        result = call(value, *made(args), **made(kwargs))
        evaluation = Evaluation(natives.has_value)
        evaluation.allow_writes()
        try:
            return evaluation.plain(result)
        except NotConstant:
            if strict:
                raise
            return result

    return functools.wraps(value, updated=())(plainly)


def _cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function with a cache has promised that its arguments decide its result."""
    try:
        args, kwargs = Evaluation().plain((args, kwargs))
    except NotConstant:
        return callee(function.__wrapped__)(*args, **kwargs)
    with untraced():
        result = function(*args, **kwargs)
    return session().world.adopt(result)


def _python(function: FunctionType) -> Function:
    world, is_users = session().world, origin_of(function) is Origin.USER
    defaults, named = function.__defaults__, function.__kwdefaults__
    if is_users and not any(map(session().is_born, function.__closure__ or ())):
        source = world.guards.root(function)  # a notebook reloads a function by changing its code
        world.guards.add("{}.__code__ is {}", source, function.__code__)
        if defaults:
            world.guards.add("{}.__defaults__ is {}", source, defaults)
    if defaults and is_users:
        defaults = rebuilt(defaults, [*map(world.adopt, defaults)])
    if named and is_users:
        named = {name: world.adopt(value) for name, value in named.items()}
    if (replacement := rewritten(function)) is None:
        return partial(HOOKS.call_without_source, function, defaults, named)
    replacement.__defaults__, replacement.__kwdefaults__ = defaults, named
    if function.__code__.co_flags & (inspect.CO_GENERATOR | inspect.CO_VARKEYWORDS):
        return partial(_bearing, replacement)
    return replacement


def _bearing(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    return session().bear(result) if inspect.isgenerator(result) else result


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if issubclass(kind, BaseException):
        return kind(*args, **kwargs)
    new, initialize = class_attribute(kind, "__new__"), class_attribute(kind, "__init__")
    new = getattr(new, "__func__", new)
    if (
        isinstance(new, FunctionType)
        and not is_generated(new)
        and origin_of(new) is not Origin.PURE
    ):
        instance = _python(new)(kind, *args, **kwargs)
    elif issubclass(kind, tuple):
        return kind(*args, **kwargs)
    elif new is object.__new__ or (
        issubclass(kind, _CONTAINERS) and users_method(kind, "__init__")
    ):
        instance = kind.__new__(kind)
    else:
        return _library(kind, origin_of(_native_base(kind)))(*args, **kwargs)
    if isinstance(instance, kind):
        session().bear(instance)
        if isinstance(initialize, FunctionType) and is_generated(initialize):
            _initialize_record(instance, initialize, args, kwargs)
        elif isinstance(initialize, FunctionType) and origin_of(initialize) is Origin.NUMERIC:
            _python(initialize)(instance, *args, **kwargs)
        elif initialize is not object.__init__ or (new is object.__new__ and (args or kwargs)):
            callee(initialize)(instance, *args, **kwargs)
    return instance


class _Blank:
    """Takes the place of a dataclass in its `__init__`, so that `__post_init__` is rewritten."""

    def __post_init__(self, *given: Any) -> None:
        vars(self)["__post_init__"] = given


def _initialize_record(instance: Any, initialize: FunctionType, args: Any, kwargs: Any) -> None:
    given = inspect.signature(initialize).bind_partial(None, *args, **kwargs).arguments
    for field in dataclasses.fields(instance):
        is_left_out = field.init and field.name not in given
        if is_left_out and field.default_factory is not dataclasses.MISSING:
            kwargs = {**kwargs, field.name: callee(field.default_factory)()}
    initialize(blank := _Blank(), *args, **kwargs)
    later = vars(blank).pop("__post_init__", None)
    for name, value in vars(blank).items():
        object.__setattr__(instance, name, value if name in given else made(value))
    if later is not None:
        callee(type(instance).__post_init__)(instance, *later)


@method_stand_in(list)
def _list_method(method: Any) -> Function | None:
    items = method.__self__
    if isinstance(method, MethodType) or method.__name__ not in ("append", "extend", "copy"):
        return None
    if method.__name__ == "copy":
        return partial(lists.item, items, slice(None))
    append = partial(lists.append, items)
    return append if method.__name__ == "append" else partial(HOOKS.extend, items)


@method_stand_in(Tracer)
def _tracer_method(method: Any) -> Function:
    return partial(natives.call_ours, method)
