"""Pullback as a GradBench tool: a JSON message per line on stdin, and its answer on stdout."""

import importlib
import json
import os
import sys
import time
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

from evals import Function, Json


def functions_of(module: str) -> Mapping[str, Function]:
    functions: Mapping[str, Function] = importlib.import_module(f"evals.{module}").FUNCTIONS
    return functions


def evaluate(function: Function, input: Json) -> Json:
    """Times as many runs as the input asks for, after one that compiles."""
    wanted = input if isinstance(input, dict) else {}
    min_runs, min_nanoseconds = wanted.get("min_runs", 1), wanted.get("min_seconds", 0) * 1e9
    arguments = function.read(input)

    def run() -> tuple[Any, int]:
        start = time.perf_counter_ns()
        result = function.compiled(*arguments)
        return result, time.perf_counter_ns() - start

    result, first = run()
    runs: list[int] = []
    elapsed = 0
    while not runs or len(runs) < min_runs or elapsed < min_nanoseconds:
        result, nanoseconds = run()
        runs.append(nanoseconds)
        elapsed += nanoseconds
    timings = [("compile", max(first - runs[0], 0)), *(("evaluate", each) for each in runs)]
    return {
        "output": function.write(result),
        "timings": [{"name": name, "nanoseconds": each} for name, each in timings],
    }


def answer(message: Json) -> dict[str, Any]:
    try:
        match message["kind"]:
            case "start":
                return {"tool": "pullback"}
            case "define":
                functions_of(message["module"])
                return {"success": True}
            case "evaluate":
                function = functions_of(message["module"])[message["function"]]
                return {"success": True, **evaluate(function, message["input"])}
            case _:
                return {}
    except Exception:  # the protocol reports a failure and goes on
        return {"success": False, "error": traceback.format_exc()}


def serve() -> None:
    for line in sys.stdin:
        message = json.loads(line)
        print(json.dumps({"id": message["id"], **answer(message)}), flush=True)


if __name__ == "__main__":
    os.environ["PULLBACK_NUM_THREADS"] = "1"  # the benchmark's rule
    warnings.filterwarnings("ignore", ".* has been compiled")  # for each size, on purpose
    serve()
