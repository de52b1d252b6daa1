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

registry.ADDITIONS.clear()
