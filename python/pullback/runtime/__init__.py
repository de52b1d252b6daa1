"""Loading machine code, and calling it on NumPy arrays."""
