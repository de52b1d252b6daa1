"""The errors that Pullback raises. They hold plain data, so they outlive the IR they describe."""

import re
from typing import NamedTuple, Self

from mlir import ir


class Place(NamedTuple):
    """A position in a source file."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")

    @classmethod
    def of(cls, location: ir.Location) -> "Place | None":
        """The innermost file position that `location` holds."""
        if location.is_a_file():
            return cls(location.filename, location.start_line, location.start_col)
        if location.is_a_name():
            return cls.of(location.child_loc)
        if location.is_a_callsite():
            return cls.of(location.callee) or cls.of(location.caller)
        if location.is_a_fused():
            return next(filter(None, map(cls.of, location.locations)), None)
        return None


class Error(Exception):
    """The base of every error that Pullback raises."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message

    @classmethod
    def parse(cls, text: str) -> Self:
        # The inverse of `str`, for the messages that compiled code holds.
        if found := re.fullmatch(r"(.+?):(\d+)(?::(\d+))?: (.*)", text, re.DOTALL):
            return cls(found[4], Place(found[1], int(found[2]), int(found[3] or 0)))
        return cls(text)

    @classmethod
    def at(cls, op: ir.Operation, message: str) -> Self:
        return cls(message, Place.of(op.location))


class InvalidIR(Error, ValueError):
    """The IR, or what a pass was asked to do with it, is malformed."""


class Unsupported(Error, NotImplementedError):
    """The program is well formed, but Pullback cannot transform or run it."""
