"""Building the syntax of rewritten code. Our own names start with a dot, as no user's can."""

import ast
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

HOOKS = SimpleNamespace()  # what rewritten code calls
HOOKS_NAME = ".hooks"


def hook(function: F) -> F:
    """Lets rewritten code call a function, by its name."""
    setattr(HOOKS, function.__name__, function)
    return function


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _expression(value: Any) -> ast.expr:
    return value if isinstance(value, ast.expr) else ast.Constant(value)


def hooked(name: str, *arguments: Any) -> ast.Call:
    """A call of a hook. An argument that is not syntax is a constant."""
    function = ast.Attribute(load(HOOKS_NAME), name, ast.Load())
    return ast.Call(function, [*map(_expression, arguments)], [])


def group(*items: Any) -> ast.Tuple:
    return ast.Tuple([*map(_expression, items)], ast.Load())


def assign(name: str, value: Any) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], _expression(value))


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def cells_of(*names: str) -> ast.Lambda:
    """A function that is never called. Its closure is how a hook gets at these variables."""
    return ast.Lambda(parameters(), group(*map(load, names)))


def define(name: str, signature: ast.arguments, body: Sequence[ast.stmt]) -> ast.FunctionDef:
    definition: Any = ast.parse("def f(): pass").body[0]  # its fields differ between versions
    for attribute in definition._attributes:
        delattr(definition, attribute)
    definition.name, definition.args, definition.body = name, signature, [*body] or [ast.Pass()]
    return definition  # type: ignore[no-any-return]


def declare(*names: str) -> list[ast.stmt]:
    """Makes names local to a function, with no value."""
    return [
        ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in names
    ]
