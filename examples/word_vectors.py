"""Trains word vectors on a text: skip-gram with negative sampling, and sparse gradients.

python examples/word_vectors.py [TEXT] [--near WORD ...]

Without a file it reads the Python language reference that `help()` shows.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import numpy as np

import pullback

BATCH, NEGATIVES, WINDOW = 1024, 5, 4


def read_words(path: Path | None) -> list[str]:
    if path is None:
        from pydoc_data.topics import topics

        text = " ".join(topics.values())
    else:
        text = path.read_text(encoding="utf-8", errors="replace")
    return re.findall(r"[^\W\d_]+", text.lower())


def train(tokens: np.ndarray, counts: np.ndarray, width: int, steps: int) -> np.ndarray:
    random = np.random.default_rng(0)
    words = pullback.Parameter(random.normal(0, 1 / width, (len(counts), width)).astype("f4"))
    contexts = pullback.Parameter(np.zeros_like(words.value))
    signs = np.array([1] + [-1] * NEGATIVES, "f4")

    def loss(centres: np.ndarray, others: np.ndarray) -> np.ndarray:
        u = pullback.embedding(centres, words, sparse=True)
        v = pullback.embedding(others, contexts, sparse=True)
        return np.sum(np.logaddexp(0, -signs * np.sum(u[:, None] * v, axis=-1)))

    step = pullback.jit(pullback.value_and_grad(loss, argnums=None, weights=[words, contexts]))
    noise = np.cumsum(counts**0.75)
    # A frequent word has many rows in a batch, and their sum would overshoot.
    damping = 1 / np.sqrt(np.maximum(1, BATCH * counts / counts.sum()))[:, None]
    losses = []
    for done in range(1, steps + 1):
        at = random.integers(WINDOW, len(tokens) - WINDOW, BATCH)
        near = tokens[at + random.integers(1, WINDOW + 1, BATCH) * random.choice([-1, 1], BATCH)]
        far = np.searchsorted(noise, random.uniform(0, noise[-1], (BATCH, NEGATIVES)))
        value, gradients = step(tokens[at], np.column_stack([near, far]))
        rate = 0.1 * (1 - done / steps) + 0.001
        for table, rows in zip([words, contexts], gradients, strict=True):
            rows = rows.coalesce()  # only the rows that were looked up
            table.value[rows.indices] -= rate * damping[rows.indices] * rows.values
        losses.append(value / BATCH)
        if done % max(1, steps // 10) == 0:
            print(f"step {done:5}  loss {np.mean(losses):.3f}")
            losses.clear()
    return words.value


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains word vectors on a text.")
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file")
    parser.add_argument("--near", nargs="+", default=[], help="words to list the neighbours of")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    try:
        text = read_words(options.text)
    except OSError as error:
        parser.error(str(error))
    counts = {word: count for word, count in Counter(text).most_common() if count >= 3}
    numbers = {word: number for number, word in enumerate(counts)}
    tokens = np.array([numbers[word] for word in text if word in numbers])
    if len(tokens) <= 2 * WINDOW:
        parser.error("the text is too short: it needs words that occur three times or more")
    print(f"{len(tokens)} words, {len(counts)} distinct")
    vectors = train(tokens, np.array([*counts.values()]), options.width, options.steps)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vocabulary = list(counts)
    for word in options.near or [word for word in vocabulary if len(word) > 4][:8]:
        if (number := numbers.get(word.lower())) is None:
            print(f"{word}: too rare in this text")
        else:
            nearest = np.argsort(-vectors @ vectors[number])[1:6]
            print(f"{word}: {', '.join(vocabulary[other] for other in nearest)}")


if __name__ == "__main__":
    main()
