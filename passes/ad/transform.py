"""`--ad-vjp`, `--ad-jvp` and `--ad-vmap`, which add the transform of one function."""

from dataclasses import replace

from mlir import ir

from pullback.dialect import requests, signatures
from pullback.dialect.errors import Error, InvalidIR
from pullback.dialect.fields import Callee
from pullback.passes.ad.differentiate import MASK, Differentiate
from pullback.passes.ad.engine.derivatives import AdjointOptions, jvp, split_vjp, vjp
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.vmap import vmap
from pullback.passes.ad.on_buffers import Raised
from pullback.passes.ad.portable import named_product
from pullback.passes.declaration import Pass, option
from pullback.passes.ir.functions import is_public, name_of, type_of
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.normalize.complex.bodies import remapped
from pullback.passes.normalize.complex.parts import part_types
from pullback.passes.normalize.complex.split import Signatures, as_parts
from pullback.passes.normalize.memory.functions import takes_buffers

FUNC = "The function to transform. It may be left out if the module has just one public function."
NAME = "The new function's name. The default is `<func>_vjp`, `<func>_jvp` or `<func>_vmap`."
WRT = "The arguments to differentiate for. The default is every float argument."


class _Transform(Pass):
    func: str | None = option(FUNC, default=None)
    name: str | None = option(NAME, default=None)

    def run(self, module: ir.Operation) -> None:
        with as_parts(module) as complex_types:
            self._transform(module, complex_types)

    def _transform(self, module: ir.Operation, complex_types: Signatures) -> None:
        Differentiate(self.is_masked()).run(module)
        program = Workspace(module, masked=self.is_masked())
        source = self._source(program)
        try:
            name = self.name or f"{name_of(source)}_{self.flag.removeprefix('ad-')}"
            whole = complex_types.get(name_of(source))
            expected = whole and self.type_for(Callee(name_of(source), whole))
            real = replace(self, **remapped(self, whole)) if whole else self
            build = real.build_on_buffers if takes_buffers(source) else real.build
            added = build(program, source, name)
            if whole and expected:
                complex_types.update(_joined_types(added, whole, expected))
        except InvalidIR as error:
            raise (
                error if error.place else InvalidIR.at(source, f"--{self.flag}: {error}")
            ) from None
        for function in added:
            del function.attributes["sym_visibility"]
            rewrite(function, ["linalg.generic"], named_product)

    def build(self, program: Workspace, source: ir.Operation, name: str) -> list[ir.Operation]:
        raise NotImplementedError

    def type_for(self, source: Callee) -> ir.FunctionType:
        raise NotImplementedError

    def restore_buffers(self, raised: Raised, added: list[ir.Operation]) -> None:
        raise NotImplementedError

    def build_on_buffers(
        self, program: Workspace, source: ir.Operation, name: str
    ) -> list[ir.Operation]:
        raised = Raised(program, source, getattr(self, "aux", 0))
        try:
            added = self.build(program, raised.function, name)
        except Error as error:
            error.message = error.message.replace(name_of(raised.function), name_of(source))
            raise
        self.restore_buffers(raised, added)
        program.symbols.erase(raised.function)
        return added

    def is_masked(self) -> bool:
        return True

    def _source(self, program: Workspace) -> ir.Operation:
        if self.func is not None:
            return program.symbols[self.func.removeprefix("@")]
        public = [f for f in program.symbols.functions() if is_public(f)]
        if len(public) != 1:
            known = ", ".join(f"@{name_of(function)}" for function in public[:20]) or "none"
            raise InvalidIR(f"--{self.flag} needs 'func=': the public functions are {known}")
        return public[0]


def _joined_types(
    added: list[ir.Operation], source: ir.FunctionType, transform: ir.FunctionType
) -> Signatures:
    """The types, with complex numbers, of a transform or of the two halves of an adjoint."""
    if len(added) == 1:
        return {name_of(added[0]): transform}
    first, second = added
    residuals = list(type_of(first).results)[len(part_types(source.results)) :]
    seeds, gradients = (
        transform.inputs[len(source.inputs) :],
        transform.results[len(source.results) :],
    )
    return {
        name_of(first): ir.FunctionType.get(source.inputs, [*source.results, *residuals]),
        name_of(second): ir.FunctionType.get([*residuals, *seeds], gradients),
    }


class VjpPass(_Transform, flag="ad-vjp"):
    """Adds the adjoint of a function.

    Its type is `(arguments, a cotangent per float result) -> (results, a gradient per wrt)`.
    A float memref that the function may write counts as a further result.
    """

    wrt: tuple[int, ...] | None = option(WRT, default=None)
    split: bool = option(
        "Add two functions instead: `<name>_fwd`, from the arguments to the results and residuals, "
        "and `<name>_bwd`, from the residuals and cotangents to the gradients.",
        default=False,
    )
    sparse: tuple[int, ...] = option(requests.SPARSE, default=())
    aux: int = option("How many of the last results take no cotangent.", default=0)
    mask: bool = option(MASK, default=True)

    def is_masked(self) -> bool:
        return self.mask

    def type_for(self, source: Callee) -> ir.FunctionType:
        return signatures.vjp_type(source, self.wrt, self.sparse, self.aux)

    def build(self, program: Workspace, source: ir.Operation, name: str) -> list[ir.Operation]:
        wanted = AdjointOptions(self.wrt, self.sparse, self.aux)
        if self.split:
            return split_vjp(program, source, name, wanted)
        return [vjp(program, source, name, wanted)]

    def restore_buffers(self, raised: Raised, added: list[ir.Operation]) -> None:
        raised.adjoint(added, self.wrt, self.sparse)


class JvpPass(_Transform, flag="ad-jvp"):
    """Adds the directional derivative of a function.

    Its type is `(arguments, a tangent per wrt) -> (results, a tangent per float result)`.
    """

    wrt: tuple[int, ...] | None = option(WRT, default=None)
    mask: bool = option(MASK, default=True)

    def is_masked(self) -> bool:
        return self.mask

    def type_for(self, source: Callee) -> ir.FunctionType:
        return signatures.jvp_type(source, self.wrt)

    def build(self, program: Workspace, source: ir.Operation, name: str) -> list[ir.Operation]:
        return [jvp(program, source, name, self.wrt)]

    def restore_buffers(self, raised: Raised, added: list[ir.Operation]) -> None:
        raised.tangent(added[0], self.wrt)


class VmapPass(_Transform, flag="ad-vmap"):
    """Adds a function that maps another over a batch. Every result has the batch on axis 0."""

    in_axes: tuple[int | None, ...] | None = option(
        "Each argument's batch axis, or `none` for one that all lanes share. The default is all 0.",
        default=None,
    )
    size: int | None = option("The batch size. The default is a dynamic one.", default=None)

    def type_for(self, source: Callee) -> ir.FunctionType:
        return signatures.vmap_type(source, self.in_axes, self.size)

    def build(self, program: Workspace, source: ir.Operation, name: str) -> list[ir.Operation]:
        return [vmap(program, source, name, self.in_axes, self.size)]

    def restore_buffers(self, raised: Raised, added: list[ir.Operation]) -> None:
        raised.batched(added[0], self.in_axes)
