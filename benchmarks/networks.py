"""Forward plus backward in training mode: Pullback's backend beside eager PyTorch and Inductor.

Each side runs in a process of its own, so that its peak memory is its own. That peak counts from
when the model is loaded, and includes what compiling leaves behind. Its code is the part that is
mapped from libraries, which processes share. The sides take steps in turn, and a time is the
median. The first call includes compilation, with an empty cache. For Inductor that is minutes;
`--peers eager` leaves it out.
A ratio above 1 means that Pullback is faster, or smaller.
"""

import argparse
import ctypes
import gc
import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Step = Callable[[], tuple[Any, dict[str, Any]]]


Network = tuple[Any, Callable[[], Any]]  # a module, and the loss of one batch through it


def distilgpt2() -> Network:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = torch.randint(0, model.config.vocab_size, (4, 128))
    return model, lambda: model(ids, labels=ids, use_cache=False).loss


def _classifier(kind: Any, config: Any, x: Any) -> Network:
    import torch

    # Left unset, the problem type changes in the first call, and torch.compile starts again.
    config.problem_type = "single_label_classification"
    model, labels = kind(config), torch.randint(0, config.num_labels, x.shape[:1])
    return model, lambda: model(x, labels=labels).loss


def bert() -> Network:
    import torch
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4}
    config = BertConfig(num_hidden_layers=4, **sizes)
    ids = torch.randint(0, config.vocab_size, (16, 128))
    return _classifier(BertForSequenceClassification, config, ids)


def resnet18() -> Network:
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    config = ResNetConfig(layer_type="basic", **sizes)
    return _classifier(ResNetForImageClassification, config, torch.randn(8, 3, 224, 224))


def mobilenet() -> Network:
    import torch
    from transformers import MobileNetV1Config, MobileNetV1ForImageClassification

    config = MobileNetV1Config(depth_multiplier=0.5, num_labels=100)
    return _classifier(MobileNetV1ForImageClassification, config, torch.randn(16, 3, 128, 128))


def force_field() -> Network:
    """It is trained on its own input gradient, which Inductor refuses."""
    import torch
    from torch import nn

    class Energy(nn.Sequential):
        def forward(self, positions: Any) -> Any:
            return super().forward(positions).sum()

    hidden = [layer for _ in range(3) for layer in (nn.SiLU(), nn.Linear(128, 128))]
    model = Energy(nn.Linear(24, 128), *hidden, nn.SiLU(), nn.Linear(128, 1))
    x, forces = torch.randn(2048, 24, requires_grad=True), torch.randn(2048, 24)

    def loss() -> Any:
        [slope] = torch.autograd.grad(energy := model(x), x, create_graph=True)
        return (slope + forces).square().mean() + 1e-6 * energy.square()

    return model, loss


def stepping(model: Any, loss_of: Callable[[], Any], side: str) -> Step:
    def step() -> tuple[Any, dict[str, Any]]:
        loss = loss_of()
        loss.backward()
        gradients = {name: tensor.grad.numpy() for name, tensor in model.named_parameters()}
        model.zero_grad()
        return loss.item(), gradients

    model.train()
    if side != "eager":
        model.compile(backend=side)
    return step


MODELS = {f.__name__: f for f in (distilgpt2, bert, resnet18, mobilenet, force_field)}
SIDES = ("pullback", "eager", "inductor")


class FirstCall(NamedTuple):
    seconds: float
    baseline: float  # megabytes before it
    code: float  # of those, mapped from files
    loss: float
    samples: dict[str, Any]  # of each gradient


# In a side's process: its step, and the model, whose release would hide growth.
_prepared: list[Any] = []


def resident_megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) / 1024


def return_freed_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def first_call(name: str, side: str) -> FirstCall:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model, loss_of = MODELS[name]()
    for tensor in model.parameters():  # as loaded, they may be misaligned, and still on disk
        tensor.data = tensor.data.clone()
    start = time.perf_counter()
    step = stepping(model, loss_of, side)
    return_freed_memory()
    baseline, code = map(resident_megabytes, ("VmRSS", "RssFile"))
    loss, gradients = step()
    first = time.perf_counter() - start
    samples = {key: g.flat[:: g.size // 5000 | 1] for key, g in gradients.items()}
    del gradients
    return_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    _prepared.extend([step, model])
    return FirstCall(first, baseline, code, loss, samples)


def time_step() -> float:
    start = time.perf_counter()
    _prepared[0]()
    return time.perf_counter() - start


def check(ours: FirstCall, theirs: FirstCall) -> None:
    """Rounding moves a few ReLUs and maxima across their kinks, so gradients agree only in norm.

    PyTorch's f32 gradients of ResNet differ from its own f64 ones in the same way. In f64, ours
    and PyTorch's agree in every entry.
    """
    np.testing.assert_allclose(ours.loss, theirs.loss, rtol=1e-4)
    floor = 1e-4 * max(map(np.linalg.norm, theirs.samples.values()))  # some are all rounding
    for key, expected in theirs.samples.items():
        error = np.linalg.norm(ours.samples[key] - expected)
        assert error <= 0.03 * np.linalg.norm(expected) + floor, f"the gradients of {key} differ"


def compare(name: str, sides: list[str], repeats: int) -> None:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in sides]
        firsts = [
            pool.submit(first_call, name, side).result()
            for pool, side in zip(pools, sides, strict=True)
        ]
        if "eager" in sides:  # Inductor draws other numbers for dropout
            check(firsts[0], firsts[sides.index("eager")])
        for pool in pools:  # a second derivative compiles once more
            pool.submit(time_step).result()
        rounds = [[pool.submit(time_step).result() for pool in pools] for _ in range(repeats)]
        peaks = [pool.submit(resident_megabytes, "VmHWM").result() for pool in pools]
        mapped = [pool.submit(resident_megabytes, "RssFile").result() for pool in pools]
    steps, sizes = np.median(rounds, axis=0), np.subtract(peaks, [f.baseline for f in firsts])
    for side, first, step, size, code in zip(sides, firsts, steps, sizes, mapped, strict=True):
        print(
            f"| {name} | {side} | {step * 1e3:.0f} | {size:.0f} | {code - first.code:.0f} "
            f"| {first.seconds:.1f} | {step / steps[0]:.2f} | {size / sizes[0]:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", choices=list(SIDES)[1:], default=list(SIDES)[1:])
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    os.environ.update(PULLBACK_CACHE_BYTES="0", TORCHINDUCTOR_FORCE_DISABLE_CACHES="1")
    print("| Model | Side | Step, ms | Peak, MB | Code, MB | First call, s | Speed | Memory |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for name in options.models:
        peers = [peer for peer in options.peers if (name, peer) != ("force_field", "inductor")]
        compare(name, ["pullback", *peers], options.repeats)


if __name__ == "__main__":
    main()
