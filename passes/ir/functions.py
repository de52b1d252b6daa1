"""Defining, finding and calling functions."""

from collections.abc import Callable, Sequence

from mlir import ir

from pullback.dialect.declaration import Op
from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import Callee
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, fill_region
from pullback.passes.ir.expr import Expr, create, exprs
from pullback.passes.ir.walk import attribute, body, ops, yielded


def name_of(function: ir.Operation) -> str:
    return str(attribute(function, "sym_name").value)


def type_of(function: ir.Operation) -> ir.FunctionType:
    return ir.FunctionType(attribute(function, "function_type").value)


def advise(function: ir.Operation, *attributes: str) -> None:
    """Gives a function LLVM's attributes of these names."""
    function.attributes["passthrough"] = ir.ArrayAttr.get([*map(ir.StringAttr.get, attributes)])


def as_callee(function: ir.Operation) -> Callee:
    return Callee(name_of(function), type_of(function))


def is_declaration(function: ir.Operation) -> bool:
    return len(function.regions[0].blocks) == 0


def is_public(function: ir.Operation) -> bool:
    visibility = attribute(function, "sym_visibility")
    return visibility is None or visibility.value == "public"


def refresh_type(function: ir.Operation) -> None:
    """Makes a function's type agree with its block, after either end of that changed."""
    block = body(function)
    inputs = [argument.type for argument in block.arguments]
    type = ir.FunctionType.get(inputs, [value.type for value in yielded(block)])
    function.attributes["function_type"] = ir.TypeAttr.get(type)


def call(callee: Callee, arguments: Values) -> list[Expr]:
    symbol = ir.FlatSymbolRefAttr.get(callee.name)
    return exprs(create("func.call", callee.type.results, arguments, callee=symbol).results)


def call_through(op: Op, arguments: Values) -> list[Expr]:
    """Builds a request, or another op that returns a function, and calls that."""
    function = op.emit().result
    results = ir.FunctionType(function.type).results
    return exprs(create("func.call_indirect", results, [function, *arguments]).results)


def inline(function: ir.Operation, arguments: Values) -> list[Expr]:
    """Copies the one block of `function` to the insertion point."""
    return Mapping().inline(body(function), arguments)


class Symbols:
    """The functions of one module. It goes stale when an upstream pass runs on the module."""

    def __init__(self, module: ir.Operation) -> None:
        self.module = module
        self._table = ir.SymbolTable(module)
        self._last_numbers: dict[str, int] = {}

    @classmethod
    def here(cls) -> "Symbols":
        """Those of the module that holds the insertion point."""
        owner = ir.InsertionPoint.current.block.owner.operation
        while owner.name != "builtin.module" and (parent := owner.parent) is not None:
            owner = parent
        return cls(owner)

    def __contains__(self, name: str) -> bool:
        return name in self._table

    def __getitem__(self, name: str) -> ir.Operation:
        if name in self._table and (kind := self._table[name].operation.name) != "func.func":
            raise InvalidIR(f"@{name} is defined by '{kind}'; write it as a 'func.func'")
        if name not in self._table:
            known = ", ".join(f"@{name_of(function)}" for function in self.functions()[:20])
            raise InvalidIR(f"no function @{name} in the module; it has: {known or 'none'}")
        return self._table[name].operation

    def functions(self) -> list[ir.Operation]:
        return [op for op in ops(body(self.module)) if op.name == "func.func"]

    def fresh(self, stem: str) -> str:
        number = self._last_numbers.get(stem, 0) if stem in self._table else 0
        while (name := f"{stem}_{number}" if number else stem) in self._table:
            number += 1
        self._last_numbers[stem] = number
        return name

    def declare(self, name: str, type: ir.FunctionType, *, private: bool = True) -> ir.Operation:
        """Appends a function with no body yet."""
        self._check_free(name)
        with ir.InsertionPoint(body(self.module)):
            function = create(
                "func.func",
                regions=1,
                sym_name=ir.StringAttr.get(name),
                function_type=ir.TypeAttr.get(type),
            )
        if private:
            function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        self._table.insert(function)
        return function

    def define(
        self,
        name: str,
        inputs: Sequence[ir.Type],
        build: Callable[[list[Expr]], Values],
        *,
        private: bool = True,
    ) -> ir.Operation:
        """Appends a function that returns `build(arguments)`."""
        function = self.declare(name, ir.FunctionType.get(list(inputs), []), private=private)
        fill_region(function.regions[0], inputs, build, "func.return")
        refresh_type(function)
        return function

    def adopt(self, symbol: ir.Operation) -> None:
        """Moves an op here from another module of the same context."""
        body(self.module).append(symbol)
        self._table.insert(symbol)

    def enrol(self, function: ir.Operation, name: str) -> None:
        """Names a copy that was just appended to the module, and makes it private."""
        self._check_free(name)
        function.attributes["sym_name"] = ir.StringAttr.get(name)
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        self._table.insert(function)

    def _check_free(self, name: str) -> None:
        if name in self._table:
            raise InvalidIR(f"the module already has a symbol @{name}; choose another name")

    def erase(self, function: ir.Operation) -> None:
        self._table.erase(function)
