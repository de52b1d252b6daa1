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

# A function that is called often gets a native call path, which takes a moment to compile too.
WARM_UP_RUNS, SHORT_RUN_NANOSECONDS = 12, 5_000_000


def functions_of(module: str) -> Mapping[str, Function]:
    package = "evals.loops" if "--loops" in sys.argv else "evals"
    functions: Mapping[str, Function] = importlib.import_module(f"{package}.{module}").FUNCTIONS
    return functions


def evaluate(function: Function, input: Json) -> Json:
    """Times as many runs as the input asks for, after those that compile."""
    wanted = input if isinstance(input, dict) else {}
    min_runs, min_nanoseconds = wanted.get("min_runs", 1), wanted.get("min_seconds", 0) * 1e9
    arguments = function.read(input)

    def run() -> tuple[Any, int]:
        start = time.perf_counter_ns()
        result = function.compiled(*arguments)
        return result, time.perf_counter_ns() - start

    warm_up = [run()[1] for _ in range(2)]
    while len(warm_up) < WARM_UP_RUNS and min(warm_up) < SHORT_RUN_NANOSECONDS:
        warm_up.append(run()[1])
    runs: list[int] = []
    elapsed = 0
    while not runs or len(runs) < min_runs or elapsed < min_nanoseconds:
        result, nanoseconds = run()
        runs.append(nanoseconds)
        elapsed += nanoseconds
    compiling = max(sum(warm_up) - len(warm_up) * min(*warm_up, *runs), 0)
    timings = [("compile", compiling), *(("evaluate", each) for each in runs)]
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
