"""Running compiled code on PyTorch's own threads, so that two pools do not compete for cores."""

import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from pullback.compiler.externals import address_of
from pullback.passes.cpu.library.pool import USE_OPENMP

_PROCESS = os.getpid()  # OpenMP's threads do not survive a fork
_OPENMP = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@functools.cache
def _switch() -> Callable[[object], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address_of(USE_OPENMP))


@contextmanager
def on_its_threads() -> Iterator[None]:
    _switch()(_OPENMP if os.getpid() == _PROCESS else None)
    try:
        yield
    finally:
        _switch()(None)
