"""`--ad-to-llvm`: differentiation and lowering, then the CPU stages."""

import os

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.ad.lower import Lower
from pullback.passes.cpu.pipeline import PLAIN, TAGGING_NANS, TUNED
from pullback.passes.declaration import Pass, option
from pullback.passes.normalize.complex.split import SplitComplex
from pullback.passes.normalize.loops.raising import RaiseLoops
from pullback.passes.normalize.memory.raising import RaiseMemory

_REAL_TENSORS = RaiseMemory(variables=True), SplitComplex()
PIPELINES = {
    "tuned": (*_REAL_TENSORS, RaiseLoops(), Lower(fit_windows=False, masks=False), *TUNED),
    "plain": (*_REAL_TENSORS, Lower(fit_windows=False), *PLAIN),
    "nans": (*_REAL_TENSORS, Lower(fit_windows=False), *TAGGING_NANS),
}


def choose_pipeline(name: str | None = None) -> str:
    """Checks the name of a pipeline. The default is `PULLBACK_PIPELINE`, or else "tuned"."""
    chosen = name or os.environ.get("PULLBACK_PIPELINE") or "tuned"
    if chosen not in ("tuned", "plain"):
        source = "pipeline" if name else "PULLBACK_PIPELINE"
        raise Unsupported(f"{source} is {chosen!r}; use 'tuned' or 'plain'")
    return chosen


class ToLLVM(Pass, flag="ad-to-llvm"):
    """The whole CPU pipeline, from `ad` and upstream ops on tensors to the LLVM dialect."""

    pipeline: str | None = option("`tuned`, or `plain` for unoptimized loops", default=None)

    def run(self, module: ir.Operation) -> None:
        for stage in PIPELINES[choose_pipeline(self.pipeline)]:
            stage.run(module)
