"""Fine-tunes the pretrained distilgpt2 on a short text, in an ordinary PyTorch loop.

pip install '.[torch]' torch==2.13.0 transformers tqdm
python examples/finetune_gpt2.py [text file]
"""

import argparse
from pathlib import Path

import torch
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer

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
    parser.add_argument("--rate", type=float, default=1e-4)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).train()
    text = options.text.read_text("utf-8") if options.text else TEXT
    tokens = torch.tensor(tokenizer.encode(text))
    if len(tokens) < options.length:
        parser.error(f"the text has {len(tokens)} tokens, fewer than --length")
    windows = tokens.unfold(0, options.length, 1)
    optimizer = torch.optim.AdamW(model.parameters(), options.rate)
    torch.manual_seed(0)

    compiled = torch.compile(model, backend="pullback")

    losses = []
    for _ in (progress := trange(options.steps)):
        batch = windows[torch.randint(len(windows), [options.batch])]
        loss = compiled(batch, labels=batch, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    print(f"loss: {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last")

    model.eval()
    prompt = tokenizer(tokenizer.decode(tokens[:8]), return_tensors="pt")
    sample = model.generate(**prompt, max_new_tokens=30, pad_token_id=tokenizer.eos_token_id)
    print(tokenizer.decode(sample[0]))


if __name__ == "__main__":
    main()
