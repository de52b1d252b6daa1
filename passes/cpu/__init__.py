"""From upstream MLIR on tensors to LLVM, for the host CPU."""
