"""The examples of the transforms run, and reach what they set out to."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def numbers(label, output):
    return np.array(re.findall(rf"{label} (\S+)", output), float)


def test_the_ode_fit_recovers_the_rates(tmp_path):
    output = run("fit_ode.py", "--plot", tmp_path / "fit.png")
    assert_allclose(numbers("fitted", output), [1.1, 0.4, 0.9, 0.2], rtol=0.05)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_the_heat_sink_cools_the_plate(tmp_path):
    output = run("heat_sink.py", "--steps", "15", "--plot", tmp_path / "sink.png")
    temperatures = numbers("temperature", output)
    assert temperatures[-1] < temperatures[0] / 3
    assert (tmp_path / "sink.png").read_bytes().startswith(b"\x89PNG")


def test_words_that_share_contexts_get_close_vectors(tmp_path):
    random = np.random.default_rng(0)
    topics = [[f"{stem}{letter}" for letter in "abcdef"] for stem in ("sea", "land", "sky")]
    words = [word for k in random.integers(0, 3, 200) for word in random.choice(topics[k], 30)]
    (tmp_path / "text").write_text(" ".join(words))
    output = run("word_vectors.py", tmp_path / "text", "--steps", "200", "--near", "seaa")
    losses = numbers("loss", output)
    assert losses[-1] < 0.8 * 6 * np.log(2)
    assert sorted(output.rpartition(":")[2].replace(",", "").split()) == topics[0][1:]


def test_two_dask_workers_match_one_process():
    losses = numbers("loss", run("dask_gradients.py", "--steps", "3", "--shards", "2"))
    example = runpy.run_path(EXAMPLES / "dask_gradients.py")
    whole = tuple(map(np.concatenate, zip(*map(example["make_shard"], range(2)), strict=True)))
    weights, expected = np.zeros(20), []
    for _ in range(3):
        loss, gradient = example["loss_and_gradient"](weights, whole)
        weights = weights - 2 * gradient / 10_000
        expected.append(loss / 10_000)
    assert_allclose(losses, expected, rtol=1e-10)
