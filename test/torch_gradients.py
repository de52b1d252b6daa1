"""Comparing `from_torch` with PyTorch's own values and gradients."""

import numpy as np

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
