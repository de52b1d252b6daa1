"""Scalar formulas over loop positions, which fusion and the loop generator both work on.

A formula is a graph of shared Python nodes, so composing two costs no IR and equal
subexpressions are one object.
"""
