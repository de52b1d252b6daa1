"""The `ad` dialect: what upstream MLIR cannot say about derivatives."""

from pullback.dialect import (
    composites,
    controls,
    embedding,
    linear_algebra,
    masks,
    python,
    requests,
)

__all__ = ["composites", "controls", "embedding", "linear_algebra", "masks", "python", "requests"]
