"""`pullback.from_torch` against PyTorch's own values and gradients."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import pullback
from torch_gradients import assert_gradients_agree


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_transformer_encoder_layer():
    model = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    assert_gradients_agree(model, lambda out: (out**4).sum(), torch.randn(3, 20, 32))


def test_lstm():
    model = nn.LSTM(6, 10, batch_first=True, bidirectional=True)
    assert_gradients_agree(model, lambda out: (out[0] ** 2).sum(), torch.randn(3, 4, 6))


def test_kinds_of_convolution():
    model = nn.Sequential(
        *(nn.Conv2d(3, 24, 3, stride=2, padding=1), nn.GroupNorm(2, 24), nn.SiLU()),
        *(nn.Conv2d(24, 24, 3, padding=1, groups=24), nn.Hardswish()),
        *(nn.Conv2d(24, 48, 3, padding=2, dilation=2, groups=2), nn.MaxPool2d(2)),
        *(nn.ConvTranspose2d(48, 8, 3, 2, 1, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
        *(nn.Unflatten(1, (2, 4)), nn.Conv3d(2, 12, 3, padding=1), nn.Flatten(2)),
        nn.Conv1d(12, 10, 5, padding="same"),
    )
    assert_gradients_agree(model, lambda out: (out**2).mean(), torch.randn(2, 3, 16, 16))


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.linspace(-2, 2, 7).double())

    def forward(self, *args):
        return self.function(self.weight, *args)


def test_tanh_gelu_and_cumsum_are_exact():
    model = Lambda(lambda w: (nn.functional.gelu(w, approximate="tanh"), {"sum": w.cumsum(0)}))
    function, parameters = pullback.from_torch(model)
    (gelu, rest), (their_gelu, their_rest) = function(parameters), model()
    np.testing.assert_allclose(gelu, their_gelu.detach(), atol=1e-14)
    np.testing.assert_allclose(rest["sum"], their_rest["sum"].detach(), atol=1e-14)


def test_assignment_through_a_mask():
    def clipped(w):
        rows = w[:, None] * w
        rows[w > 1] = 0.5
        rows[rows < -1] = 2
        return rows

    assert_gradients_agree(Lambda(clipped), lambda out: (out**3).sum())


def test_dynamic_batch_and_pickling():
    model = nn.Sequential(nn.Linear(20, 30), nn.Tanh(), nn.Linear(30, 4))
    function, parameters = pullback.from_torch(model, torch.randn(5, 20), dynamic_batch=True)
    function = pickle.loads(pickle.dumps(function))
    for batch in (1, 5, 33):
        x = torch.randn(batch, 20)
        np.testing.assert_allclose(function(parameters, x), model(x).detach(), atol=1e-5)


def without_grad(w):
    with torch.no_grad():
        square = w * w
    return square * w


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, cotangent: cotangent)


def padded_lookup(w):
    return nn.functional.embedding(torch.arange(3), w[:, None], padding_idx=1)


@pytest.mark.parametrize(
    "body", [lambda w: w * w.detach(), without_grad, StraightThrough.apply, padded_lookup]
)
def test_what_stops_a_gradient_is_honoured(body):
    assert_gradients_agree(Lambda(body), lambda out: ((out + 1) ** 3).sum())


def test_buffers_and_draws_are_the_modules():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())
    twin, x = copy.deepcopy(model), torch.randn(5, 3)
    function, parameters = pullback.from_torch(model, x)
    results = []
    for call in (lambda: function(parameters, x), lambda: twin(x).detach()):
        torch.manual_seed(1)
        results.append([call(), call()])
    np.testing.assert_allclose(*results, atol=1e-5)
    torch.testing.assert_close([*model.buffers()], [*twin.buffers()])


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.numpy()])
def test_a_captured_tensor_is_read_at_every_call(convert):
    x = torch.ones(7).double()
    function, parameters = pullback.from_torch(Lambda(torch.dot), x)
    gradient = pullback.jit(pullback.grad(lambda p: function(p, convert(x))), strict=True)
    for value in (1, 2):
        x.fill_(value)
        assert gradient(parameters)["weight"].tolist() == [value] * 7


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_constant_does_not_warn():
    function, parameters = pullback.from_torch(Lambda(lambda w: w * torch.tensor([2.0])))
    np.testing.assert_array_equal(function(parameters), 2 * parameters["weight"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x, "takes a torch.nn.Module, got a function"),
        (Lambda(lambda w, x: w if x.sum() > 0 else -w), "branches on the elements"),
        (Lambda(lambda w, x: (w, object())), "which is not a tensor"),
        (Lambda(lambda w, x: torch.special.airy_ai(x)), "airy_ai"),
    ],
)
def test_what_cannot_export_is_explained(model, message):
    with pytest.raises(pullback.Error, match=message):
        pullback.from_torch(model, torch.ones(7))


def test_a_call_unlike_the_example_is_explained():
    x = np.ones(7)
    function, parameters = pullback.from_torch(Lambda(lambda w, x, n: w * x * n), x, 2)
    np.testing.assert_array_equal(function(parameters, x, 2), 2 * parameters["weight"])
    for arguments, message in [
        ((x, x, 2), "takes its dict of parameters first"),
        (({}, x, 2), r"needs the parameters \['weight'\]"),
        (({**parameters, "bias": x}, x, 2), r"has no parameters \['bias'\]"),
        ((parameters, x), "like the examples, must be nested as"),
        ((parameters, x, 3), "constant argument 2, got 3"),
        ((parameters, x[:3], 2), "shape"),
    ]:
        with pytest.raises(pullback.Error, match=message):
            function(*arguments)
