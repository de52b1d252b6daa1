"""Rewrites that keep a meaning and simplify a form, for differentiation and the CPU alike."""
