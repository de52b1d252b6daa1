"""Recording what a NumPy function does to its arguments, and writing that down as IR."""
