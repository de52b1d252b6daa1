"""Reading MLIR text and bytecode that someone else wrote."""
