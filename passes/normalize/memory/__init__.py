"""Raising code on buffers to code on tensors."""
