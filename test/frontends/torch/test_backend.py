"""`torch.compile(model, backend="pullback")` beside eager PyTorch, in ordinary training loops."""

import copy
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("error:.* runs in eager PyTorch")


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def assert_alike(model, run):
    """`run(model, call)` must return the same, and leave the same weights and buffers."""
    found = []
    for twin in (model, copy.deepcopy(model)):
        torch.manual_seed(1)
        call = torch.compile(twin, backend="pullback") if twin is model else twin
        found.append((run(twin, call), twin.state_dict()))
    torch.testing.assert_close(*found)


def test_training_with_buffers_dropout_and_batches_of_any_size():
    def train(model, call):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, 0.9), []
        for size in (4, 6, 3, 6):
            optimizer.zero_grad()
            losses.append(call(torch.randn(size, 2, 5, 5).double()).square().mean())
            losses[-1].backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            return losses, call(torch.randn(4, 2, 5, 5).double())

    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()
    assert_alike(nn.Sequential(*layers, nn.Linear(36, 2)).double(), train)


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).double()


def test_several_forward_passes_before_one_backward():
    def run(model, call):
        a, b = (call(torch.randn(4, 3).double()) for _ in range(2))
        return torch.autograd.grad((a * b).sum(), [*model.parameters()])

    assert_alike(network(), run)


def test_a_gradient_penalty():
    def run(model, call):
        found = []
        for _ in range(2):  # the second call knows that a second derivative follows
            x = torch.randn(4, 3).double().requires_grad_()
            y = call(x).sum()
            [slope] = torch.autograd.grad(y, x, create_graph=True)
            found.append(torch.autograd.grad(y + slope.square().sum(), [*model.parameters()]))
        return found

    assert_alike(network(), run)


def test_an_op_without_a_rule_runs_eagerly_after_one_warning():
    class Mixed(nn.Linear):
        def forward(self, x):
            return torch.special.i0e(torch.linalg.lu(super().forward(x)).U).sin()

    def run(model, call):
        x = torch.randn(3, 3).double()
        return torch.autograd.grad(call(x).sum() + call(2 * x).sum(), [*model.parameters()])

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_alike(Mixed(3, 3).double(), run)
    [message] = [str(warning.message) for warning in caught if "eager" in str(warning.message)]
    assert message.startswith("aten.linalg_lu.default runs in eager PyTorch")


THREADS = """
import os, torch
torch.set_num_threads(2)
x = torch.randn(512, 512)
expected = (x @ x).tanh()
compiled = torch.compile(lambda x: (x @ x).tanh(), backend="pullback")
torch.testing.assert_close(compiled(x), expected, atol=1e-3, rtol=0)
torch.set_num_threads(1)
if not os.fork():
    os._exit(int(not torch.allclose(compiled(x), expected, atol=1e-3)))
assert os.wait()[1] == 0
"""


def test_a_child_of_a_process_whose_threads_ran_a_graph_can_run_it():
    subprocess.run([sys.executable, "-c", THREADS], check=True, timeout=200)
