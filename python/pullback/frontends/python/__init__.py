"""Python as people write it, on top of the tracer.

`rewriter` turns a function's syntax into calls of hooks, which act as Python does on plain values.
`loops` and `branches` compile control flow, `world` watches what lies outside the function, and
`tiers` falls back on slower ways of running it where those cannot keep its meaning.
"""
