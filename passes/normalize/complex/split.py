"""`--ad-split-complex`, and the same rewrite for the duration of another pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from pullback.passes.declaration import Pass
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import (
    Symbols,
    as_callee,
    call,
    is_declaration,
    is_public,
    name_of,
    type_of,
)
from pullback.passes.ir.walk import attributes, walk
from pullback.passes.normalize.complex import parts
from pullback.passes.normalize.complex.bodies import Copier
from pullback.passes.normalize.complex.parts import is_split, part_types
from pullback.passes.normalize.inline import lift_branches

Signatures = dict[str, ir.FunctionType]

_COPY = "pullback.parts"  # MLIR aborts on two symbols of one name


def _has_complex(type: ir.FunctionType) -> bool:
    return any(map(is_split, (*type.inputs, *type.results)))


def split(module: ir.Operation) -> Signatures:
    """Rewrites every function, and returns the types that those with a new one had."""
    symbols = Symbols(module)
    functions = symbols.functions()
    changed = {name_of(f): type_of(f) for f in functions if _has_complex(type_of(f))}
    if not changed and not any(op.name.startswith("complex.") for op in walk(module)):
        return {}
    bodies = [function for function in functions if not is_declaration(function)]
    for function in bodies:
        if len(function.regions[0].blocks) > 1:
            lift_branches(function)
    for name, type in changed.items():
        function = symbols[name]
        function.attributes["function_type"] = ir.TypeAttr.get(part_types([type])[0])
        for stale in {"arg_attrs", "res_attrs"} & set(attributes(function)):
            del function.attributes[stale]
    for function in bodies:
        name = name_of(function)
        renamed = attributes(function) | {"sym_name": ir.StringAttr.get(_COPY)}
        with ir.InsertionPoint(function), function.location:
            copy = ir.Operation.create("func.func", attributes=renamed, regions=1).operation
            Copier(changed).region(function.regions[0], copy.regions[0])
        function.erase()
        ir.SymbolTable.set_symbol_name(copy, name)
    return changed


def _wrap(module: ir.Operation, name: str, type: ir.FunctionType, *, interleaved: bool) -> None:
    """Gives the name of a function of parts to one of that `type`, which calls it."""
    symbols = Symbols(module)
    inner, hidden = symbols[name], symbols.fresh(f"{name}.parts")
    for function in symbols.functions():
        ir.SymbolTable.replace_all_symbol_uses(name, hidden, function)
    ir.SymbolTable.set_symbol_name(inner, hidden)
    inner.attributes["sym_visibility"] = ir.StringAttr.get("private")

    def apart(value: Expr, whole: ir.Type) -> list[Expr]:
        if not is_split(whole):
            return [value]
        return parts.deinterleaved(value, whole) if interleaved else parts.taken_apart(value)

    def build(arguments: list[Expr]) -> list[Expr]:
        given = [x for pair in zip(arguments, type.inputs, strict=True) for x in apart(*pair)]
        found = iter(call(as_callee(inner), given))
        join = parts.interleaved if interleaved else parts.joined
        return [
            join([next(found), next(found)], whole) if is_split(whole) else next(found)
            for whole in type.results
        ]

    inputs = [*map(parts.interleaved_type, type.inputs)] if interleaved else type.inputs
    with inner.location:
        Symbols(module).define(name, inputs, build, private=False)


def _wrap_public(module: ir.Operation, signatures: Signatures, *, interleaved: bool) -> None:
    for name, type in signatures.items():
        if _has_complex(type) and name in (symbols := Symbols(module)) and is_public(symbols[name]):
            _wrap(module, name, type, interleaved=interleaved)


@contextmanager
def as_parts(module: ir.Operation) -> Iterator[Signatures]:
    """Inside, the module is real. Afterwards, public functions have the types that this yields."""
    signatures = split(module)
    yield signatures
    _wrap_public(module, signatures, interleaved=False)


class SplitComplex(Pass, flag="ad-split-complex"):
    """Replaces complex scalars and tensors by their real and imaginary parts.

    A public function takes and returns each as one real tensor with a last axis of size 2, which
    is how NumPy and C lay complex numbers out.
    """

    def run(self, module: ir.Operation) -> None:
        _wrap_public(module, split(module), interleaved=True)
