"""The processor that code is tuned for. Code tuned for one still runs, more slowly, on another."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.ir import types

KIB = 1024


@dataclass(frozen=True)
class Target:
    """Sizes are in bytes, and caches are those of one core."""

    name: str
    vector_bytes: int
    registers: int
    has_fma: bool = True
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    # As LLVM names them, if the code is for another machine than this one.
    triple: str | None = None
    cpu: str | None = None

    @property
    def is_arm(self) -> bool:
        return is_arm(self.triple or platform.machine())

    def lanes(self, element: ir.Type) -> int:
        """How many elements fill a vector register."""
        return self.vector_bytes * 8 // max(types.width(element), 8)


TARGETS = {
    known.name: known
    for known in (
        Target("sse", 16, 16, has_fma=False, l2_bytes=256 * KIB),
        Target("avx2", 32, 16),
        Target("avx512", 64, 32, l2_bytes=1024 * KIB),
        Target("neon", 16, 32, l1_bytes=64 * KIB, l2_bytes=1024 * KIB),
    )
}


_chosen = ContextVar[Target | None]("target", default=None)


def is_arm(machine: str) -> bool:
    return machine.lower().startswith(("aarch64", "arm64"))


@contextmanager
def targeting(other: Target) -> Iterator[None]:
    token = _chosen.set(other)
    try:
        yield
    finally:
        _chosen.reset(token)


def target() -> Target:
    """The host, unless `PULLBACK_TARGET` names another. Its `repr` belongs in every cache key."""
    if chosen := _chosen.get():
        return chosen
    name = os.environ.get("PULLBACK_TARGET")
    if not name:
        return _host()
    if name not in TARGETS:
        raise Unsupported(f"PULLBACK_TARGET is '{name}'; unset it or use {', '.join(TARGETS)}")
    return TARGETS[name]


@cache
def _host() -> Target:
    family = TARGETS[_host_family()]
    return replace(
        family,
        l1_bytes=_cache_bytes(1) or family.l1_bytes,
        l2_bytes=_cache_bytes(2) or family.l2_bytes,
    )


def _host_family() -> str:
    if is_arm(platform.machine()):
        return "neon"
    try:
        with Path("/proc/cpuinfo").open() as lines:
            flags = next((line.split() for line in lines if line.startswith("flags")), [])
    except OSError:
        flags = []
    return "avx512" if "avx512f" in flags else "avx2" if {"avx2", "fma"} <= set(flags) else "sse"


def _cache_bytes(level: int) -> int | None:
    try:
        for entry in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
            found, kind, size = ((entry / f).read_text().strip() for f in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return int(size.removesuffix("K")) * KIB
    except (OSError, ValueError):
        pass
    return None
