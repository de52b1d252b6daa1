"""The last stages, which leave the LLVM dialect."""
