"""Input as people save it, brought to one form: bytecode, or UTF-8 with Unix line ends."""

import io
import json
import os
import stat
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from pullback.compiler.limits import Limits
from pullback.dialect.errors import BadType, Error, InvalidIR, Place

_BYTECODE = b"ML\xefR"
_HEAD = 4096
_CHUNK = 2**24


class FileError(Error, OSError):
    """A file cannot be read or written."""

    @staticmethod
    def of(failure: OSError, doing: str) -> "FileError":
        kinds: dict[type, type[FileError]]
        kinds = {FileNotFoundError: MissingFile, PermissionError: ForbiddenFile}
        error = kinds.get(type(failure), FileError)(f"{doing}: {failure.strerror}")
        error.errno, error.strerror = failure.errno, failure.strerror
        return error


class MissingFile(FileError, FileNotFoundError):
    """There is no file of that name."""


class ForbiddenFile(FileError, PermissionError):
    """The file's permissions keep us out."""


@dataclass(frozen=True)
class SourceFile:
    name: str
    content: bytes
    limits: Limits

    @classmethod
    def of_path(cls, path: str | os.PathLike[str]) -> Self:
        if not isinstance(path, str | bytes | os.PathLike):
            raise BadType(f"expected the path of a file, got a {type(path).__name__}")
        name = os.fsencode(path).decode(errors="replace")
        if "\n" in name or "\0" in name:
            raise MissingFile(f"cannot open input file {name[:40]!r}: use `parse` for MLIR text")
        try:
            with Path(os.fsdecode(path)).open("rb") as stream:
                return cls.of_stream(stream, name)
        except Error:
            raise
        except OSError as failure:
            raise FileError.of(failure, f"cannot open input file '{name}'") from None

    @classmethod
    def of_stream(cls, stream: IO[bytes], name: str) -> Self:
        limits, status = Limits.current(), os.fstat(stream.fileno())
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        _check_size(name, size, limits)
        content = io.BytesIO()
        content.write(stream.read(_HEAD))
        _check_not_binary(name, content.getvalue())  # before reading all of it
        while content.write(stream.read(_CHUNK)):
            _check_size(name, content.tell(), limits)
        return cls.of_text(content.getvalue(), name)

    @classmethod
    def of_text(cls, text: str | bytes, name: str) -> Self:
        if not isinstance(text, str | bytes):
            raise BadType(f"expected MLIR text, got a {type(text).__name__}; `load` reads files")
        limits = Limits.current()
        _check_size(name, len(text), limits)
        content = text.encode(errors="replace") if isinstance(text, str) else text
        _check_not_binary(name, content[:_HEAD])
        is_bytecode = content.startswith(_BYTECODE)
        return cls(name, content if is_bytecode else _decoded(content).encode(), limits)

    @property
    def is_bytecode(self) -> bool:
        return self.content.startswith(_BYTECODE)

    def place(self, offset: int) -> Place:
        line = self.content.count(b"\n", 0, offset) + 1
        return Place(self.name, line, offset - self.content.rfind(b"\n", 0, offset))

    def line(self, number: int) -> bytes | None:
        """The text of a line, counted from 1."""
        if self.is_bytecode or number < 1:
            return None
        start = 0
        for _ in range(number - 1):
            if not (start := self.content.find(b"\n", start) + 1):
                return None
        end = self.content.find(b"\n", start)
        return self.content[start : end if end >= 0 else None]

    def split(self, marker: bytes) -> list[Self]:
        """The parts between markers, each behind blank lines that keep its line numbers true."""
        if self.is_bytecode:
            return [self]
        parts, lines = [], 0
        for part in self.content.split(marker):
            parts.append(replace(self, content=b"\n" * lines + part))
            lines += part.count(b"\n")
        return parts


def _check_size(name: str, size: int, limits: Limits) -> None:
    if size > limits.input_bytes:
        raise limits.refusal("input_bytes", f"the size of '{name}' reaches {size:,} bytes")


def _check_not_binary(name: str, head: bytes) -> None:
    if not head.startswith(_BYTECODE) and "\0" in _decoded(head):
        raise InvalidIR(f"'{name}' holds binary data that is neither MLIR text nor MLIR bytecode")


def _decoded(content: bytes) -> str:
    """MLIR starts with ASCII as JSON does, so its first four bytes name its Unicode encoding."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace").read()
