"""Other processes for work that may abort, hang or exhaust memory, as MLIR does on odd input."""
