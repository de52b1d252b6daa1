"""Native code that every program shares: the heap, the thread pool and the contraction kernel."""

from collections.abc import Callable

from mlir import ir

from pullback.passes.cpu.library import heap
from pullback.passes.cpu.library.contract import define_kernel
from pullback.passes.cpu.library.pool import PARALLEL, THREADS, USE_OPENMP, define_pool
from pullback.passes.ir import types
from pullback.passes.ir.functions import Symbols

Builder = Callable[[ir.Operation], None]


def pool(module: ir.Operation) -> None:
    define_pool(Symbols(module))


def contract_f32(module: ir.Operation) -> None:
    define_kernel(Symbols(module), types.f32())


def contract_f64(module: ir.Operation) -> None:
    define_kernel(Symbols(module), types.f64())


# For each symbol that a program may leave undefined, what adds its definition to a module.
LIBRARY: dict[str, Builder] = {
    **dict.fromkeys(heap.SYMBOLS, heap.build_heap),
    PARALLEL: pool,
    THREADS: pool,
    USE_OPENMP: pool,
    "pullback_contract_f32": contract_f32,
    "pullback_contract_f64": contract_f64,
}
