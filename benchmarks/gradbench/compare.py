"""Runs GradBench's evals against tool.py, times its `manual` tool beside it, and prints a table.

It needs a checkout of GradBench in which `manual` is built: see docs/gradbench.md.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# These make up the overall mean. For ode, `manual` has a closed form, and it lacks the others.
COMPARABLE = ("ba", "det", "gmm", "ht", "kmeans", "llsq", "lse", "lstm")
EVALS = ("hello", *COMPARABLE, "ode", "particle", "saddle")
AS_LOOPS = ("ba", "gmm", "lstm", "ode")
PRIMALS = ("square", "objective", "primal", "cost")
TOLERANCE = 1e-4
PACKAGE = Path("python/gradbench")

Message = dict[str, Any]


@dataclass
class Workload:
    """One function of an eval at one size. Times are in seconds."""

    eval: str
    function: str
    size: str
    error: str | None
    compile: float
    ours: float | None
    manual: float | None = None

    @classmethod
    def of(cls, message: Message, response: Message) -> "Workload":
        names = message["module"], message["function"], message.get("description", "")
        compile, run = (median_seconds(response, name) for name in ("compile", "evaluate"))
        return cls(*names, response.get("error", "it was never validated"), compile or 0, run)

    @property
    def ratio(self) -> float | None:
        return self.ours / self.manual if self.ours and self.manual else None

    def judge(self, error: str | None) -> None:
        """Records the verdict on the result, and reports progress."""
        self.error = error
        text = f"{self.eval} {self.function} {self.size}: "
        text += f"compile {self.compile:.2f} s, run {milliseconds([self.ours])} ms"
        if self.ratio:
            text += f", manual {milliseconds([self.manual])} ms, ratio {self.ratio:.2f}"
        print(text + (", INVALID" if error else ""), file=sys.stderr)


class Peer:
    """A process that speaks the protocol: an eval or a tool."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout

    def __iter__(self) -> Iterator[str]:
        return iter(self._output)

    def tell(self, line: str) -> None:
        self._input.write(line)
        self._input.flush()

    def ask(self, line: str) -> str:
        self.tell(line)
        return self._output.readline() or sys.exit("a tool ended without an answer")


@contextmanager
def started(command: Sequence[str | Path], folder: Path, **variables: str) -> Iterator[Peer]:
    pipe, environment = subprocess.PIPE, os.environ | variables
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, cwd=folder, env=environment, text=True
    ) as process:
        yield Peer(process)
    if process.returncode:
        sys.exit(f"{shlex.join(map(str, command))} ended with code {process.returncode}")


def median_seconds(response: Message, name: str) -> float | None:
    times = [t["nanoseconds"] for t in response.get("timings", []) if t["name"] == name]
    return statistics.median(times) / 1e9 if times else None


def eval_flags(name: str, options: argparse.Namespace) -> list[str]:
    flags = ["--min-runs", str(options.min_runs), "--min-seconds", str(options.min_seconds)]
    if name == "ht":  # some copies of the repository lack the largest file
        files = (options.checkout / "evals/ht/data/complicated_big").glob("hand*.txt")
        flags += ["--max", str(len(list(files)))]
    return [] if name == "hello" else [*flags, *shlex.split(options.flags)]


