"""Indexing by integers and by slices of a static axis."""

import operator
from typing import Any

import numpy as np

from pullback.trace.errors import BadIndex, NotTraceable
from pullback.trace.layout import Box, Window, read_box, write_box
from pullback.trace.primitives import asarray
from pullback.trace.sizes import as_position, wrap_position
from pullback.trace.table import implements, member
from pullback.trace.tracer import Tracer


def _box(a: Tracer, key: Any) -> Box:
    entries = () if key is ... else key if isinstance(key, tuple) else (key,)
    if len(entries) > a.ndim:
        raise BadIndex(f"too many indices for an array of rank {a.ndim}")
    box: list[Any] = [Window(0, size) for size in a.shape]
    for axis, entry in enumerate(entries):
        if not isinstance(entry, slice):
            box[axis] = wrap_position(as_position(entry), a.shape[axis], axis)
        elif (chosen := range(a.shape[axis])[entry]).step > 0:
            box[axis] = Window(chosen.start, len(chosen), chosen.step)
        else:
            raise NotTraceable("a slice with a negative step cannot be traced")
    return box


@implements(operator.getitem)
def getitem(a: Tracer, key: Any) -> Tracer:
    box = _box(a, key)
    piece = read_box(a, box)
    if not piece.shape:
        return piece
    return piece.viewing(a, lambda a: read_box(a, box), lambda a, new: write_box(a, box, new))


@implements(operator.setitem)
def assigned(a: Tracer, key: Any, value: Any) -> Tracer:
    """What `a` holds after `a[key] = value`."""
    return write_box(a, _box(a, key), asarray(value))


@implements(np.copy)
@member("copy")
def copy(a: Any) -> Tracer:
    return Tracer(asarray(a).node)
