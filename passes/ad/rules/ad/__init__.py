"""Rules and lowerings for the `ad` dialect."""

from pullback.passes.ad.rules.ad import (
    calls,
    controls,
    embedding,
    indexing,
    linear_algebra,
    masks,
    mean,
    python,
    sorting,
)

__all__ = [
    "calls",
    "controls",
    "embedding",
    "indexing",
    "linear_algebra",
    "masks",
    "mean",
    "python",
    "sorting",
]
