"""The CPU quota that Linux's control groups give a process, as a container has.

This is native code, since an exported function has no Python to ask.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pullback.passes.builders.native.addresses import is_null, pointer, word
from pullback.passes.builders.native.calls import call_c, libc
from pullback.passes.builders.native.memory import Pointer, Variable, c_string, on_stack
from pullback.passes.builders.native.statements import as_long_as, ceil_div, when
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant, minimum

MEMBERSHIPS, MOUNT = "/proc/self/cgroup", "/sys/fs/cgroup"
_LINE_BYTES = 4096


def within_quota(cores: Expr) -> Expr:
    """`cores`, or fewer if a group of this process gets less time than they have, rounded up."""
    allowed, line = Variable(cores), _buffer(_LINE_BYTES)
    with _opened(c_string(MEMBERSHIPS)) as file, as_long_as(lambda: _read_line(file, line)):
        # A line is `number:controllers:group`, and version 2 names no controllers.
        line.put(call_c("strcspn", word(), line, c_string("\n")), _int(0, 8))
        colon = _find(line, ":/")
        with when(~is_null(colon.address)):
            group = colon.at(1)
            colon.put(0, _int(ord(","), 8))
            with when(colon.get(-1).eq(ord(":"))):
                _apply_quotas(allowed, MOUNT, group, ["cpu.max"])
            controller = _find(line, "cpu,").to_word()
            with when(controller.ne(0) & (controller < colon.to_word())):
                files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
                _apply_quotas(allowed, f"{MOUNT}/cpu", group, files)
    return allowed.value


def _apply_quotas(allowed: Variable, mount: str, group: Pointer, files: Sequence[str]) -> None:
    """The `files` of a group hold its quota and then its period, and it is bound by its parents'.

    A container may have its own group mounted as the root, under whose name nothing is found.
    """
    path, numbers = _buffer(len(os.fsencode(mount)) + 2 * _LINE_BYTES), _buffer(2 * _LINE_BYTES)
    end = Variable(group.at(_length(group)).address)
    with as_long_as(lambda: ~is_null(end.value)):
        Pointer(end.value, group.element).put(0, _int(0, 8))
        numbers.put(0, _int(0, 8))
        for name in files:
            call_c("strcpy", pointer(), path, c_string(mount))
            for part in (group, c_string(f"/{name}")):
                call_c("strcat", pointer(), path, part)
            with _opened(path) as file:
                _read_line(file, numbers.at(_length(numbers)))
        rest = on_stack(1, pointer())
        quota = call_c("strtol", word(), numbers, rest, _int(10))
        period = call_c("atol", word(), rest.get())
        with when((quota > 0) & (period > 0)):  # no quota is "max", or -1
            allowed.value = minimum(allowed.value, ceil_div(quota, period))
        end.value = call_c("strrchr", pointer(), group, _int(ord("/")))


@contextmanager
def _opened(path: Pointer) -> Iterator[Expr]:
    """The block runs only if the file can be read."""
    file = call_c("fopen", pointer(), path, c_string("re"))
    with when(~is_null(file)):
        yield file
        libc("fclose", file)


def _read_line(file: Expr, line: Pointer) -> Expr:
    return ~is_null(call_c("fgets", pointer(), line, _int(_LINE_BYTES), file))


def _find(text: Pointer, part: str) -> Pointer:
    return Pointer(call_c("strstr", pointer(), text, c_string(part)), text.element)


def _length(text: Pointer) -> Expr:
    return Expr(call_c("strlen", word(), text))


def _buffer(size: int) -> Pointer:
    return on_stack(size, types.integer(8))


def _int(value: int, bits: int = 32) -> Expr:
    return constant(value, types.integer(bits))
