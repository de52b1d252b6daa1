"""How control and names flow through a function's statements."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

Names = frozenset[str]

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)


class Rest(ast.stmt):
    """The statements after one that may exit. They run unless it has."""

    _fields = ("body",)

    def __init__(self, body: list[ast.stmt]) -> None:
        super().__init__()
        self.body = body


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. That includes a nested definition, but nothing in it."""
    pending = [*nodes]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def bound_names(nodes: Iterable[ast.AST]) -> Names:
    """The names that these assign or delete. Those of a comprehension's loops are its own."""
    names: set[str] = set()
    private: set[ast.AST] = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and node not in private:
                names.add(node.id)
        elif name := declared_name(node):
            names.add(name)
    return frozenset(names)


def declared_name(node: Any) -> str | None:
    """The name that a node binds without an `ast.Name`, as `def`, `import` and `except` do."""
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return getattr(node, "rest" if isinstance(node, ast.MatchMapping) else "name", None)


def mentioned_names(nodes: Iterable[ast.AST]) -> Names:
    found = (inner for node in nodes for inner in ast.walk(node))
    return frozenset(node.id for node in found if isinstance(node, ast.Name))


def captured_names(nodes: Iterable[ast.AST]) -> Names:
    """The names that something may use long after its own statement has run."""
    nodes = [*own_nodes(nodes)]
    # A generator that is passed straight to a reduction is used up at once.
    at_once = {
        node.args[0]
        for node in nodes
        if isinstance(node, ast.Call) and node.args
        if getattr(node.func, "id", None) in ("sum", "min", "max", "any", "all", "list", "tuple")
    }
    later = (n for n in nodes if isinstance(n, (*SCOPES, ast.GeneratorExp)) and n not in at_once)
    return mentioned_names(later)


def _read_names(node: ast.AST) -> Names:
    names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
    return frozenset(name.id for name in names if not isinstance(name.ctx, ast.Store))


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements that are directly in one."""
    if isinstance(statement, SCOPES):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = (getattr(statement, name, None) for name in ("body", "orelse", "finalbody"))
    return [*filter(None, own), *(clause.body for clause in clauses)]


def exits(statements: Sequence[ast.stmt]) -> set[type[ast.stmt]]:
    """Which of `break`, `continue` and `return` may leave these statements."""
    found: set[type[ast.stmt]] = set()
    for statement in statements:
        if isinstance(statement, ast.Break | ast.Continue | ast.Return):
            found.add(type(statement))
        elif isinstance(statement, LOOPS):
            found |= exits(statement.body) & {ast.Return} | exits(statement.orelse)
        else:
            found = found.union(*map(exits, blocks_of(statement)))
    return found


def always_exits(statements: Sequence[ast.stmt]) -> bool:
    match statements[-1:]:
        case [ast.Break() | ast.Continue() | ast.Return()]:
            return True
        case [ast.If(body=body, orelse=orelse)]:
            return always_exits(body) and always_exits(orelse)
        case [ast.While(test=ast.Constant(value=value), body=body)]:
            return bool(value) and ast.Break not in exits(body)
    return False


def nest_after_exits(block: list[ast.stmt]) -> None:
    """Moves what follows a possible exit into the other arm of its `if`, or else into a `Rest`."""
    for position, statement in enumerate(block):
        if (rest := block[position + 1 :]) and exits([statement]):
            del block[position + 1 :]
            if always_exits([statement]):
                pass
            elif isinstance(statement, ast.If) and always_exits(statement.body):
                statement.orelse += rest
            elif isinstance(statement, ast.If) and always_exits(statement.orelse):
                statement.body += rest
            else:
                block.append(ast.copy_location(Rest(body=rest), rest[0]))
        for inner in blocks_of(statement):
            nest_after_exits(inner)


class _Jumps(NamedTuple):
    """The names that are read after a `break`, after a `continue` and after an exception."""

    broken: Names = Names()
    continued: Names = Names()
    raised: Names = Names()


class LiveNames:
    """`kept` has, for each branch and loop, the names whose values matter once its body has run."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.kept: dict[ast.AST, Names] = {}
        self._block(body, Names(), _Jumps())

    def _block(self, statements: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        """The names that are live before `statements`, given those that are afterwards."""
        for statement in reversed(statements):
            live = self._statement(statement, live | jumps.raised, jumps)
        return live | jumps.raised

    def _statement(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        anywhere = live | jumps.broken | jumps.continued
        match node:
            case ast.Break():
                return jumps.broken
            case ast.Continue():
                return jumps.continued
            case ast.Return() | ast.Raise():
                return _read_names(node)
            case Rest():
                self.kept[node] = anywhere
                return self._block(node.body, live, jumps)
            case ast.If():
                self.kept[node] = anywhere if exits([node]) else live
                arms = (self._block(arm, live, jumps) for arm in (node.body, node.orelse))
                return _read_names(node.test).union(*arms)
            case ast.For() | ast.While():
                return self._loop(node, live, jumps)
            case ast.Try():
                return self._try(node, live, jumps)
            case ast.With():  # the manager may swallow an exception
                body = self._block(node.body, live, jumps._replace(raised=live))
                return body.union(*map(_read_names, node.items))
            case ast.Match():
                arms = (self._block(arm, live, jumps) for arm in blocks_of(node))
                return live.union(_read_names(node), *arms)
            case ast.Assign():
                return live - _assigned(node.targets) | _read_names(node)
            case ast.AugAssign():
                return live | mentioned_names([node])
        return live | _read_names(node)

    def _try(self, node: ast.Try, live: Names, jumps: _Jumps) -> Names:
        final = self._block(node.finalbody, live | jumps.broken | jumps.continued, jumps)
        jumps = jumps._replace(raised=final) if node.finalbody else jumps
        handled = jumps.raised.union(
            *(self._block(handler.body, live, jumps) for handler in node.handlers),
            *(_read_names(handler.type) for handler in node.handlers if handler.type),
        )
        after = self._block(node.orelse, live, jumps)
        self.kept[node] = live | jumps.broken | jumps.continued | jumps.raised
        return self._block(node.body, after, jumps._replace(raised=handled))

    def _loop(self, node: ast.For | ast.While, live: Names, jumps: _Jumps) -> Names:
        is_for = isinstance(node, ast.For)
        header = node.target if isinstance(node, ast.For) else node.test
        head = self._block(node.orelse, live, jumps) | _read_names(header)
        for _ in range(2):  # the second time, with what the next trip reads
            body = self._block(node.body, head, _Jumps(live, head, jumps.raised))
            head |= body - _assigned([header]) if is_for else body
        leaving = jumps.broken | jumps.continued if exits([node]) else Names()
        self.kept[node] = head | live | leaving
        return head | _read_names(node.iter) if isinstance(node, ast.For) else head


def _assigned(targets: Sequence[ast.expr]) -> Names:
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    nested = (target.elts for target in targets if isinstance(target, ast.Tuple | ast.List))
    return frozenset(names).union(*map(_assigned, nested))
