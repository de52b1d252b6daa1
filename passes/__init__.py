"""The passes: differentiation, batching, lowering and the CPU pipeline."""
