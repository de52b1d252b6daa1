"""`--ad-differentiate`, which resolves the requests in a module."""

from mlir import ir

import pullback.passes.ad.rules  # noqa: F401
from pullback.dialect import requests, traits
from pullback.dialect.budget import TapeBudget
from pullback.dialect.controls import CheckpointLoop
from pullback.dialect.declaration import OPS
from pullback.dialect.errors import Unsupported
from pullback.dialect.fields import Callee
from pullback.passes.ad.engine.derivatives import AdjointOptions, jvp, vjp
from pullback.passes.ad.engine.journal import record, replay
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.vmap import vmap
from pullback.passes.analysis import flow
from pullback.passes.analysis.calls import functions_named
from pullback.passes.declaration import Pass, option
from pullback.passes.ir.expr import Expr, constant
from pullback.passes.ir.functions import as_callee, inline, name_of, type_of
from pullback.passes.ir.walk import ancestors, at_start, attributes, blocks, walk
from pullback.passes.normalize.complex.split import as_parts
from pullback.passes.normalize.imported import repair
from pullback.passes.normalize.inline import make_direct
from pullback.passes.normalize.loops.raising import raise_loops

MASK = "Whether zero times infinity or NaN is zero inside a derivative."


class _Resolver:
    """Resolves requests innermost first, so that nested perturbations cannot be confused."""

    def __init__(self, program: Workspace) -> None:
        self.program = program
        self._references: dict[str, list[str]] = {}
        self._requests: dict[str, list[ir.Operation]] = {}
        for function in program.symbols.functions():
            inside = [op for op in walk(function) if op.name in traits.NAMES_FUNCTIONS]
            self._requests[name_of(function)] = [op for op in inside if is_request(op)]
            self._references[name_of(function)] = [n for op in inside for n in functions_named(op)]

    def resolve_all(self) -> None:
        while waiting := [name for name, found in self._requests.items() if found]:
            # A function is blocked while it can reach one that still holds a request.
            callers: dict[str, list[str]] = {}
            for caller, callees in self._references.items():
                for callee in callees:
                    callers.setdefault(callee, []).append(caller)
            blocked, progress = flow.reachable(waiting, callers), False
            for name in waiting:
                ready = [op for op in self._requests[name] if _read(op).of.name not in blocked]
                self._requests[name] = [op for op in self._requests[name] if op not in ready]
                for op in ready:
                    progress = True
                    make_direct(op, self._transformed(op).name)
            if not progress:
                op = self._requests[waiting[0]][0]
                raise Unsupported.at(
                    op,
                    f"cannot transform @{_read(op).of.name}: it asks for a transform of itself; "
                    "ask for it from another function",
                )

    def _transformed(self, op: ir.Operation) -> Callee:
        program, request = self.program, _read(op)
        key = (op.name, *(f"{name} = {value}" for name, value in attributes(op).items()))
        if key not in program.derived:
            source = program.symbols[request.of.name]
            name = program.symbols.fresh(f"{request.of.name}_{op.name.removeprefix('ad.')}")
            match request:
                case requests.Vjp(_, wrt, sparse, aux):
                    function = vjp(program, source, name, AdjointOptions(wrt, sparse, aux))
                case requests.Grad(_, wrt, sparse):
                    function = _gradient(program, source, name, AdjointOptions(wrt, sparse))
                case requests.Jvp(_, wrt):
                    function = jvp(program, source, name, wrt)
                case requests.Vmap(_, in_axes, size):
                    function = vmap(program, source, name, in_axes, size)
                case requests.Record(callee):
                    function = record(program, callee, name)
                case requests.Replay(callee):
                    function = replay(program, callee, name)
            program.derived[key] = as_callee(function)
        return program.derived[key]


def is_request(op: ir.Operation) -> bool:
    return op.name in OPS and issubclass(OPS[op.name], requests.Request)


def _read(op: ir.Operation) -> requests.Request:
    request = OPS[op.name].read(op)
    assert isinstance(request, requests.Request)
    return request


def _gradient(
    program: Workspace, source: ir.Operation, name: str, wanted: AdjointOptions
) -> ir.Operation:
    adjoint = vjp(program, source, program.symbols.fresh(f"{name}_vjp"), wanted)
    type = type_of(source)

    def build(arguments: list[Expr]) -> list[Expr]:
        return inline(adjoint, [*arguments, constant(1, type.results[0])])[1:]

    with source.location:
        function = program.symbols.define(name, type.inputs, build)
    program.symbols.erase(adjoint)
    program.finish(function)
    return function


def _checkpoint_outer_loops(module: ir.Operation, levels: int) -> None:
    if not levels:
        return
    raise_loops(module)  # these need no tape
    for op in walk(module):
        if op.name in traits.LOOP and sum(x.name in traits.LOOP for x in ancestors(op)) < levels:
            with at_start(blocks(op)[-1]):
                CheckpointLoop().emit()


class Differentiate(Pass, flag="ad-differentiate"):
    """Resolves requests such as `ad.vjp`, `ad.grad`, `ad.jvp` and `ad.vmap` into direct calls."""

    mask: bool = option(MASK, default=True)

    def run(self, module: ir.Operation) -> None:
        repair(module)
        if any(map(is_request, walk(module))):
            with as_parts(module):
                _checkpoint_outer_loops(module, TapeBudget.of(module).levels)
                _Resolver(Workspace(module, masked=self.mask)).resolve_all()
