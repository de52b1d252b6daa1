"""Operators against eager PyTorch, in value and gradient, on the samples of its OpInfo database.

A sample of them runs by default, and all with `PULLBACK_ALL_OPERATORS=1`.
"""

import os

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException

from opinfos import OPINFOS, assert_agree, calls_of, record
from pullback.dialect.errors import Unsupported

pytestmark = [pytest.mark.usefixtures("plain_pipeline"), pytest.mark.filterwarnings("ignore")]

DTYPES = torch.float64, torch.float32, torch.int64, torch.complex128, torch.bool
# No one result is right: memory is left as it is, or a sample leaves the storage that it views.
UNDEFINED = ("empty", "new_empty", "as_strided.partial_views", "resize")
# At ties and poles, and outside their domains, these have no one right result either.
NO_CORNERS = {"acosh", "cholesky_solve", "digamma", "kthvalue", "msort", "polygamma"}
# These need a GPU, compile for minutes, or take sizes from a tensor, where Dynamo ends its graph.
LEFT_OUT = ("jiterator", "svd_lowrank", "pca_lowrank", "tensor_split", "nn.functional.one_hot")
LEFT_OUT += ("argwhere", "grid_sampler_3d", "nn.functional.gaussian_nll_loss")
NAMES = [
    name
    for name, info in OPINFOS.items()
    if not name.startswith(UNDEFINED + LEFT_OUT) and {*DTYPES} & info.supported_dtypes("cpu")
]
QUICK = ["clamp", "complex", "fft.irfft2", "linalg.solve", "nn.functional.dropout", *NAMES[::25]]


@pytest.mark.parametrize("name", NAMES if os.environ.get("PULLBACK_ALL_OPERATORS") else QUICK)
def test_operator(name):
    dtype = next(dtype for dtype in DTYPES if dtype in OPINFOS[name].supported_dtypes("cpu"))
    calls = calls_of(name, dtype, 4, corners=name.partition(".")[0] not in NO_CORNERS)
    try:
        for call in calls[-1:]:
            call(call.tensors)
    except RuntimeError:  # the corners are outside its domain
        calls.pop()
    try:
        record(calls)
    except (Unsupported, DataDependentOutputException, DynamicOutputShapeException) as error:
        pytest.skip(f"left to PyTorch: {error}")
    assert_agree(calls, 1e-3 if dtype == torch.float32 else 1e-6)
