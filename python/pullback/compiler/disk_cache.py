"""Compiled code on disk, so that another process need not compile it again.

The cache holds machine code, so it is used only if nobody else can write to it. Whatever goes
wrong with it costs a compile, never an error.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import mlir._mlir_libs

from pullback import compiler, dialect, passes, runtime
from pullback.compiler.artifact import Artifact
from pullback.compiler.codegen import host
from pullback.compiler.limits import LimitExceeded
from pullback.passes.cpu.target import target

DEFAULT_BYTES = 2**30
_SUFFIX = ".pullback"
_DIGEST_BYTES = hashlib.sha256().digest_size


def cached(key: str, build: Callable[[], Artifact]) -> Artifact:
    """The artifact for `key`, on this processor and with this compiler."""
    capacity = _capacity()
    folder = _folder() if capacity else None
    if folder is None:
        return build()
    name = hashlib.sha256(repr((key, _compiler(), host(), target())).encode()).hexdigest()
    path = folder / (name + _SUFFIX)
    if (found := _read(path)) is not None:
        return found
    artifact = build()
    if artifact.size < capacity:
        with contextlib.suppress(OSError):
            _write(path, artifact.to_bytes())
            _evict(folder, capacity)
    return artifact


def _capacity() -> int:
    text = os.environ.get("PULLBACK_CACHE_BYTES", "").strip()
    if text and not text.isdecimal():
        raise LimitExceeded(f"PULLBACK_CACHE_BYTES must be a number of bytes, got '{text}'")
    return int(text or DEFAULT_BYTES)


def _folder() -> Path | None:
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME", ""))
        if not home.is_absolute():  # the specification says to ignore a relative one
            home = Path("~/.cache")
        folder = Path(os.environ.get("PULLBACK_CACHE_DIR") or home / "pullback").expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.stat()) else None
    except (OSError, RuntimeError):  # the latter, if there is no home
        return None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


@cache
def _compiler() -> list[tuple[str, int, int]]:
    """Identifies the code that generates code. A version number would miss an edited checkout."""
    folders = (*dialect.__path__, *passes.__path__, *compiler.__path__, *runtime.__path__)
    files = [file for folder in folders for file in _sources(folder)]
    with os.scandir(Path(mlir._mlir_libs.__file__).parent) as listing:
        files += [file for file in listing if file.name.startswith("libMLIR")]
    return sorted((file.path, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    """`Path.rglob` is several times slower, and every first call waits for this."""
    with os.scandir(folder) as listing:
        for entry in listing:
            if entry.name.endswith(".py"):
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


def _digest(path: Path, payload: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode())
    digest.update(payload)
    return digest.digest()


def _read(path: Path) -> Artifact | None:
    try:
        with path.open("rb") as file:
            is_private = _is_private(os.fstat(file.fileno()))
            digest, payload = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if not is_private or digest != _digest(path, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return Artifact.from_bytes(payload)


def _write(path: Path, payload: bytes) -> None:
    """A reader sees the whole entry or none. What a killed writer leaves is evicted in time."""
    descriptor, scratch = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines([_digest(path, payload), payload])
        Path(scratch).replace(path)
    finally:
        Path(scratch).unlink(missing_ok=True)


def _evict(folder: Path, capacity: int) -> None:
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(_SUFFIX)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        capacity -= status.st_size
        if capacity < 0:
            Path(path).unlink(missing_ok=True)
