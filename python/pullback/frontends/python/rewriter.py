"""Rewriting a function, so that hooks see all that it reads, writes, calls and decides.

The arms of an `if` and the body of a loop become functions that share the variables. `break`,
`continue` and `return` cannot leave those, and so set flags. A generator keeps its own flow.
"""

import ast
import copy
import inspect
import weakref
from collections.abc import Iterable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from pullback.frontends.python import flow
from pullback.frontends.python.expressions import Expressions, Statements
from pullback.frontends.python.flow import Names
from pullback.frontends.python.source import Located, nested_codes, source_of
from pullback.frontends.python.syntax import (
    HOOKS,
    HOOKS_NAME,
    assign,
    cells_of,
    declare,
    define,
    hooked,
    load,
    parameters,
)

_RESULT = ".result"
_SEES_ITS_FRAME = {"locals", "eval", "exec"}
_HOOKS_CELL = CellType(HOOKS)
# Equal code objects may come from different files.
_rewritten: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType | None]]
_rewritten = weakref.WeakKeyDictionary()


def rewritten(function: FunctionType) -> FunctionType | None:
    """`function` with the same globals and cells, and no defaults. None if it cannot be had."""
    original = function.__code__
    by_file = _rewritten.setdefault(original, {})
    if original.co_filename not in by_file:
        source = source_of(function)
        can_rewrite = source is not None and _is_supported(source)
        by_file[original.co_filename] = _compiled(source, original) if can_rewrite else None  # type: ignore[arg-type]
    if (code := by_file[original.co_filename]) is None:
        return None
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells.get(name, _HOOKS_CELL) for name in code.co_freevars)
    return FunctionType(code, function.__globals__, function.__name__, None, closure)


def _body(source: Located) -> Statements:
    body = source.definition.body
    return body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]


def _declared(nodes: Iterable[ast.AST]) -> Names:
    declarations = (node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal))
    return frozenset(name for node in declarations for name in node.names)


def _is_supported(source: Located) -> bool:
    nodes = [*flow.own_nodes(_body(source))]
    outer = _declared(nodes)
    for node in nodes:
        match node:
            case ast.TryStar():
                return False
            case ast.Call(ast.Name(name), args) if name in _SEES_ITS_FRAME or (
                name == "vars" and not args
            ):
                return False
            case ast.NamedExpr(ast.Name(name)) if name in outer:
                return False
            case ast.Try(finalbody=final) if flow.exits(final):
                return False
            case ast.BoolOp() | ast.IfExp() | ast.Compare() if any(
                isinstance(inner, ast.Yield | ast.YieldFrom) for inner in flow.own_nodes([node])
            ):
                return False
        if flow.declared_name(node) in outer:
            return False
    return True


def _compiled(source: Located, original: CodeType) -> CodeType:
    source = copy.deepcopy(source)
    statement: ast.stmt = _Statements(source, original).definition()
    scope = declare(HOOKS_NAME, *original.co_freevars)
    if source.owner:  # so that Python mangles private names as it did
        holder: Any = ast.parse("class C: pass").body[0]
        holder.name, holder.body, statement = source.owner, [statement], holder
        scope += [] if source.owner in original.co_freevars else [ast.Global([source.owner])]
    outer = ast.copy_location(define(".outer", parameters(), [*scope, statement]), statement)
    module = ast.fix_missing_locations(ast.Module([outer], []))
    for node in ast.walk(module):  # a traceback shows the line on which a method's name ends
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == HOOKS_NAME:
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    compiled = compile(module, original.co_filename, "exec", dont_inherit=True)
    code = next(code for code in nested_codes(compiled) if code.co_name == ".function")
    return _named(code, original)


def _named(code: CodeType, parent: CodeType) -> CodeType:
    """Gives our functions the name of the one that they are part of, for tracebacks."""
    if code.co_name.startswith(".") or HOOKS_NAME in code.co_freevars:
        code = code.replace(co_name=parent.co_name, co_qualname=parent.co_qualname)
    else:
        code = code.replace(co_qualname=f"{parent.co_qualname}.<locals>.{code.co_name}")
    inner = (_named(x, code) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_consts=tuple(inner))


class _ExitFlags(NamedTuple):
    """Of a loop: whether this trip is still `running`, and whether the loop is `going` on."""

    running: str
    going: str