def run_eval(name: str, options: argparse.Namespace) -> list[Workload]:
    """Relays an eval's messages to our tool. `manual` gets each derivative right after it."""
    checkout, scripts = options.checkout, PACKAGE / "gradbench"
    eval_command = [options.python, scripts / "evals" / name / "run.py", *eval_flags(name, options)]
    our_command = [sys.executable, str(Path(__file__).resolve().with_name("tool.py"))]
    our_command += ["--loops"] * options.loops
    has_manual = name != "hello" and (checkout / "tools/manual/bin" / name).exists()
    workloads: dict[int, Workload] = {}
    with (
        started(eval_command, checkout, PYTHONPATH=str(PACKAGE)) as asker,
        started(our_command, checkout, PULLBACK_CACHE_BYTES="0") as ours,
        started([options.python, "-P", scripts / "cpp.py", "manual"], checkout) as manual,
    ):

        def evaluate(line: str, message: Message) -> str:
            is_primal = message["function"] in PRIMALS
            is_quick = options.quick and has_manual
            # An eval does not validate a failure, and goes on.
            skipped = json.dumps({"id": message["id"], "success": False}) + "\n"
            if is_quick and is_primal:
                return skipped
            response = json.loads(answer := ours.ask(line))
            workload = workloads[message["id"]] = Workload.of(message, response)
            if has_manual and not is_primal and response["success"]:
                reference = json.loads(manual.ask(line))
                workload.manual = median_seconds(reference, "evaluate")
                if is_quick:
                    is_right = agree(response["output"], reference.get("output"))
                    workload.judge(None if is_right else "it differs from manual's result")
            return skipped if is_quick else answer

        for line in asker:
            message = json.loads(line)
            answer = evaluate(line, message) if message["kind"] == "evaluate" else ours.ask(line)
            if message["kind"] == "define" and (error := json.loads(answer).get("error")):
                sys.exit(error)
            if message["kind"] == "analysis":
                error = None if message["valid"] else message.get("error", "it is invalid")
                workloads[message["of"]].judge(error)
            asker.tell(answer)
    return list(workloads.values())


def agree(ours: Any, theirs: Any) -> bool:
    """To the evals' own tolerance, but a whole array at a time, and NaN agrees with nothing."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(agree(ours[k], theirs[k]) for k in ours)
    a, b = np.array(ours, float), np.array(theirs, float)
    return a.shape == b.shape and np.allclose(a, b, rtol=TOLERANCE, atol=TOLERANCE)


def milliseconds(seconds: Sequence[float | None]) -> str:
    """Their geometric mean, to three digits."""
    known = [each for each in seconds if each]
    return f"{float(f'{statistics.geometric_mean(known) * 1e3:.3g}'):g}" if known else ""


def print_table(workloads: Sequence[Workload]) -> None:
    """A row per derivative, with geometric means over its sizes."""
    rows: dict[tuple[str, str], list[Workload]] = {}
    for workload in workloads:
        if workload.function not in PRIMALS:
            rows.setdefault((workload.eval, workload.function), []).append(workload)
    print(
        "| Eval | Valid | Pullback, ms | C++, ms | Ratio | Best | Worst | Compile, s |\n"
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |"
    )
    means = {}
    for (name, function), row in rows.items():
        cells = [f"{name} {function}", f"{sum(not w.error for w in row)} of {len(row)}"]
        cells += [milliseconds([w.ours for w in row]), milliseconds([w.manual for w in row])]
        if ratios := [w.ratio for w in row if w.ratio]:
            means[name] = statistics.geometric_mean(ratios)
            cells += [f"{ratio:.2f}" for ratio in (means[name], min(ratios), max(ratios))]
        else:
            cells += ["", "", ""]
        print("|", " | ".join([*cells, f"{max(w.compile for w in row):.1f}"]), "|")
    if counted := [name for name in COMPARABLE if name in means]:
        overall = statistics.geometric_mean(means[name] for name in counted)
        print(f"\nGeometric mean of the ratios of {', '.join(counted)}: {overall:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="a checkout of GradBench")
    add("evals", nargs="*", help=f"any of {', '.join(EVALS)} (default: all)")
    add("--python", default=sys.executable, help="an interpreter with what the evals import")
    add("--min-runs", type=int, default=3, help="of each workload (default: %(default)s)")
    add("--min-seconds", type=float, default=0.2, help="for each workload (default: %(default)s)")
    add("--quick", action="store_true", help="only derivatives, compared with manual's right here")
    add("--loops", action="store_true", help=f"the plain-loop forms of {', '.join(AS_LOOPS)}")
    add("--flags", default="", help="for the evals, such as --flags='-n 1000'")
    options = parser.parse_args()
    known = AS_LOOPS if options.loops else EVALS
    if unknown := set(options.evals) - set(known):
        parser.error(f"no eval named {', '.join(sorted(unknown))}")
    if not (options.checkout / "tools/manual/bin").is_dir():
        parser.error(f"{options.checkout} is no checkout of GradBench with `manual` built")

    workloads = [each for name in options.evals or known for each in run_eval(name, options)]
    print_table(workloads)
    failures = [f"{w.eval} {w.function} {w.size}: {w.error}" for w in workloads if w.error]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
