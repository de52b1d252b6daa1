"""`pullback.from_torch` against PyTorch's own values and gradients."""

import pickle

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import pullback


def assert_gradients_agree(model, loss_of, *args, **kwargs):
    function, parameters = pullback.from_torch(model, *args, **kwargs)
    assert list(parameters) == [name for name, _ in model.named_parameters()]
    step = pullback.jit(pullback.value_and_grad(lambda p: loss_of(function(p, *args, **kwargs))))
    loss, gradients = step(parameters)
    expected = loss_of(model(*args, **kwargs))
    expected.backward()
    np.testing.assert_allclose(loss, expected.item(), rtol=2e-5)
    floor = 1e-6 * max(tensor.grad.abs().max().item() for tensor in model.parameters())
    for name, tensor in model.named_parameters():
        tolerance = 1e-3 * tensor.grad.abs().max().item() + floor
        np.testing.assert_allclose(gradients[name], tensor.grad, atol=tolerance, err_msg=name)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("masked", [False, True])
def test_pretrained_distilgpt2(masked):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    ids = torch.randint(0, model.config.vocab_size, (2, 24))
    options = {"labels": ids, "use_cache": False}
    if masked:
        options["attention_mask"] = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    assert_gradients_agree(model, lambda out: out["loss"], ids, **options)


def test_resnet_in_training_leaves_its_statistics_alone():
    config = transformers.ResNetConfig(
        layer_type="basic", embedding_size=16, depths=[1, 1], hidden_sizes=[16, 32], num_labels=5
    )
    model = transformers.ResNetForImageClassification(config).train()
    images, labels = torch.randn(4, 3, 32, 32), torch.randint(0, 5, (4,))
    before = [buffer.clone() for buffer in model.buffers()]
    function, parameters = pullback.from_torch(model, images, labels=labels)
    function(parameters, images, labels=labels)
    assert all(map(torch.equal, before, model.buffers()))
    assert_gradients_agree(model, lambda out: out["loss"], images, labels=labels)


def test_transformer_encoder_layer():
    model = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    assert_gradients_agree(model, lambda out: (out**4).sum(), torch.randn(3, 20, 32))


def test_bert_with_padding_and_tied_weights():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    ids = torch.tensor([[5, 0, 7, 7, 0], [3, 1, 9, 0, 0]])
    model = transformers.BertForMaskedLM(config).eval()
    assert_gradients_agree(model, lambda out: out["loss"], ids, labels=ids.flip(1))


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
def test_a_lost_detach_warns(body):
    with pytest.warns(UserWarning, match="do not survive export") as caught:
        pullback.from_torch(Lambda(body))
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_constant_does_not_warn():
    function, parameters = pullback.from_torch(Lambda(lambda w: w * torch.tensor([2.0])))
    np.testing.assert_array_equal(function(parameters), 2 * parameters["weight"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x, "takes a torch.nn.Module, got a function"),
        (nn.Dropout(), r"call `.eval\(\)`"),
        (Lambda(lambda w, x: w if x.sum() > 0 else -w), "torch.export cannot trace Lambda"),
        (Lambda(lambda w, x: (w, object())), "which is not a tensor"),
        (Lambda(lambda w, x: x.sort()[0]), "tm_tensor.sort"),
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
