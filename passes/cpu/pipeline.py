"""The stages from tensors to LLVM."""

import os

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.cpu.checks.insert import Checks
from pullback.passes.cpu.contraction.call import CallContractions
from pullback.passes.cpu.contraction.fold import FoldContractions
from pullback.passes.cpu.elementary.expand import ExpandElementary
from pullback.passes.cpu.front.isolate import Isolate
from pullback.passes.cpu.front.normalize import Normalize
from pullback.passes.cpu.fusion.fuse import Fuse
from pullback.passes.cpu.host.entry import Entry
from pullback.passes.cpu.host.interrupts import Interrupts
from pullback.passes.cpu.host.unwind import Unwind
from pullback.passes.cpu.llvm.convert import ConvertToLLVM, PlainLoops
from pullback.passes.cpu.loops.generate import GenerateLoops
from pullback.passes.cpu.loops.masks import SpeculateMasks
from pullback.passes.cpu.memory.bufferize import Bufferize
from pullback.passes.cpu.memory.carries import ReuseCarries
from pullback.passes.cpu.memory.plan import Deallocate, PlanMemory
from pullback.passes.cpu.outline import MergeKernels, Outline
from pullback.passes.cpu.stretches import SplitBlocks
from pullback.passes.cpu.tasks import OutlineTasks
from pullback.passes.declaration import Pass, option
from pullback.passes.lower import Lower

# What both pipelines start with. It leaves upstream ops on tensors.
FRONT: tuple[Pass, ...] = (
    Lower(fit_windows=False),
    Isolate(),
    Normalize(),
    Checks(),
)

TUNED: tuple[Pass, ...] = (
    *FRONT,
    # On tensors.
    FoldContractions(),
    Fuse(),
    Bufferize(),
    ReuseCarries(),
    # On buffers: linalg to calls and loops.
    CallContractions(),
    GenerateLoops(),
    PlainLoops(),
    SpeculateMasks(),
    Outline(),
    SplitBlocks(),
    Interrupts(),
    PlanMemory(),
    Entry(),
    Unwind(),
    MergeKernels(),
    # Tasks for the pool, then elementary functions.
    OutlineTasks(),
    ExpandElementary(),
    ConvertToLLVM(),
)

# Nothing here is clever, so that it can be the oracle for the other.
PLAIN: tuple[Pass, ...] = (
    *FRONT,
    Bufferize(),
    Deallocate(),
    PlainLoops(),
    Interrupts(),
    Entry(),
    Unwind(),
    ConvertToLLVM(),
)

PIPELINES = {"tuned": TUNED, "plain": PLAIN}


def choose_pipeline(name: str | None = None) -> str:
    """Checks the name of a pipeline. The default is `PULLBACK_PIPELINE`, or else "tuned"."""
    chosen = name or os.environ.get("PULLBACK_PIPELINE") or "tuned"
    if chosen not in PIPELINES:
        source = "pipeline" if name else "PULLBACK_PIPELINE"
        raise Unsupported(f"{source} is {chosen!r}; use 'tuned' or 'plain'")
    return chosen


class ToLLVM(Pass, flag="ad-to-llvm"):
    """The whole CPU pipeline, from `ad` and upstream ops on tensors to the LLVM dialect."""

    pipeline: str | None = option("`tuned`, or `plain` for unoptimized loops", default=None)

    def run(self, module: ir.Operation) -> None:
        for stage in PIPELINES[choose_pipeline(self.pipeline)]:
            stage.run(module)
