"""Finding the syntax tree of a function, and making sure that it is what the function runs."""

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

Definition = ast.FunctionDef | ast.Lambda

_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hasconst, *dis.hascompare}
_OPERATORS = ("BINARY_OP", "CONTAINS_OP", "IS_OP", "UNARY_")


class Located(NamedTuple):
    """`owner` is the innermost class around the definition, by whose name Python mangles others."""

    definition: Definition
    owner: str | None


class _File:
    def __init__(self, name: str, text: str) -> None:
        self.definitions: dict[tuple[int, str], list[Located]] = defaultdict(list)
        self.codes: dict[tuple[int, str], list[CodeType]] = defaultdict(list)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        try:
            with warnings.catch_warnings(action="ignore"):  # the import has shown them
                tree = ast.parse(text, name)
                module = compile(tree, name, "exec", flags, dont_inherit=True)
        except (SyntaxError, ValueError):
            return
        for code in nested_codes(module):
            self.codes[code.co_firstlineno, code.co_name].append(code)
        pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
        while pending:
            node, owner = pending.pop()
            if isinstance(node, ast.Lambda):
                self.definitions[node.lineno, "<lambda>"].append(Located(node, owner))
            elif isinstance(node, ast.FunctionDef):
                first = min([node.lineno, *(line.lineno for line in node.decorator_list)])
                self.definitions[first, node.name].append(Located(node, owner))
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending += [(child, owner) for child in ast.iter_child_nodes(node)]


_file = functools.lru_cache(maxsize=32)(_File)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function and class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def source_of(function: FunctionType) -> Located | None:
    """None if there is no source, or if it has been edited since the function was made."""
    code = function.__code__
    found = (_matching(code, text) for text in _texts(function))
    return next(filter(None, found), None)


def _texts(function: FunctionType) -> Iterator[str]:
    """What `function` may have been compiled from, the likeliest first."""
    name = function.__code__.co_filename
    yield "".join(linecache.getlines(name, function.__globals__))
    with contextlib.suppress(OSError):  # this sees a reloaded module, and the prompt's input
        yield "".join(inspect.findsource(function)[0])
    if name == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]


def _matching(code: CodeType, text: str) -> Located | None:
    file = _file(code.co_filename, text)
    key = code.co_firstlineno, code.co_name
    candidates = file.definitions.get(key, [])
    if len(candidates) > 1:
        candidates = [found for found in candidates if _spans(found.definition, code)]
    if not candidates:
        return None
    source = max(candidates, key=lambda found: found.definition.col_offset)
    compiled = file.codes.get(key, [])
    if code in compiled:
        return source
    # pytest rewrites assertions, and a notebook compiles one statement at a time.
    asserts = [node for node in ast.walk(source.definition) if isinstance(node, ast.Assert)]
    skipped = {n for node in asserts for n in range(node.lineno, (node.end_lineno or 0) + 1)}
    wanted = _meaning(code, skipped)
    return source if any(_meaning(other, skipped) == wanted for other in compiled) else None


def _spans(definition: Definition, code: CodeType) -> bool:
    """Whether all that `code` does is in the body of this lambda, of several on its line."""
    body: Any = definition.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans: list[Any] = [
        step.positions
        for step in dis.get_instructions(code)
        if step.opname != "RETURN_VALUE" and step.positions and step.positions.end_col_offset
    ]
    return all(
        start <= (at.lineno, at.col_offset) and (at.end_lineno, at.end_col_offset) <= end
        for at in spans
    )


def _meaning(code: CodeType, skipped: set[int]) -> set[object]:
    """The names, constants and operators of `code` with their places, whatever the opcodes."""
    count = code.co_argcount + code.co_kwonlyargcount
    found: set[object] = {code.co_varnames[:count]}
    for step in dis.get_instructions(code):
        is_operator = step.opname.startswith(_OPERATORS)
        line = step.positions and step.positions.lineno
        if line and line not in skipped and (step.opcode in _NAMING or is_operator):
            what = step.argval
            if isinstance(what, CodeType):
                what = what.co_name
            if what is not None or is_operator:
                found.add((step.positions, step.opname if is_operator else "", repr(what)))
    return found
