"""From MLIR text or bytecode to machine code: the driver, its caches, exports and reports."""
