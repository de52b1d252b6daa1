"""PyTorch models in: a backend for `torch.compile`, and `from_torch`.

Both record ATen operators (`recorder`) as a pure `graph`, and trace that by the rules in `aten`.
"""
