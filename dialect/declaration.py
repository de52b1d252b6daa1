"""One class declares an op, and yields its IRDL, builder, verifier and reference entry."""

import inspect
from dataclasses import MISSING, Field, dataclass, fields
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from mlir import ir

from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import Attribute, Functions, OperandField, attribute, operand, operands
from pullback.dialect.traits import PURE, Trait
from pullback.dialect.value import Value

OPS: dict[str, type["Op"]] = {}
Spec = TypeVar("Spec", OperandField, Attribute)


@dataclass_transform(frozen_default=True, field_specifiers=(operand, operands, attribute))
class Op:
    """The operands and attributes of an `ad` op, as a dataclass.

    `Mean(x, axes=(0,)).emit()` builds an op and `Mean.read(op)` reads one back.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    name: ClassVar[str]
    results: ClassVar[tuple[str, ...]] = ("result",)
    traits: ClassVar[tuple[Trait, ...]] = (PURE,)

    def __init_subclass__(cls, name: str | None = None) -> None:
        dataclass(frozen=True, eq=False)(cls)
        if name:
            cls.name = name
            OPS[name] = cls
            for trait in cls.traits:
                trait.add(name)

    def infer(self) -> list[ir.Type]:
        """The result types. Raises InvalidIR where operands and attributes disagree."""
        raise NotImplementedError

    def emit(self) -> ir.Operation:
        """Builds the op at the current insertion point."""
        values: list[Value] = []
        for field, spec in self._declared(OperandField):
            given = getattr(self, field.name)
            values += given if spec.variadic else [given]
        attributes = {
            field.name: spec.kind.encode(getattr(self, field.name))
            for field, spec in self._declared(Attribute)
            if getattr(self, field.name) != field.default
        }
        return ir.Operation.create(self.name, self.infer(), values, attributes)

    @classmethod
    def read(cls, op: ir.Operation, functions: Functions | None = None) -> Self:
        """Reads `op`. Raises InvalidIR if an operand or attribute is of the wrong kind."""
        functions = functions or _functions_around(op)
        return cls(**cls._read_operands(op), **cls._read_attributes(op, functions))

    @classmethod
    def verify(cls, op: ir.Operation, functions: Functions) -> None:
        try:
            expected = cls.read(op, functions).infer()
            for name, type, result in zip(cls.results, expected, op.results, strict=True):
                if result.type != type:
                    raise InvalidIR(f"expects '{name}' to have type {type}, got {result.type}")
        except InvalidIR as error:
            raise InvalidIR.at(op, f"'{cls.name}' op {error.message}") from None

    @classmethod
    def irdl(cls) -> str:
        """The op's definition. IRDL has no optional attributes, so `verify` checks those."""
        groups: dict[str, list[tuple[str, str, str]]] = {
            "operands": [
                (field.name, "variadic " * spec.variadic, spec.kind.irdl)
                for field, spec in cls._declared(OperandField)
            ],
            "results": [(name, "", "irdl.any") for name in cls.results],
        }
        required = [f.name for f, _ in cls._declared(Attribute) if f.default is MISSING]
        lines = [f"%{name} = {irdl}" for group in groups.values() for name, _, irdl in group]
        lines += [f"%{name} = irdl.any" for name in required]
        for keyword, group in groups.items():
            if entries := ", ".join(f"{name}: {arity}%{name}" for name, arity, _ in group):
                lines.append(f"irdl.{keyword}({entries})")
        if entries := ", ".join(f'"{name}" = %{name}' for name in required):
            lines.append(f"irdl.attributes {{{entries}}}")
        body = "".join(f"    {line}\n" for line in lines)
        return f"  irdl.operation @{cls.name.removeprefix('ad.')} {{\n{body}  }}\n"

    @classmethod
    def reference(cls) -> str:
        """The op's entry in the manual, as Markdown."""
        rows = [
            f"| `{field.name}` | {'operands, each' if spec.variadic else 'operand,'} "
            f"{spec.kind.summary} | {spec.doc} |"
            for field, spec in cls._declared(OperandField)
        ] + [
            f"| `{field.name}` | {'' if field.default is MISSING else 'optional '}attribute, "
            f"{spec.kind.summary.replace('<', '&lt;')} | {spec.doc} |"
            for field, spec in cls._declared(Attribute)
        ]
        table = ["", "| Name | Kind | Meaning |", "| --- | --- | --- |", *rows] if rows else []
        return "\n".join([f"## `{cls.name}`", "", inspect.getdoc(cls) or "", *table, ""])

    @classmethod
    def _declared(cls, kind: type[Spec]) -> list[tuple[Field[Any], Spec]]:
        specs = ((field, field.metadata["spec"]) for field in fields(cls))
        return [(field, spec) for field, spec in specs if isinstance(spec, kind)]

    @classmethod
    def _read_operands(cls, op: ir.Operation) -> dict[str, Any]:
        found: dict[str, Any] = {}
        values = list(op.operands)
        for position, (field, spec) in enumerate(cls._declared(OperandField)):
            group = values[position:] if spec.variadic else [values[position]]
            for value in group:
                if not spec.kind.accepts(value.type):
                    raise InvalidIR(
                        f"expects '{field.name}' to be {spec.kind.summary}, got {value.type}"
                    )
            found[field.name] = group if spec.variadic else group[0]
        return found

    @classmethod
    def _read_attributes(cls, op: ir.Operation, functions: Functions) -> dict[str, Any]:
        found: dict[str, Any] = {}
        kinds = {field.name: spec.kind for field, spec in cls._declared(Attribute)}
        for name in op.attributes:
            if name in kinds:
                stored = op.attributes[name]
                found[name] = kinds[name].decode(stored, functions)
                if found[name] is None:
                    raise InvalidIR(f"expects '{name}' to be {kinds[name].summary}, got {stored}")
            elif "." not in name:  # a dotted name belongs to another dialect
                known = ", ".join(kinds) or "none"
                raise InvalidIR(f"has no attribute '{name}'; its attributes are: {known}")
        return found


def function_types(module: ir.Operation) -> Functions:
    """Looks up the type of a `func.func` of `module` by name."""

    def lookup(name: str) -> ir.FunctionType | None:
        symbols = ir.SymbolTable(module)
        if name not in symbols or symbols[name].operation.name != "func.func":
            return None
        return ir.FunctionType(ir.TypeAttr(symbols[name].attributes["function_type"]).value)

    return lookup


def enclosing_module(op: ir.Operation) -> ir.Operation:
    while op.name != "builtin.module" and (parent := op.parent) is not None:
        op = parent
    return op


def _functions_around(op: ir.Operation) -> Functions:
    return lambda name: function_types(enclosing_module(op))(name)
