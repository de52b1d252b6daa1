"""LLVM's C API, and its linker."""
