"""The `ad` dialect: what upstream MLIR cannot say about derivatives."""

from pullback.dialect import composites, controls, requests

__all__ = ["composites", "controls", "requests"]
