"""The target for another machine than this one."""

import contextlib
import io
from dataclasses import replace

from mlir import ir

from pullback.compiler.codegen import QUICK, LLVMModule, host
from pullback.compiler.isolation import fork
from pullback.dialect.context import new_context
from pullback.dialect.errors import Unsupported
from pullback.passes.cpu.target import TARGETS, Target, is_arm, target, targeting

_PROBE = """
llvm.func @probe(%x: vector<16xf32>) -> vector<16xf32> {
  %y = llvm.intr.fmuladd(%x, %x, %x)
      : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
  llvm.return %y : vector<16xf32>
}"""


def target_named(triple: str | None, cpu: str | None) -> Target:
    """Without a `cpu`, the code runs on any of that architecture."""
    if triple is None and cpu is None:
        return target()
    own = host().triple.decode()
    triple = triple or own
    # The native library calls this system's C library, with 64-bit words.
    system = "linux" if "linux" in own else "apple"
    if not (is_arm(triple) or triple.startswith("x86_64-")) or system not in triple:
        raise Unsupported(
            f"cannot export for '{triple}'; name an x86_64 or aarch64 {system} target"
        )
    cpu = cpu or ("generic" if is_arm(triple) else "x86-64")
    assembly = _probe(replace(TARGETS["sse"], triple=triple, cpu=cpu))
    family = "avx512" if b"zmm" in assembly else "avx2" if b"vfmadd" in assembly else "sse"
    return replace(TARGETS["neon" if is_arm(triple) else family], triple=triple, cpu=cpu)


def _probe(machine: Target) -> bytes:
    """LLVM lists no CPU's features. Of an unknown name it warns, and may then abort."""

    def task(_: fork.Child) -> bytes:
        with new_context(), targeting(machine):
            return LLVMModule(ir.Module.parse(_PROBE).operation, QUICK).assembly()

    with io.BytesIO() as log, contextlib.suppress(fork.Crashed):
        assembly = fork.run(task, log=log)
        if b"not a recognized processor" not in log.getvalue():
            return assembly
    raise Unsupported(f"'{machine.cpu}' is no CPU of {machine.triple}; `llc -mcpu=help` lists them")
