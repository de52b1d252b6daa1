"""Pass options as text, in upstream's syntax: `func=f wrt=0,2 split`."""

import re
from collections.abc import Callable
from dataclasses import MISSING, fields
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from pullback.dialect.errors import InvalidIR
from pullback.passes.declaration import Pass

_ASSIGNMENT = re.compile(r"""\s*([^\s=]+)(?:=("[^"]*"|'[^']*'|\{[^{}]*\}|\S*))?\s*""")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class Syntax(NamedTuple):
    """How values of one type are written. `read` raises ValueError or KeyError on other text."""

    summary: str
    read: Callable[[str], Any]


class Option(NamedTuple):
    name: str
    syntax: Syntax
    doc: str
    required: bool


def options_of(declared: type) -> list[Option]:
    """The fields of a dataclass that are declared with `option`."""
    hints = get_type_hints(declared)
    return [
        Option(
            name=field.name.replace("_", "-"),
            syntax=_syntax(hints[field.name]),
            doc=field.metadata["doc"],
            required=field.default is MISSING,
        )
        for field in fields(declared)
        if "doc" in field.metadata
    ]


def configure(declared: type[Pass], text: str) -> Pass:
    """The pass with the options that `text` gives."""
    options = {option.name: option for option in options_of(declared)}
    values: dict[str, Any] = {}

    def refusal(problem: str) -> InvalidIR:
        return InvalidIR(f"pass '{declared.flag}' {problem}")

    position, text = 0, text.strip()
    while position < len(text):
        if not (assignment := _ASSIGNMENT.match(text, position)):
            raise refusal(f"expects options as name=value, got '{text[position:]}'")
        position, (name, written) = assignment.end(), assignment.groups("")
        if name not in options:
            raise refusal(
                f"has no option '{name}'; its options are: {', '.join(options) or 'none'}"
            )
        if name in values:
            raise refusal(f"was given option '{name}' twice")
        syntax = options[name].syntax
        try:
            values[name] = syntax.read(_unquoted(written))
        except (ValueError, KeyError):
            raise refusal(f"expects {name}=<{syntax.summary}>, got '{written}'") from None
    for option in options.values():
        if option.required and option.name not in values:
            raise refusal(f"needs the option {option.name}=<{option.syntax.summary}>")
    return declared(**{name.replace("-", "_"): value for name, value in values.items()})


def spell_options(step: Pass) -> str:
    """The text from which `configure` makes this pass."""

    def spelled(value: object) -> str:
        if isinstance(value, tuple):
            return ",".join(map(spelled, value))
        if isinstance(value, str):
            return f'"{value}"' if " " in value else value
        return str(value).lower()

    values = ((x.name, getattr(step, x.name.replace("-", "_"))) for x in options_of(type(step)))
    return " ".join(f"{name}={spelled(value)}" for name, value in values if value is not None)


def _unquoted(text: str) -> str:
    return (
        text[1:-1].strip() if len(text) > 1 and text[0] + text[-1] in ('""', "''", "{}") else text
    )


def _read_integer(text: str) -> int:
    if not -(2**63) <= (value := int(text)) < 2**63:
        raise ValueError(text)
    return value


def _read_string(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError(text)
    return text


_SCALARS: dict[Any, Syntax] = {
    str: Syntax("string", _read_string),
    int: Syntax("int", _read_integer),
    float: Syntax("float", float),
    bool: Syntax("bool", lambda text: _TRUTH[text.lower() or "true"]),
}


def _syntax(annotation: Any, *, in_list: bool = False) -> Syntax:
    if isinstance(annotation, UnionType):
        (present,) = (member for member in get_args(annotation) if member is not NoneType)
        inner = _syntax(present)
        if not in_list:  # None is spelled by leaving the option out
            return inner
        return Syntax(
            f"{inner.summary}|none",
            lambda text: None if text.lower() == "none" else inner.read(text),
        )
    if get_origin(annotation) is tuple:
        entry = _syntax(get_args(annotation)[0], in_list=True)
        return Syntax(
            f"{entry.summary},...",
            lambda text: (
                tuple(entry.read(part.strip()) for part in text.split(",")) if text else ()
            ),
        )
    return _SCALARS[annotation]
