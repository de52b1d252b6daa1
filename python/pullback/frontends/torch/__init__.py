"""PyTorch models in. Only `convert` may be imported where PyTorch is missing."""
