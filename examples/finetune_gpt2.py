"""Fine-tunes the pretrained distilgpt2 on a short text, with Pullback's gradients.

pip install '.[torch]' torch==2.13.0 transformers tqdm
python examples/finetune_gpt2.py [text file]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer

import pullback

TEXT = (
    "The keeper of the north light kept two logs. In the first she wrote the weather, the oil, and "
    "the ships that passed. In the second she wrote what she had got wrong that day, and by how "
    "much. Each evening she read the second log backwards, from the last mistake to the first, "
    "asking of each one what had caused it. By the time she reached the morning she knew which of "
    "her habits was most to blame, and she changed that habit a little. In this way, over eleven "
    "winters, the second log grew thinner, until there came a night with nothing to write."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", type=Path, help="default: a built-in paragraph")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=64, help="tokens per sample")
    parser.add_argument("--rate", type=float, default=2e-3)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).eval()
    tokens = np.array(tokenizer.encode(options.text.read_text("utf-8") if options.text else TEXT))
    if len(tokens) < options.length:
        parser.error(f"the text has {len(tokens)} tokens, fewer than --length")
    windows = np.lib.stride_tricks.sliding_window_view(tokens, options.length)
    rng = np.random.default_rng(0)

    example = rng.choice(windows, options.batch)
    gpt, parameters = pullback.from_torch(model, example, labels=example, use_cache=False)

    @pullback.jit
    @pullback.value_and_grad
    def loss_and_gradients(parameters, batch):
        return gpt(parameters, batch, labels=batch, use_cache=False)["loss"]

    losses = []
    for _ in (progress := trange(options.steps)):
        loss, gradients = loss_and_gradients(parameters, rng.choice(windows, options.batch))
        for name, gradient in gradients.items():
            gradient *= options.rate
            parameters[name] -= gradient
        losses.append(loss)
        progress.set_postfix(loss=f"{loss:.3f}")
    print(f"loss: {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last")

    learned = {name: torch.from_numpy(array) for name, array in parameters.items()}
    model.load_state_dict(learned, strict=False)  # a tied weight has only one of its names
    prompt = tokenizer(tokenizer.decode(tokens[:8]), return_tensors="pt")
    sample = model.generate(**prompt, max_new_tokens=30, pad_token_id=tokenizer.eos_token_id)
    print(tokenizer.decode(sample[0]))


if __name__ == "__main__":
    main()
