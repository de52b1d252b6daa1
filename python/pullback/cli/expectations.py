"""`--verify-diagnostics`: comments such as `expected-error @+1 {{text}}` test diagnostics."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pullback.compiler.source.diagnostics import Diagnostic
from pullback.compiler.source.file import SourceFile
from pullback.dialect.errors import InvalidIR, Place

_COMMENT = re.compile(
    r"expected-(error|note|remark|warning)(-re)? *"
    r"(?:@([+-]\d{1,9}|above|below|unknown))? *\{\{(.*)\}\}\s*$"
)


@dataclass
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    place: Place
    met: bool = False


def differences(
    source: SourceFile, emitted: list[Diagnostic], only_expected: bool
) -> list[Diagnostic]:
    """An error for each difference between `emitted` and what the comments of `source` expect."""
    expectations = list(_expectations(source))
    errors = []
    for severity, message, place in emitted:
        if severity == "note" and message.startswith("see current operation"):
            continue
        matches = [
            expected
            for expected in expectations
            if (expected.severity, expected.line) == (severity, place and place.line)
            and (place is None or place.file == source.name)
            and expected.pattern.search(message)
        ]
        if matches:
            next((expected for expected in matches if not expected.met), matches[0]).met = True
        elif not only_expected:
            errors.append(Diagnostic("error", f"unexpected {severity}: {message}", place))
    for expected in expectations:
        if not expected.met:
            message = f'expected {expected.severity} "{expected.text}" was not produced'
            errors.append(Diagnostic("error", message, expected.place))
    return errors


def _expectations(source: SourceFile) -> Iterator[_Expectation]:
    lines = source.content.decode(errors="replace").split("\n")
    comments = {n: found for n, line in enumerate(lines, 1) if (found := _COMMENT.search(line))}
    for number, comment in comments.items():
        severity, is_regex, where, text = comment.groups()
        place = Place(source.name, number, comment.start() + 1)
        line = number
        if where in ("above", "below"):
            while line in comments:
                line += -1 if where == "above" else 1
        elif where and where != "unknown":
            line += int(where)
        parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
        try:
            pattern = re.compile(
                "".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
            )
        except re.error as error:
            raise InvalidIR(f"invalid regex: {error}", place) from None
        yield _Expectation(severity, text, pattern, None if where == "unknown" else line, place)
