"""Fusion on tensors: deciding which values exist in memory, and computing the rest in place."""
