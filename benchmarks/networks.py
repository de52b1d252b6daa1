"""Forward plus backward of distilgpt2 and ResNet-18, beside PyTorch eager and torch.compile.

Each side runs in a process of its own, so that its peak memory is its own. That peak counts from
when the model is loaded, and includes what compiling leaves behind. The sides take steps in turn,
and a time is the median.
The first call includes export and compilation, with an empty cache. For torch.compile that
is minutes; `--peers eager` leaves it out.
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


def distilgpt2() -> tuple[Any, Any, dict[str, Any]]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    ids = torch.randint(0, model.config.vocab_size, (4, 128))
    return model, ids, {"labels": ids, "use_cache": False}


def resnet18() -> tuple[Any, Any, dict[str, Any]]:
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    # Left unset, the problem type changes in the first call, and torch.compile starts again.
    config = ResNetConfig(layer_type="basic", problem_type="single_label_classification", **sizes)
    model = ResNetForImageClassification(config).train()
    return model, torch.randn(8, 3, 224, 224), {"labels": torch.randint(0, 1000, (8,))}


def on_pullback(model: Any, x: Any, options: dict[str, Any]) -> Step:
    import pullback

    function, parameters = pullback.from_torch(model, x, **options)

    @pullback.jit
    @pullback.value_and_grad
    def step(parameters: dict[str, Any], x: Any, labels: Any) -> Any:
        return function(parameters, x, **{**options, "labels": labels})["loss"]

    return lambda: step(parameters, x.numpy(), options["labels"].numpy())


def on_eager(model: Any, x: Any, options: dict[str, Any]) -> Step:
    def step() -> tuple[Any, dict[str, Any]]:
        loss = model(x, **options).loss
        loss.backward()
        gradients = {name: tensor.grad.numpy() for name, tensor in model.named_parameters()}
        model.zero_grad()
        return loss.item(), gradients

    return step


def on_compiled(model: Any, x: Any, options: dict[str, Any]) -> Step:
    model.compile()
    return on_eager(model, x, options)


MODELS = {"distilgpt2": distilgpt2, "resnet18": resnet18}
SIDES = {"pullback": on_pullback, "eager": on_eager, "torch.compile": on_compiled}


class FirstCall(NamedTuple):
    seconds: float
    baseline: float  # megabytes before it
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
    model, x, options = MODELS[name]()
    for tensor in model.parameters():  # as loaded, they may be misaligned, and still on disk
        tensor.data = tensor.data.clone()
    start = time.perf_counter()
    step = SIDES[side](model, x, options)
    return_freed_memory()
    baseline = resident_megabytes("VmRSS")
    loss, gradients = step()
    first = time.perf_counter() - start
    samples = {key: g.flat[:: g.size // 5000 | 1] for key, g in gradients.items()}
    del gradients
    return_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    _prepared.extend([step, model])
    return FirstCall(first, baseline, loss, samples)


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
    for key, expected in theirs.samples.items():
        error = np.linalg.norm(ours.samples[key] - expected)
        assert error <= 0.03 * np.linalg.norm(expected), f"the gradients of {key} differ"


def compare(name: str, sides: list[str], repeats: int) -> None:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in sides]
        firsts = [
            pool.submit(first_call, name, side).result()
            for pool, side in zip(pools, sides, strict=True)
        ]
        for theirs in firsts[1:]:
            check(firsts[0], theirs)
        rounds = [[pool.submit(time_step).result() for pool in pools] for _ in range(repeats)]
        peaks = [pool.submit(resident_megabytes, "VmHWM").result() for pool in pools]
    steps, sizes = np.median(rounds, axis=0), np.subtract(peaks, [f.baseline for f in firsts])
    for side, first, step, size in zip(sides, firsts, steps, sizes, strict=True):
        print(
            f"| {name} | {side} | {step * 1e3:.0f} | {size:.0f} | {first.seconds:.1f} "
            f"| {step / steps[0]:.2f} | {size / sizes[0]:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", choices=list(SIDES)[1:], default=list(SIDES)[1:])
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    os.environ.update(PULLBACK_CACHE_BYTES="0", TORCHINDUCTOR_FORCE_DISABLE_CACHES="1")
    print("| Model | Side | Step, ms | Peak, MB | First call, s | Speed ratio | Memory ratio |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for name in options.models:
        compare(name, ["pullback", *options.peers], options.repeats)


if __name__ == "__main__":
    main()
