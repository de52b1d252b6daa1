"""Writing native code as one would in C: addresses, statements, memory and calls."""
