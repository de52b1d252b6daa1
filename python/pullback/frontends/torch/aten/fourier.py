"""FFTs, and the complex numbers around them."""

from typing import Any

import numpy as np

from pullback.frontends.torch.aten.table import movement, rule
from pullback.numpy.arguments import Traced
from pullback.numpy.complexes import from_parts
from pullback.numpy.fourier import transform
from pullback.trace.graph import Spec

# The operators whose rules hold for complex numbers too.
ON_COMPLEX = {
    *("_fft_c2c", "_fft_c2r", "_fft_r2c", "view_as_real", "view_as_complex", "complex", "_to_copy"),
    *("abs", "add", "sub", "mul", "neg", "sum", "mm", "bmm", "clone", "detach", "cat", "expand"),
    *("view", "_unsafe_view", "permute", "transpose", "t", "squeeze", "unsqueeze", "slice"),
    *("select", "constant_pad_nd", "roll", "zeros", "empty", "copy", "_write_view"),
}


def _norm(scaling: int, *, is_forward: bool) -> str:
    """ATen says by what power of the root of the length to divide."""
    return ["backward", "ortho", "forward"][scaling if is_forward else 2 - scaling]


@rule("_fft_c2c")
def complex_transform(out: Spec, x: Traced, dims: Any, scaling: int, is_forward: bool) -> Traced:
    kind = "fft" if is_forward else "ifft"
    return transform(kind, x, None, dims, _norm(scaling, is_forward=is_forward))


@rule("_fft_r2c")
def from_real(out: Spec, x: Traced, dims: Any, scaling: int, is_one_sided: bool) -> Traced:
    kind = "rfft" if is_one_sided else "fft"
    return transform(kind, x, None, dims, _norm(scaling, is_forward=True))


@rule("_fft_c2r")
def to_real(out: Spec, x: Traced, dims: Any, scaling: int, _: Any) -> Traced:
    sizes = [out.shape[axis] for axis in dims]
    return transform("irfft", x, sizes, dims, _norm(scaling, is_forward=False))


movement("view_as_real")(lambda out, z: np.stack([z.real, z.imag], -1))
movement("view_as_complex")(lambda out, x: from_parts(x[..., 0], x[..., 1]))
rule("complex")(lambda out, real, imaginary: from_parts(real, imaginary))
