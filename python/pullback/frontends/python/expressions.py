"""Rewriting expressions. What may not run, or may run many times, becomes a function of its own."""

import ast
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pullback.frontends.python import flow
from pullback.frontends.python.flow import Names
from pullback.frontends.python.syntax import (
    assign,
    cells_of,
    declare,
    define,
    group,
    hooked,
    load,
    parameters,
)

Statements = list[ast.stmt]


class Expressions(ast.NodeTransformer):
    """Rewrites the expressions of one function. Those of a nested one wait until it is called."""

    def __init__(self, variables: Names, free: Iterable[str], owner: str | None) -> None:
        self.variables = variables
        self.captured = Names()  # the variables that nested functions use
        self.receiver: str | None = None  # the first parameter, for `super()`
        self.hoisted: Statements = []  # the definitions that the current statement needs
        self._free, self._owner = set(free), (owner or "").lstrip("_")
        self._numbers = itertools.count()

    def fresh(self, role: str = "") -> str:
        return f".{role}{next(self._numbers)}"

    def mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__")
        return f"_{self._owner}{name}" if is_private and self._owner else name

    def placed(self, build: Callable[[], Statements], place: ast.AST) -> Statements:
        """What `build` gives, after the definitions that it needs."""
        outer, self.hoisted = self.hoisted, []
        statements = [*(built := build(), self.hoisted)[1], *built]
        self.hoisted = outer
        return [s if hasattr(s, "lineno") else ast.copy_location(s, place) for s in statements]

    def function(self, build: Callable[[], Statements], place: ast.AST, *given: str) -> ast.Name:
        """Defines a part of the function, which shares its variables."""
        body, name = self.placed(build, place), self.fresh()
        if shared := sorted(flow.bound_names(body) & self.variables):
            body.insert(0, ast.Nonlocal(shared))
        self.hoisted.append(ast.copy_location(define(name, parameters(*given), body), place))
        return load(name)

    def thunk(self, node: ast.expr, rewrite: Callable[[Any], ast.expr] | None = None) -> ast.Name:
        return self.function(lambda: [ast.Return((rewrite or self.visit)(node))], node)

    def written(self, names: Iterable[str], kept: Iterable[str]) -> ast.expr:
        """The variables that some code assigns, and which of those matter afterwards."""
        own = self.variables.intersection(names)
        subsets = (own.intersection(kept), own & self.captured)
        listed = (tuple(sorted(map(self.mangled, subset))) for subset in subsets)
        return hooked("Variables", cells_of(*sorted(own)), *listed)

    def _written_in(self, *nodes: ast.AST) -> ast.expr:
        return self.written(names := flow.bound_names(nodes), names)

    def visit(self, node: ast.AST) -> Any:
        rewritten = super().visit(node)
        return rewritten if rewritten is node else ast.copy_location(rewritten, node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name, is_read = self.mangled(node.id), isinstance(node.ctx, ast.Load)
        if node.id in self.variables:
            return hooked("local", cells_of(node.id)) if is_read else node
        if name == "__debug__":
            return node
        place = hooked("free", cells_of(name)) if name in self._free else hooked("in_module", name)
        return ast.Attribute(place, "value", node.ctx)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self._member("attribute", self.visit(node.value), self.mangled(node.attr), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return self._member("item", self._subscripted(node.value), self.visit(node.slice), node.ctx)

    def _subscripted(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Subscript):
            return self.visit(node)  # type: ignore[no-any-return]
        row = hooked("row", self._subscripted(node.value), self.visit(node.slice))
        return ast.copy_location(row, node)

    def _member(self, kind: str, holder: ast.expr, key: Any, context: ast.expr_context) -> ast.expr:
        if isinstance(context, ast.Load):
            return hooked(kind, holder, key)
        return ast.Attribute(hooked(f"{kind}_target", holder, key), "value", context)

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        bounds = (node.lower, node.upper, node.step)
        return hooked("slice", *(bound and self.visit(bound) for bound in bounds))

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        value = self.visit(node.value)
        is_read = isinstance(node.ctx, ast.Load)
        return ast.Starred(hooked("iterate", value) if is_read else value, node.ctx)

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(hooked("iterate", self.visit(node.value)))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if getattr(node.func, "id", None) == "super" and not node.args and self.receiver:
            node.args = [ast.copy_location(load(n), node) for n in ("__class__", self.receiver)]
        call: Any = self.generic_visit(node)
        return ast.Call(hooked("callee", call.func), call.args, call.keywords)

    def iterable(self, node: ast.expr) -> ast.expr:
        """What only a loop sees, so that a `zip` in it need not be an iterator."""
        if not isinstance(node, ast.Call) or getattr(node.func, "id", None) == "super":
            return self.visit(node)  # type: ignore[no-any-return]
        function = hooked("looped_callee", self.visit(node.func))
        arguments = [*map(self.iterable, node.args)]
        call = ast.Call(function, arguments, [*map(self.visit, node.keywords)])
        return ast.copy_location(call, node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.rewrite_defaults(node.args)
        return node

    def rewrite_defaults(self, signature: ast.arguments) -> None:
        signature.defaults = [*map(self.visit, signature.defaults)]
        signature.kw_defaults = [value and self.visit(value) for value in signature.kw_defaults]

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = self.visit(node.left), self.visit(node.right)
        return hooked("binary", type(node.op).__name__, *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hooked("negation", self.condition(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return hooked("unary", type(node.op).__name__, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        first, *others = [type(op).__name__ for op in node.ops]
        match node:
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                if name in self.variables:
                    return hooked("is_none", cells_of(name), first == "Is")
        operands = self.visit(node.left), self.visit(node.comparators[0])
        if not others:
            return hooked("binary", first, *operands)
        later = [*map(group, others, map(self.thunk, node.comparators[1:]))]
        return hooked("chain", self._written_in(*node.comparators), first, *operands, *later)

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, whatever the types of its operands."""
        if isinstance(node, ast.BoolOp):
            return ast.copy_location(self._short_circuit(node, self.condition), node)
        return ast.copy_location(hooked("truth", self.visit(node)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._short_circuit(node, self.visit)

    def _short_circuit(self, node: ast.BoolOp, rewrite: Callable[[Any], ast.expr]) -> ast.expr:
        first, *others = node.values
        rest = ast.copy_location(ast.BoolOp(node.op, others), node) if others[1:] else others[0]
        variables = self._written_in(rest)
        name = "both" if isinstance(node.op, ast.And) else "either"
        return hooked(name, rewrite(first), self.thunk(rest, rewrite), variables)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        variables = self._written_in(node.body, node.orelse)
        arms = self.thunk(node.body), self.thunk(node.orelse)
        return hooked("branch", self.condition(node.test), *arms, variables)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hooked("joined", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = self.visit(node.format_spec) if node.format_spec else ""
        return hooked("formatted", self.visit(node.value), node.conversion, spec)

    def visit_List(self, node: ast.List) -> ast.AST:
        rewritten = self.generic_visit(node)
        return hooked("new", rewritten) if isinstance(node.ctx, ast.Load) else rewritten

    def visit_Set(self, node: ast.Set) -> ast.expr:
        return hooked("new_set", group(*map(self.visit, node.elts)))

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        keys: list[Any] = [key and hooked("as_key", self.visit(key)) for key in node.keys]
        return hooked("new", ast.Dict(keys, [*map(self.visit, node.values)]))

    def binding(self, target: ast.expr, value: ast.expr) -> ast.stmt:
        """`target = value`, for a `value` that is rewritten."""
        if isinstance(target, ast.Tuple | ast.List):
            value = hooked("unpacked", value, _pattern(target))
        return ast.copy_location(ast.Assign([self.visit(target)], value), target)

    def _comprehension(self, node: Any) -> ast.expr:
        """A function that holds the variables of the loops, and gives their parts as functions."""
        targets = flow.bound_names(clause.target for clause in node.generators)
        element = group(node.key, node.value) if isinstance(node, ast.DictComp) else node.elt
        assigned, captured = flow.bound_names([node]), flow.captured_names([element]) & targets
        first = self.iterable(node.generators[0].iter)
        outer = self.variables, self.captured
        self.variables, self.captured = self.variables | targets, self.captured | captured

        def clause(position: int, loop: ast.comprehension) -> ast.expr:
            source = self.thunk(loop.iter, self.iterable) if position else None
            bind = self.function(lambda: [self.binding(loop.target, load(".item"))], node, ".item")
            return group(source, bind, *(self.thunk(test, self.condition) for test in loop.ifs))

        def build() -> Statements:
            clauses = group(*itertools.starmap(clause, enumerate(node.generators)))
            value = self.thunk(ast.copy_location(element, node))
            parts = load(".first"), clauses, value, self.written(targets | assigned, assigned)
            return [*self.owning(captured), ast.Return(hooked("Comprehension", *parts))]

        body = [*declare(*sorted(targets)), *self.placed(build, node)]
        self.variables, self.captured = outer
        factory = define(name := self.fresh(), parameters(".first"), body)
        self.hoisted.append(ast.copy_location(factory, node))
        return hooked("collected", type(node).__name__, ast.Call(load(name), [first], []))

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension

    def owning(self, names: Names) -> Statements:
        """Says that variables which nested functions use are not from outside the trace."""
        return [ast.Expr(hooked("own", cells_of(*sorted(names))))] if names else []

    def temporary(self, value: ast.expr, statements: Statements) -> ast.Name:
        statements.append(assign(name := self.fresh(), value))
        return load(name)


def _pattern(target: ast.expr) -> Sequence[Any] | str | None:
    """The nesting of an assignment's targets, with "*" for a starred one."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, ast.Starred) else None
