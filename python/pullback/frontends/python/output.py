"""Strings that show traced values, and `print`, logging and warnings when the code runs."""

import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.dialect.errors import Place, user_place, users_frame
from pullback.frontends.python.calls import callee
from pullback.frontends.python.iteration import iterate
from pullback.frontends.python.journal import journal
from pullback.frontends.python.libraries import users_method
from pullback.frontends.python.session import session
from pullback.frontends.python.stand_ins import method_stand_in, stand_in
from pullback.frontends.python.syntax import hook
from pullback.frontends.python.templates import Blueprint, Filling, shown
from pullback.trace.callbacks import call_python

_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
_LEVELS = ("debug", "info", "warning", "error", "critical")


def _text(function: Callable[..., str], *args: Any, **kwargs: Any) -> Any:
    """`str(value)` and its kind, through the methods that the user's class has for them."""
    names = {format: "format str repr", str: "str repr", repr: "repr"}.get(function, "")
    for name in names.split() if args else ():
        if method := users_method(args[0], f"__{name}__"):
            return callee(method)(args[0], *(args[1:] or [""]) if name == "format" else ())
    return shown(function, *args, **kwargs)


for _function in (str, repr, format, ascii, np.array2string, np.array_str, np.array_repr):
    stand_in(_function)(partial(_text, _function))


@hook
def formatted(value: Any, conversion: int, spec: Any) -> Any:
    return _text(format, _text(_CONVERSIONS[conversion], value) if conversion > 0 else value, spec)


@hook
def joined(*parts: Any) -> Any:
    return shown("".join, parts)


@method_stand_in(str)
def _string_method(method: Any) -> Callable[..., Any] | None:
    if method.__name__ == "join":
        return lambda parts: shown(method, (*iterate(parts),))
    return partial(shown, method) if method.__name__ == "format" else None


def _emit(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """Makes a call for its output, with the values of the arguments, in its turn."""
    trace, template = session(), Blueprint(shows=True)
    if trace.plan.snapshot:
        return
    arguments = template.of((args, kwargs))

    def run(*values: Any) -> None:
        given, named = arguments(Filling([value.copy() for value in values]))
        journal().show(lambda: function(*given, **named))

    if trace.may_act_now() and (values := template.values()) is not None:
        run(*values)
    else:
        trace.has_deferred = True
        call_python(run, template.leaves)


@stand_in(print)
def _print(*values: Any, **options: Any) -> None:
    texts = (
        _text(str, x) if users_method(x, "__str__") or users_method(x, "__repr__") else x
        for x in values
    )
    _emit(print, *texts, **options)


def _log(logger: logging.Logger, level: int, message: Any, /, *args: Any, **kwargs: Any) -> None:
    frame, place = users_frame(), user_place() or Place("", 0, 0)
    name = frame and frame.f_code.co_name

    def log(level: int, message: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs or (logger is logging.root and not logger.handlers):
            (logging.log if logger is logging.root else logger.log)(level, message, *args, **kwargs)
        elif logger.isEnabledFor(level):  # with the user's line, where ours is running
            record = (logger.name, level, place.file, place.line, message, args, None, name)
            logger.handle(logger.makeRecord(*record))

    _emit(log, level, message, *args, **kwargs)


@method_stand_in(logging.Logger)
def _logger_method(method: Any) -> Callable[..., Any] | None:
    logger, name = method.__self__, method.__name__
    if source := session().world.source_of(logger):
        session().world.guards.pin(source)
    if name in _LEVELS:
        return partial(_log, logger, getattr(logging, name.upper()))
    return partial(_log, logger) if name == "log" else None


for _name in _LEVELS:
    stand_in(getattr(logging, _name))(partial(_log, logging.root, getattr(logging, _name.upper())))
stand_in(logging.log)(partial(_log, logging.root))
stand_in(logging.getLogger)(logging.getLogger)


@stand_in(warnings.warn)
def _warn(message: Any, category: Any = UserWarning, *others: Any, **options: Any) -> None:
    frame, (file, line, _) = users_frame() or sys._getframe(), user_place() or ("", 0, 0)
    seen = frame.f_globals.setdefault("__warningregistry__", {})
    module = frame.f_globals.get("__name__")
    _emit(lambda text: warnings.warn_explicit(text, category, file, line, module, seen), message)
