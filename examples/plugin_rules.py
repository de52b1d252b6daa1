"""Rules for two ops of a dialect that Pullback does not know.

pullback-opt examples/plugin_model.mlir --load-plugin examples/plugin_rules.py --ad-vjp
"""

from pullback import plugin
from pullback.plugin import apply, exprs, select


@plugin.elementwise("demo.softplus")
def softplus_terms(x, *, result):
    """A term per operand serves both modes. This one is d * sigmoid(x)."""
    return [lambda d: d * apply("math.exp", x - result)]


plugin.batch("demo.softplus")(plugin.batch_elementwise)


@plugin.lowering("demo.softplus")
def softplus(op):
    (x,) = exprs(op.operands)
    return [select(x > 0, x, 0) + apply("math.log1p", apply("math.exp", -abs(x)))]


@plugin.lowering("demo.lerp")
def lerp(op):
    """An op with only a lowering is differentiated and batched through it."""
    start, end, weight = exprs(op.operands)
    return [start + weight * (end - start)]
