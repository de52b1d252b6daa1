"""The adjoints of two affine kernels, beside their primals from upstream's passes and -O3.

The cost is the time of the adjoint, which does the writes too, over that of the primal.
Upstream's code has one thread; `PULLBACK_NUM_THREADS=1` gives ours the same.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir
from mlir.execution_engine import ExecutionEngine
from mlir.passmanager import PassManager
from mlir.runtime import get_ranked_memref_descriptor
from timing import race

import pullback
from pullback.dialect.context import new_context
from pullback.passes.pipeline import parse_flag

PRODUCT = """
!matrix = memref<500x500xf64>
func.func @f(%a: !matrix, %b: !matrix, %c: !matrix) attributes {llvm.emit_c_interface} {
  affine.for %i = 0 to 500 {
    affine.for %k = 0 to 500 {
      affine.for %j = 0 to 500 {
        %x = affine.load %a[%i, %k] : !matrix
        %y = affine.load %b[%k, %j] : !matrix
        %old = affine.load %c[%i, %j] : !matrix
        %term = arith.mulf %x, %y : f64
        %new = arith.addf %old, %term : f64
        affine.store %new, %c[%i, %j] : !matrix
      }
    }
  }
  return
}"""
SWEEP = """
    affine.for %i = 1 to 249 {{
      affine.for %j = 1 to 249 {{
        %0 = affine.load {old}[%i, %j] : !grid
        %1 = affine.load {old}[%i, %j - 1] : !grid
        %2 = affine.load {old}[%i, %j + 1] : !grid
        %3 = affine.load {old}[%i - 1, %j] : !grid
        %4 = affine.load {old}[%i + 1, %j] : !grid
        %5 = arith.addf %0, %1 : f64
        %6 = arith.addf %5, %2 : f64
        %7 = arith.addf %6, %3 : f64
        %8 = arith.addf %7, %4 : f64
        %mean = arith.mulf %8, %fifth : f64
        affine.store %mean, {new}[%i, %j] : !grid
      }}
    }}"""
STENCIL = f"""
!grid = memref<250x250xf64>
func.func @f(%a: !grid, %b: !grid) attributes {{llvm.emit_c_interface}} {{
  %fifth = arith.constant 0.2 : f64
  affine.for %t = 0 to 500 {{{SWEEP.format(old="%a", new="%b")}{SWEEP.format(old="%b", new="%a")}
  }}
  return
}}"""
UPSTREAM = (
    "builtin.module(lower-affine,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts)"
)


def upstream(text: str, arrays: list[Any]) -> Callable[[], None]:
    with ir.Context():
        module = ir.Module.parse(text)
        PassManager.parse(UPSTREAM).run(module.operation)
        engine = ExecutionEngine(module, opt_level=3)
    descriptors = [ctypes.pointer(ctypes.pointer(get_ranked_memref_descriptor(x))) for x in arrays]
    return lambda: engine.invoke("f", *descriptors)


def adjoint_of(text: str) -> Any:
    with new_context():
        module = ir.Module.parse(text)
        parse_flag("ad-vjp").run(module.operation)
        return pullback.parse(str(module))["f_vjp"]


def compare(name: str, text: str, size: int, count: int, written: int) -> None:
    rng, adjoint = np.random.default_rng(0), adjoint_of(text)
    start, direction = rng.normal(size=(2, count, size, size))
    cotangents, arrays = rng.normal(size=(written, size, size)), start.copy()
    primal = upstream(text, [*arrays])

    def results(point: Any) -> Any:
        arrays[...] = point
        primal()
        return arrays[-written:].copy()

    ours = start.copy()
    gradients = adjoint(*ours, *cotangents)
    np.testing.assert_allclose(ours[-written:], results(start), atol=1e-9)
    slope = (results(start + direction) - results(start - direction)) / 2  # both are quadratic
    np.testing.assert_allclose(np.vdot(gradients, direction), np.vdot(slope, cotangents), rtol=1e-8)
    gradient, value = race(lambda: adjoint(*ours, *cotangents), primal, rounds=9)
    print(f"| {name} | {gradient * 1e3:.1f} | {value * 1e3:.1f} | {gradient / value:.2f} |")


def main() -> None:
    print("| Kernel | Adjoint, ms | Upstream's primal, ms | Cost |\n| --- | ---: | ---: | ---: |")
    compare("matrix product, 500^3", PRODUCT, 500, count=3, written=1)
    compare("Jacobi stencil, 500 steps on 250 x 250", STENCIL, 250, count=2, written=2)


if __name__ == "__main__":
    main()
