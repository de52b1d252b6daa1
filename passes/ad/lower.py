"""`--ad-lower`, which leaves only upstream dialects."""

from mlir import ir

from pullback.dialect.controls import Checkpoint, Custom
from pullback.dialect.declaration import OPS
from pullback.dialect.errors import Unsupported
from pullback.dialect.masks import Scale
from pullback.passes.ad.differentiate import Differentiate
from pullback.passes.ad.engine.registry import RULES, lowered
from pullback.passes.ad.portable import fit_output, unmask_product
from pullback.passes.analysis.effects import Effects
from pullback.passes.analysis.structured import Structured
from pullback.passes.declaration import Pass, option
from pullback.passes.ir.control import Values
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import walk
from pullback.passes.normalize.dce import remove_dead_code
from pullback.passes.normalize.inline import make_direct
from pullback.passes.normalize.pruning import prune_unused

# These are transformed through their lowerings, but any MLIR compiler takes them as they are.
_KEPT = ("tensor.generate", "tensor.reshape", "tensor.splat")


class Lower(Pass, flag="ad-lower"):
    """Replaces every `ad` op by upstream ops, and removes dead code.

    It resolves any requests first. Other ops with a lowering go too: `linalg.softmax`, say, or
    those of a plugin. Controls lose their meaning here, so differentiate before this pass.
    """

    fit_windows: bool = option(
        "Give an op that writes through a window just the part of its output that it reaches.",
        default=True,
    )
    masks: bool = option(
        "Lower `ad.scale` too. The CPU pipeline does better with it.", default=True
    )

    def run(self, module: ir.Operation) -> None:
        Differentiate().run(module)
        run_upstream(module, "symbol-dce")
        _resolve_controls(module)
        if self.masks:
            rewrite(module, ["linalg.generic"], unmask_product)
        rewrite(module, lambda op: _must_go(op) and (self.masks or op.name != Scale.name), _lowered)
        run_upstream(module, "canonicalize")
        symbols = Symbols(module)
        effects = Effects(symbols)
        for function in symbols.functions():
            remove_dead_code(function, effects)
            while sum(map(prune_unused, reversed(_generics(function)))):
                remove_dead_code(function, effects)
        if self.fit_windows:
            for op in _generics(module):
                fit_output(Structured(op))
        run_upstream(module, "cse", "canonicalize", "symbol-dce")


def _generics(root: ir.Operation) -> list[ir.Operation]:
    return [op for op in walk(root) if op.name == "linalg.generic"]


def _must_go(op: ir.Operation) -> bool:
    name = op.name
    if name in OPS:
        return True
    return name in RULES and RULES[name].lowering is not None and name not in _KEPT


def _resolve_controls(module: ir.Operation) -> None:
    for op in [op for op in walk(module) if op.name in (Custom.name, Checkpoint.name)]:
        if op.name == Custom.name:
            make_direct(op, Custom.read(op).forward.name)
        else:  # inlined, the call would merge with its recomputation in the next CSE
            make_direct(op, Checkpoint.read(op).of.name, no_inline=ir.UnitAttr.get())


def _lowered(op: ir.Operation) -> Values:
    if (values := lowered(op)) is None:
        raise Unsupported.at(op, f"'{op.name}' has no lowering; resolve it with --ad-differentiate")
    return values
