"""Comparing compiled operators with eager PyTorch, on the samples of its OpInfo database."""

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from pullback.frontends.torch.backend import RecordedGraph

# A sample would seed the generator while it is recorded, and not when it runs.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
OPINFOS = {info.full_name: info for info in database.op_db}
# Where activations bend, and numbers for elements to tie at.
CORNERS = [0.0, 1.0, 0.0, -1.0, 0.5, 1.0, -0.5, 3.0, -3.0, 6.0, 2.0]


class Call:
    """An operator on a sample, as a function of the sample's tensors."""

    def __init__(self, info, sample):
        self.info = info
        self.leaves, self.structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = [leaf for leaf in self.leaves if torch.is_tensor(leaf)]
        self.invariant = sample.output_process_fn_grad  # hides the signs of eigenvectors

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        first, args, kwargs = tree_unflatten(leaves, self.structure)
        return self.invariant(self.info.op(first, *args, **kwargs))

    def at_corners(self):
        """Fills the float tensors with CORNERS."""

        def cornered(x, shift):
            values = torch.tensor(np.resize(np.roll(CORNERS, 2 * shift), x.shape), dtype=x.dtype)
            return values.requires_grad_() if x.requires_grad else x

        self.tensors = [cornered(x, k) for k, x in enumerate(self.tensors)]
        return self


def record(calls):
    def function(_, *tensors):
        given = iter(tensors)
        return [call([next(given) for _ in call.tensors]) for call in calls]

    examples = [x for call in calls for x in call.tensors]
    return RecordedGraph(function, examples, examples, FakeTensorMode(shape_env=ShapeEnv()))


def calls_of(name, dtype, count, corners):
    """Some samples, spread over all that the operator has."""
    info = OPINFOS[name]
    torch.manual_seed(0)
    has_gradients = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = [*info.sample_inputs("cpu", dtype, requires_grad=has_gradients)]
    chosen = np.random.default_rng(0).permutation(len(samples))[:count]
    calls = [Call(info, samples[k]) for k in chosen]
    if corners and samples and has_gradients:
        sizes = [sum(x.numel() for x in call.tensors) for call in calls]
        calls.append(Call(info, samples[chosen[np.argmax(sizes)]]).at_corners())
    return calls


def observe(calls, function):
    """For each call, its results, and the gradients of a weighted sum of them."""
    torch.manual_seed(1)
    inputs = [
        [x.detach().clone().requires_grad_(x.requires_grad) for x in call.tensors] for call in calls
    ]
    # A copy of a tensor with gaps has none, and a call may depend on those.
    for call, tensors in zip(calls, inputs, strict=True):
        for k, x in enumerate(call.tensors):
            if tensors[k].stride() != x.stride():
                tensors[k] = x.detach().requires_grad_(x.requires_grad)
    results = [tree_leaves(result) for result in function(inputs)]
    terms = [
        (y * torch.linspace(0.5, 1.5, y.numel()).to(y.dtype).reshape(y.shape)).sum()
        for y in tree_leaves(results)
        if torch.is_tensor(y) and y.requires_grad
    ]
    if terms:
        sum(terms).real.backward()
    gradients = [
        [torch.zeros_like(x) if x.grad is None else x.grad for x in tensors if x.requires_grad]
        for tensors in inputs
    ]
    return results, gradients


def assert_agree(calls, tolerance):
    """A gradient that PyTorch has as NaN or infinity may be anything."""
    program = record(calls)
    ours = observe(calls, lambda inputs: program(*tree_leaves(inputs)))
    theirs = observe(calls, lambda inputs: [*map(Call.__call__, calls, inputs)])
    for k, call in enumerate(calls):
        options = {
            "rtol": tolerance,
            "atol": tolerance,
            "equal_nan": True,
            "msg": lambda text, call=call: f"{call.info.full_name} on {call.leaves}: {text}",
        }
        torch.testing.assert_close(ours[0][k], theirs[0][k], **options)
        for got, wanted in zip(ours[1][k], theirs[1][k], strict=True):
            wanted = wanted.to_dense()
            got = torch.where(wanted.isfinite(), got.to_dense(), wanted)
            torch.testing.assert_close(got, wanted, **options)
