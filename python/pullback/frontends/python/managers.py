"""`with` and `match`."""

import contextlib
import warnings
from typing import Any

import numpy as np

from pullback.frontends.python import natives
from pullback.frontends.python.attributes import attribute
from pullback.frontends.python.branches import catching
from pullback.frontends.python.calls import callee
from pullback.frontends.python.constants import needed, rebuilt
from pullback.frontends.python.libraries import Origin, origin_of
from pullback.frontends.python.session import Retreat, is_limitation
from pullback.frontends.python.syntax import hook
from pullback.trace.tracer import Tracer

# These matter only while the body is traced.
_SETTINGS = (np.errstate, warnings.catch_warnings, contextlib.nullcontext)


@hook
@contextlib.contextmanager
def managed(manager: Any) -> Any:
    if isinstance(manager, _SETTINGS) or origin_of(manager) is Origin.OURS:
        with manager as value:
            yield value
        return
    leave = attribute(manager, "__exit__")
    value = callee(attribute(manager, "__enter__"))()
    try:
        with catching():  # the manager may swallow an exception
            yield value
    except BaseException as error:
        is_ours = is_limitation(error)
        with contextlib.suppress(*[Retreat, Exception] * is_ours):
            is_swallowed = callee(leave)(type(error), error, error.__traceback__)
        if is_ours or not is_swallowed:
            raise
    else:
        callee(leave)(None, None, None)


@hook
def subject(value: Any) -> Any:
    """What the patterns of a `match`, which Python applies itself, can look into."""
    if isinstance(value, Tracer):
        return needed(value, "`match`")
    if isinstance(value, tuple):
        return rebuilt(value, [*map(subject, value)])
    return natives.expanded(value, natives.looking_into)
