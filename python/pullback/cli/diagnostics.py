"""Diagnostics as `mlir-opt` shows them, and the `expected-error` comments that test them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pullback.dialect.errors import Place


class Diagnostic(NamedTuple):
    severity: str
    message: str
    place: Place | None = None

    def render(self, name: str, lines: list[str]) -> str:
        """With the source line and a caret, if the place is in the file `name` of these lines."""
        head = f"{self.severity}: {self.message}\n"
        if self.place is None:
            return head
        file, line, column = self.place
        if file != name or not 0 < line <= len(lines):
            return f"{self.place}: {head}"
        return f"{self.place}: {head}{lines[line - 1]}\n{' ' * (column - 1)}^\n"


_EXPECTATION = re.compile(
    r"expected-(error|note|remark|warning)(-re)? *"
    r"(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}$"
)


@dataclass
class _Expectation:
    severity: str
    text: str
    pattern: str
    line: int | None
    place: Place
    met: bool = False


def _expectations(name: str, lines: list[str]) -> Iterator[_Expectation]:
    found = {n: m for n, line in enumerate(lines, 1) if (m := _EXPECTATION.search(line.rstrip()))}
    for number, match in found.items():
        severity, is_regex, where, text = match.groups()
        line: int | None = number
        if where in ("above", "below"):
            step, target = (-1 if where == "above" else 1), number
            while target in found:
                target += step
            line = target
        elif where:
            line = None if where == "unknown" else number + int(where)
        parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
        pattern = "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts))
        yield _Expectation(severity, text, pattern, line, Place(name, number, match.start() + 1))


def unexpected(name: str, lines: list[str], emitted: list[Diagnostic]) -> list[Diagnostic]:
    """An error for each difference between `emitted` and what the comments in `lines` expect."""
    expectations = list(_expectations(name, lines))
    errors = []
    for severity, message, place in emitted:
        line = place.line if place else None
        matches = [
            expected
            for expected in expectations
            if (expected.severity, expected.line) == (severity, line)
            and re.search(expected.pattern, message)
        ]
        if matches:
            next((expected for expected in matches if not expected.met), matches[0]).met = True
        else:
            errors.append(Diagnostic("error", f"unexpected {severity}: {message}", place))
    return errors + [
        Diagnostic("error", f'expected {e.severity} "{e.text}" was not produced', e.place)
        for e in expectations
        if not e.met
    ]
