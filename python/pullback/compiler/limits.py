"""The stated limits on input. Each can be raised through the environment."""

import os
from dataclasses import dataclass, fields
from typing import Self

from pullback.dialect.errors import Error, Place
from pullback.passes.declaration import option

GIB = 2**30


class LimitExceeded(Error, ValueError):
    """The input is past one of the stated limits."""


def variable(limit: str) -> str:
    """The environment variable that sets a limit."""
    return f"PULLBACK_MAX_{limit.upper()}"


@dataclass(frozen=True)
class Limits:
    input_bytes: int = option("Size of a file or a text.", default=8 * GIB)
    constant_bytes: int = option("Size of one constant, with a splat spelled out.", default=4 * GIB)
    region_depth: int = option("Regions inside one another.", default=48)
    bracket_depth: int = option("Brackets of any kind inside one another, in text.", default=200)
    seconds: int = option(
        "CPU time for the parser, or one pass of `pullback-opt`, per 100 kB of input or part.",
        default=20,
    )
    memory_bytes: int = option(
        "Memory for the parser, or the passes of `pullback-opt`, beyond 64 times the input's size.",
        default=4 * GIB,
    )
    unrolled_ops: int = option(
        "Operations that one Python loop adds to a trace, where it cannot stay a loop.",
        default=50_000,
    )
    tape_bytes: int = option(
        "What a loop saves for its gradient. Past this it is checkpointed, which is no error.",
        default=2 * GIB,
    )

    @classmethod
    def current(cls) -> Self:
        given = {}
        for field in fields(cls):
            if text := os.environ.get(variable(field.name), "").strip():
                if not text.isdecimal() or not 0 < len(text.lstrip("0")) < 19:
                    raise LimitExceeded(
                        f"{variable(field.name)} must be a positive integer, got '{text}'"
                    )
                given[field.name] = int(text)
        return cls(**given)

    def refusal(self, limit: str, what: str, place: Place | None = None) -> LimitExceeded:
        """The error for `what`, which is past the limit of that name."""
        unit = " bytes" if limit.endswith("_bytes") else ""
        return LimitExceeded(
            f"{what}, past the limit of {getattr(self, limit):,}{unit}; "
            f"set {variable(limit)} to raise it",
            place,
        )

    def seconds_for(self, input_bytes: int) -> int:
        return self.seconds * (1 + input_bytes // 100_000)

    def memory_for(self, input_bytes: int) -> int:
        return self.memory_bytes + 64 * input_bytes
