"""Feeds mutations of the lit tests' IR, and of pass pipelines, to Pullback.

    python test/fuzz/fuzzer.py --count 20000

Each input must work or get a diagnostic: in `pullback-opt`, and then through `pullback.load`,
compilation and a call. An input depends only on its seed and on the lit tests.
"""

import argparse
import contextlib
import io
import math
import os
import random
import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from mutations import mutated_bytes, mutated_pipeline, mutated_text, pipeline_for

import pullback
from pullback.cli import opt
from pullback.compiler.driver import compile_function
from pullback.compiler.externals import native_library
from pullback.compiler.isolation import fork
from pullback.compiler.source.bytecode import to_bytecode
from pullback.compiler.source.file import SourceFile
from pullback.compiler.source.parser import opened
from pullback.passes import catalog
from pullback.passes.cpu.library import LIBRARY

SECONDS = 20
MEMORY = 2**31
COMPILING, RUNNING = "compiling", "the compiled code"


def corpus():
    """Each function of the lit tests, with its file's aliases and the functions it names."""
    seeds = []
    for path in sorted(Path(__file__).parents[1].rglob("*.mlir")):
        for part in path.read_text().split("// -----"):
            text = re.sub(r"(?m)^\s*//.*\n", "", part)
            aliases = "".join(re.findall(r"(?m)^[#!].*\n", text))
            found = re.finditer(r"(?m)^func\.func [\w ]*@(\w+).*\n(?:[ ^)].*\n)*(?:}.*\n)?", text)
            functions = {function[1]: function[0] for function in found}
            for name in functions:
                needed = [name]
                for user in needed:
                    named = dict.fromkeys(re.findall(r"@(\w+)", functions[user]))
                    needed += [used for used in named if used in functions and used not in needed]
                seeds.append(aliases + "".join(functions[used] for used in needed))
    return [seed for seed in seeds if len(seed) < 5000]


def generate(seed, seeds):
    """The content of a file, and a pipeline for it."""
    rng = random.Random(seed)
    text, kind = rng.choice(seeds), rng.random()
    pipeline = f"builtin.module({','.join(pipeline_for(text, rng))})"
    if kind < 0.15:
        return text.encode(), mutated_pipeline(pipeline, rng)
    if kind < 0.3:
        content = text.encode()
        with (
            contextlib.suppress(pullback.Error),
            opened(SourceFile.of_text(text, "seed")) as module,
        ):
            content = to_bytecode(module) if kind < 0.27 else content
        return mutated_bytes(content, rng), pipeline
    for _ in range(rng.choice([1, 1, 2, 3])):
        text = mutated_text(text, rng.choice(seeds), rng)
    return text.encode(), pipeline


def try_tool(pipeline):
    """Whether `pullback-opt` succeeded, and what it did wrong, if anything."""
    with io.TextIOWrapper(io.BytesIO()) as log, contextlib.redirect_stderr(log):
        code = opt.main(["input.mlir", f"--pass-pipeline={pipeline}", "-o", "output.mlir"])
        said = log.buffer.getvalue().decode(errors="replace")
    if bug := re.search(
        r"(internal error|Traceback|pass 'ad-[\w-]+' (abort|crash|ran past)).*", said
    ):
        return False, bug[0]
    silent = code != 0 and "error: " not in said
    return code == 0, f"exit code {code} without an error" if silent else None


def try_library(path, seed):
    """Whether a function compiled, and what crashed or hung on the way, if anything."""

    def task(function, child):
        with child.doing(COMPILING, SECONDS):
            function = compile_function(function.bytecode, function.__name__)
        shapes = [[3 if n is None else n for n in type.shape] for type in function.signature.inputs]
        if all(math.prod(max(n, 1) for n in shape) < 10**6 for shape in shapes):
            types = zip(shapes, function.signature.inputs, strict=True)
            arguments = [np.ones(shape, type.dtype) for shape, type in types]
            with child.doing(RUNNING, 1), contextlib.suppress(MemoryError):
                function(*arguments)
        return True

    try:
        if not (functions := list(pullback.load(path).values())):
            return False, None
        return fork.run(partial(task, random.Random(seed).choice(functions)), memory=MEMORY), None
    except fork.Crashed as crash:  # a mutated loop may well be endless
        is_endless = crash.activity == RUNNING and "time limit" in crash.cause
        is_ours = crash.activity in (COMPILING, RUNNING)
        return False, str(crash) if is_ours and not is_endless else None
    except fork.InternalError as bug:
        return False, str(bug)
    except pullback.Error:
        return False, None


def fuzz(first, count, word):
    """Prints each fault and keeps its input. Returns what became of the inputs."""
    seeds, tally = [seed for seed in corpus() if word in seed], Counter()
    catalog.everything()  # imported and compiled once, not in each child
    for name in LIBRARY:
        native_library(LIBRARY[name], name)
    opt.main([os.devnull, "-o", os.devnull])
    for seed in range(first, first + count):
        content, pipeline = generate(seed, seeds)
        Path("input.mlir").write_bytes(content)
        transformed, tool_fault = try_tool(pipeline)
        path = "output.mlir" if transformed and "to-llvm" not in pipeline else "input.mlir"
        compiled, library_fault = try_library(path, seed)
        tally.update(inputs=1, transformed=transformed, compiled=compiled)
        for fault in filter(None, (tool_fault, library_fault)):
            tally["faults"] += 1
            Path(f"{seed}.mlir").write_bytes(content)
            print(f"{seed}.mlir -p {pipeline!r}\n    {fault[:300]}", flush=True)
        if tally["inputs"] % 1000 == 0:
            print(f"{tally['inputs']} of {count}", file=sys.stderr)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0, help="the first input's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--only", default="", help="mutate only the IR that has this word")
    parser.add_argument("--keep", type=Path, default="build/fuzz", help="where faulty inputs go")
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    os.chdir(options.keep)
    os.environ |= {"PULLBACK_MAX_MEMORY_BYTES": str(MEMORY), "PULLBACK_MAX_SECONDS": "5"}
    os.environ["PULLBACK_CACHE_BYTES"] = "0"
    tally = fuzz(options.seed, options.count, options.only)
    print(", ".join(f"{tally[k]} {k}" for k in ("inputs", "transformed", "compiled", "faults")))
    return 1 if tally["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
