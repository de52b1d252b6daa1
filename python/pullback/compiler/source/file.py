"""Input as people save it, brought to one form: bytecode, or UTF-8 with Unix line ends."""

import codecs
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
_MARKS = {  # UTF-32's first: its little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
class Source:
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
        chunks = [stream.read(_HEAD)]
        _encoding(name, chunks[0])  # refuses junk before reading all of it
        total = len(chunks[0])
        while chunk := stream.read(max(size - total, _CHUNK)):
            chunks.append(chunk)
            _check_size(name, total := total + len(chunk), limits)
        return cls.of_text(b"".join(chunks), name)

    @classmethod
    def of_text(cls, text: str | bytes, name: str) -> Self:
        if not isinstance(text, str | bytes):
            raise BadType(f"expected MLIR text, got a {type(text).__name__}; `load` reads files")
        limits = Limits.current()
        _check_size(name, len(text), limits)
        content = text.encode(errors="replace") if isinstance(text, str) else text
        encoding = _encoding(name, content[:_HEAD])
        if encoding is None:
            return cls(name, content, limits)
        if encoding != "utf-8" or not content.isascii():  # the bindings take only valid UTF-8
            content = content.decode(encoding, errors="replace").encode()
        content = content.removeprefix(codecs.BOM_UTF8)
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return cls(name, content, limits)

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


def _encoding(name: str, head: bytes) -> str | None:
    """The encoding of a text that starts with `head`, or None for bytecode."""
    if head.startswith(_BYTECODE):
        return None
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if b"\0" not in head:
        return "utf-8"
    for encoding in ("utf-16-le", "utf-16-be"):
        start = head[:4].decode(encoding, errors="replace")
        if start.isascii() and "".join(start.split()).isprintable():
            return encoding
    raise InvalidIR(f"'{name}' holds binary data that is neither MLIR text nor MLIR bytecode")
