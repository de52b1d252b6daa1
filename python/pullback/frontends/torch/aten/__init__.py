"""ATen's operators on traced arrays, with PyTorch's conventions. Nothing here imports PyTorch."""

from pullback.frontends.torch.aten import (  # noqa: F401
    activations,
    convolution,
    creation,
    elementwise,
    fourier,
    indexing,
    linear_algebra,
    losses,
    normalization,
    recurrent,
    reductions,
    resampling,
    shapes,
    sorting,
)
