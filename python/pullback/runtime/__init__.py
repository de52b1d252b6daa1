"""Compiling functions to machine code, and calling them on NumPy arrays."""
