"""The stages from tensors to LLVM."""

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
from pullback.passes.cpu.loops.owners import ShareRows
from pullback.passes.cpu.memory.bufferize import Bufferize
from pullback.passes.cpu.memory.carries import ReuseCarries
from pullback.passes.cpu.memory.plan import Deallocate, PlanMemory
from pullback.passes.cpu.nans import TagNans
from pullback.passes.cpu.outline import MergeKernels, Outline
from pullback.passes.cpu.stretches import SplitBlocks
from pullback.passes.cpu.tasks import OutlineTasks
from pullback.passes.declaration import Pass

# What both pipelines start with. It leaves upstream ops on tensors.
FRONT: tuple[Pass, ...] = (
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
    ShareRows(),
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

_LOOPS = PLAIN.index(PlainLoops())
TAGGING_NANS: tuple[Pass, ...] = (*PLAIN[:_LOOPS], TagNans(), *PLAIN[_LOOPS:])
