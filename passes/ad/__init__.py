"""Differentiation: the engines, their rules, and the passes that run them."""
