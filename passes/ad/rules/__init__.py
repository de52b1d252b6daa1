"""The rules, by dialect. Importing this package registers them."""

from pullback.passes.ad.engine import registry
from pullback.passes.ad.rules import (  # noqa: F401
    ad,
    arith,
    linalg,
    math,
    scf,
    scf_expansions,
    scf_while,
    tensor,
    tensor_batch,
    tensor_expansions,
)
from pullback.passes.normalize.composites import COMPOSITES

for name, pattern in COMPOSITES.items():
    registry.lowering(name)(pattern)
registry.ADDITIONS.clear()
