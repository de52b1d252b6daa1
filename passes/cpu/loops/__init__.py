"""Loops on buffers: merging linalg ops, then tiling, threading and vectorizing them."""