class _Statements(Expressions):
    def __init__(self, source: Located, code: CodeType) -> None:
        self._definition, self._body = source.definition, _body(source)
        signature = self._definition.args
        self._given = [node.arg for node in ast.walk(signature) if isinstance(node, ast.arg)]
        declared = _declared(flow.own_nodes(self._body))
        variables = flow.bound_names(self._body).union(self._given) - declared
        super().__init__(variables, code.co_freevars, source.owner)
        self.captured = flow.captured_names(self._body) & variables
        positional = [*signature.posonlyargs, *signature.args]
        self.receiver = positional[0].arg if positional else None
        self._is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self._flags: list[_ExitFlags] = []  # of the function, and then of the loops around here
        self._kept: dict[ast.AST, Names] = {}

    def definition(self) -> ast.FunctionDef:
        body, first, last = self._body, self.owning(self.captured), []
        if not self._is_generator:
            if not flow.always_exits(body):
                body.append(ast.copy_location(ast.Return(), body[-1]))
            flow.nest_after_exits(body)
            self._kept = flow.LiveNames(body).kept
            self._flags.append(flags := self._new_flags())
            self.variables |= {_RESULT}
            first += [assign(flags.running, True), assign(_RESULT, hooked("nothing"))]
            last = [ast.Return(hooked("local", cells_of(_RESULT)))]
        statements = [*first, *self._block(body), *last]
        signature = self._definition.args
        for parameter in ast.walk(signature):
            if isinstance(parameter, ast.arg):
                parameter.annotation = None
        signature.defaults, signature.kw_defaults = [], [None] * len(signature.kwonlyargs)
        unbound = declare(*sorted(self.variables.difference(self._given)))
        definition = define(".function", signature, [*unbound, *statements])
        return ast.copy_location(definition, self._definition)

    def _new_flags(self) -> _ExitFlags:
        flags = _ExitFlags(self.fresh("running"), self.fresh("going"))
        self.variables |= set(flags)
        return flags

    def _block(self, statements: Sequence[ast.stmt]) -> Statements:
        return [new for old in statements for new in self.placed(lambda: self._statement(old), old)]  # noqa: B023

    def _statement(self, node: ast.stmt) -> Statements:
        rewrite = getattr(self, f"_{type(node).__name__.lower()}_statement", None)
        return rewrite(node) if rewrite else [self.visit(node)]

    def _part(self, statements: Sequence[ast.stmt], place: ast.AST) -> ast.expr:
        if not statements:
            return ast.Constant(None)
        return self.function(lambda: self._block(statements), place)

    def _variables(self, node: ast.stmt, *own: str) -> ast.expr:
        """What a branch or loop assigns, with the flags that it may set."""
        leaving = flow.exits([node])
        flags = [*self._flags[-1]] if leaving else []
        if ast.Return in leaving:
            flags += [_RESULT, self._flags[0].running]
            flags += [flag for loop in self._flags[1:] for flag in loop]
        names = flow.bound_names([node]).union(flags, own)
        return self.written(names, self._kept[node].union(flags, own[1:]))

    def _if_statement(self, node: ast.If) -> Statements:
        if self._is_generator:
            known = hooked("decided", self.condition(node.test))
            return [ast.If(known, self._block(node.body), self._block(node.orelse))]
        variables, test = self._variables(node), self.condition(node.test)
        arms = self._part(node.body, node), self._part(node.orelse, node)
        return [ast.Expr(hooked("branch", test, *arms, variables))]

    def _rest_statement(self, node: flow.Rest) -> Statements:
        return [self._provided(self._flags[-1].running, node.body, node)]

    def _provided(self, flag: str, statements: Sequence[ast.stmt], node: ast.stmt) -> ast.stmt:
        """Runs statements if a flag is still set."""
        rest = flow.Rest([*statements])
        self._kept[rest] = self._kept[node]
        variables = self._variables(rest)
        part = self._part(statements, node)
        return ast.Expr(hooked("provided", load(flag), part, variables))

    def _for_statement(self, node: ast.For) -> Statements:
        if self._is_generator:
            body = self.placed(lambda: [self.binding(node.target, load(".item"))], node)
            items = hooked("iterate", self.visit(node.iter))
            blocks = body + self._block(node.body), self._block(node.orelse)
            return [ast.For(ast.Name(".item", ast.Store()), items, *blocks)]
        return self._loop(node, "for_loop", self.iterable(node.iter))

    def _while_statement(self, node: ast.While) -> Statements:
        if self._is_generator:
            test = hooked("decided", self.condition(node.test))
            return [ast.While(test, self._block(node.body), self._block(node.orelse))]
        return self._loop(node, "while_loop", None)

    def _loop(self, node: ast.For | ast.While, name: str, header: ast.expr | None) -> Statements:
        flags, can_stop = self._new_flags(), bool(flow.exits(node.body) - {ast.Continue})
        variables = self._variables(node, *flags)

        def trip() -> Statements:
            start: Statements = [assign(flag, True) for flag in flags]
            if isinstance(node, ast.For):
                start.append(self.binding(node.target, load(".item")))
            return start + self._block(node.body)

        self._flags.append(flags)
        body = self.function(trip, node, *[".item"] * isinstance(node, ast.For))
        self._flags.pop()
        if isinstance(node, ast.While):
            header = self.thunk(node.test, self.condition)
        going = cells_of(flags.going) if can_stop else None
        loop = [assign(flags.going, True), ast.Expr(hooked(name, header, body, variables, going))]
        return [*loop, self._provided(flags.going, node.orelse, node)] if node.orelse else loop

    def _break_statement(self, node: ast.Break) -> Statements:
        return [node] if self._is_generator else [assign(flag, False) for flag in self._flags[-1]]

    def _continue_statement(self, node: ast.Continue) -> Statements:
        return [node if self._is_generator else assign(self._flags[-1].running, False)]

    def _return_statement(self, node: ast.Return) -> Statements:
        if self._is_generator:
            return [self.visit(node)]
        flags = [self._flags[0].running, *(flag for loop in self._flags[1:] for flag in loop)]
        value = node.value and self.visit(node.value)
        return [assign(_RESULT, value), *(assign(flag, False) for flag in flags)]

    def _assign_statement(self, node: ast.Assign) -> Statements:
        statements: Statements = []
        value = self.visit(node.value)
        if node.targets[1:]:
            value = self.temporary(value, statements)
        return statements + [self.binding(target, value) for target in node.targets]

    def _annassign_statement(self, node: ast.AnnAssign) -> Statements:
        return [self.binding(node.target, self.visit(node.value))] if node.value else [ast.Pass()]

    def _augassign_statement(self, node: ast.AugAssign) -> Statements:
        statements: Statements = []
        operator, target = type(node.op).__name__, self.visit(node.target)
        if isinstance(target, ast.Name):
            old = self.visit(ast.copy_location(load(target.id), node))
            return [assign(target.id, hooked("in_place", operator, old, self.visit(node.value)))]
        place = self.temporary(target.value, statements)
        old = ast.Attribute(place, "value", ast.Load())
        update = hooked("update", place, operator, old, self.visit(node.value))
        return [*statements, ast.Expr(update)]

    def _assert_statement(self, node: ast.Assert) -> Statements:
        message = [self.thunk(node.msg)] if node.msg else []
        check = ast.Expr(hooked("assertion", self.condition(node.test), *message))
        return [ast.If(load("__debug__"), [check], [])]

    def _try_statement(self, node: ast.Try) -> Statements:
        body = self._block(node.body)
        if node.handlers:
            body = [ast.With([ast.withitem(hooked("catching"))], body)]
        handlers = [
            ast.copy_location(
                ast.ExceptHandler(h.type and self.visit(h.type), h.name, self._block(h.body)), h
            )
            for h in node.handlers
        ]
        if handlers:  # not even a bare `except` may catch what gives up an attempt to compile
            retreat = ast.Attribute(load(HOOKS_NAME), "Retreat", ast.Load())
            handlers.insert(0, ast.ExceptHandler(retreat, None, [ast.Raise()]))
        if node.orelse and self._flags and flow.exits(node.body):
            orelse = self.placed(
                lambda: [self._provided(self._flags[-1].running, node.orelse, node)], node
            )
        else:
            orelse = self._block(node.orelse)
        return [ast.Try(body, handlers, orelse, self._block(node.finalbody))]

    def _with_statement(self, node: ast.With) -> Statements:
        first, *others = node.items
        inner = [ast.copy_location(ast.With(others, node.body), node)] if others else node.body
        manager, name = hooked("managed", self.visit(first.context_expr)), self.fresh()
        targets = [first.optional_vars] if first.optional_vars else []
        body = [*(self.binding(target, load(name)) for target in targets), *self._block(inner)]
        return [ast.With([ast.withitem(manager, ast.Name(name, ast.Store()))], body)]

    def _match_statement(self, node: ast.Match) -> Statements:
        for case in node.cases:
            case.guard = case.guard and hooked("decided", self.condition(case.guard))
            case.body = self._block(case.body)
        return [ast.Match(hooked("subject", self.visit(node.subject)), node.cases)]

    def _functiondef_statement(self, node: ast.FunctionDef) -> Statements:
        self.rewrite_defaults(node.args)
        node.decorator_list = [
            ast.copy_location(hooked("callee", self.visit(decorator)), decorator)
            for decorator in node.decorator_list
        ]
        node.returns = None
        for parameter in ast.walk(node.args):
            if isinstance(parameter, ast.arg):
                parameter.annotation = None  # the module may have put off evaluating it
        return [node]

    def _importfrom_statement(self, node: ast.ImportFrom) -> Statements:
        """What is imported from a module may change, like any other attribute of it."""
        module = "." * node.level + (node.module or "")
        again = [assign(x.asname or x.name, hooked("imported", module, x.name)) for x in node.names]
        return [node, *again]

    def _unchanged(self, node: ast.stmt) -> Statements:
        return [node]

    def _dropped(self, node: ast.stmt) -> Statements:
        return [ast.Pass()]

    _classdef_statement = _asyncfunctiondef_statement = _typealias_statement = _unchanged
    _global_statement = _nonlocal_statement = _dropped
