"""Compiling and running a function once more, to see where its time and memory go."""

import dataclasses
import linecache
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pullback.compiler.artifact import Artifact
from pullback.compiler.driver import Compilation, assemble, link
from pullback.dialect.errors import Place
from pullback.passes.ad.differentiate import Differentiate
from pullback.passes.cpu.memory.plan import PlanMemory
from pullback.passes.cpu.probes import Counter, Probes
from pullback.passes.ir.functions import Symbols
from pullback.passes.to_llvm import PIPELINES
from pullback.runtime.signature import Signature

_SECONDS_OF_CALLS = 0.1
_ROWS = 20
_MOST_PROBES = 2**22


class Saved(NamedTuple):
    """A buffer that the forward pass fills and the backward pass reads."""

    type: str
    bytes: int
    place: Place | None


class Kernel(NamedTuple):
    """`seconds` and `runs` are for one call. `place` is that of the last op fused into it."""

    kind: str
    is_backward: bool
    seconds: float
    runs: int
    place: Place | None


class Tier(NamedTuple):
    """How a loop or a branch of the user's runs, and why if it is not compiled."""

    place: Place | None
    construct: str
    tier: str
    reason: str


@dataclass(frozen=True)
class Report:
    """`stages` holds seconds by name. `saved` and `kernels` have the largest first."""

    name: str
    stages: dict[str, float]
    saved: list[Saved]
    kernels: list[Kernel]
    seconds: float
    tiers: Sequence[Tier] = ()

    def __repr__(self) -> str:
        stages = [f"{_duration(seconds):>10}  {name}" for name, seconds in self.stages.items()]
        saved = [f"{_size(s.bytes):>10}  {s.type:28} {_source(s.place)}" for s in self.saved]
        kernels = [
            f"{_duration(k.seconds):>10}  {f'{k.kind} x{k.runs}' if k.runs != 1 else k.kind:22} "
            f"{'backward' if k.is_backward else 'forward':9} {_source(k.place)}"
            for k in self.kernels
        ]
        sections = [
            (f"Compiling @{self.name}: {_duration(sum(self.stages.values()))}", stages),
            (f"Saved for the backward pass: {_size(sum(s.bytes for s in self.saved))}", saved),
            (f"One call: {_duration(self.seconds)}", kernels),
        ]
        for _, rows in sections[1:]:
            if len(rows) > _ROWS:
                rows[_ROWS:] = [f"{'':10}  and {len(rows) - _ROWS} smaller"]
        tiers = [
            f"{t.tier:>10}  {t.construct:7} {_source(t.place)}{t.reason and f'  ({t.reason})'}"
            for t in self.tiers
        ]
        sections += [("Loops and branches:", tiers)] * bool(tiers)
        return "\n\n".join("\n".join([title, *rows]) for title, rows in sections)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


class _Probed(NamedTuple):
    """Machine code with probes, and what they watch, with no figures yet."""

    artifact: Artifact
    kernels: list[Kernel]
    saved: list[Saved]
    stages: dict[str, float]


def _compile_with_probes(program: Compilation, counters: int) -> _Probed:
    watch = Stopwatch()
    with program.opened() as module:
        signature = Signature.of(Symbols(module)[program.name])
        effort = dataclasses.replace(program, pipeline="tuned").effort(module)
        for stage in (Differentiate(), *PIPELINES["tuned"]):
            if isinstance(stage, PlanMemory):
                probes = Probes(module)
                assert len(probes.kernels) + len(probes.saved) <= _MOST_PROBES
                probes.insert(counters)
            with watch.timing(stage.flag.removeprefix("ad-")):
                stage.run(module)
        with watch.timing("LLVM"):
            artifact = assemble(module, signature, effort)
    kernels = [Kernel(probe.what, probe.is_backward, 0, 0, probe.place) for probe in probes.kernels]
    saved = [Saved(probe.what, 0, probe.place) for probe in probes.saved]
    return _Probed(artifact, kernels, saved, dict(watch.seconds))


def measure(program: Compilation, arguments: Sequence[object], watch: Stopwatch) -> Report:
    """Compiles with the tuned pipeline and no cache, and calls for a tenth of a second."""
    counters = np.zeros((_MOST_PROBES, Counter.END), "i8")  # only the pages in use get memory
    artifact, kernels, saved, stages = program.safely(_compile_with_probes, counters.ctypes.data)
    counters, signature = counters[: len(kernels) + len(saved)], artifact.signature
    watch.seconds.update(stages)
    with watch.timing("link"):
        function = link(artifact, program.name)
    arguments = [np.array(x) if k in signature.written else x for k, x in enumerate(arguments)]
    fastest, deadline = np.inf, time.perf_counter() + _SECONDS_OF_CALLS
    function(*arguments)  # the first call also maps memory
    while fastest == np.inf or time.perf_counter() < deadline:
        counters[:] = 0
        start = time.perf_counter()
        function(*arguments)
        if (seconds := time.perf_counter() - start) < fastest:
            fastest, counts = seconds, counters.tolist()
    kernels = [
        kernel._replace(seconds=nanoseconds / 1e9, runs=runs)
        for kernel, (nanoseconds, runs) in zip(kernels, counts, strict=False)
    ]
    sizes = counts[len(kernels) :]
    saved = [buffer._replace(bytes=size) for buffer, (size, _) in zip(saved, sizes, strict=True)]
    saved.sort(key=lambda buffer: -buffer.bytes)
    kernels.sort(key=lambda kernel: -kernel.seconds)
    return Report(program.name, dict(watch.seconds), saved, kernels, fastest)


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.1f} {unit}"


def _size(count: int) -> str:
    units = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    return next((f"{count / s:.1f} {unit}" for unit, s in units if count >= s), f"{count} B")


def _source(place: Place | None) -> str:
    if place is None:
        return ""
    try:
        text = linecache.getline(place.file, place.line).strip()
    except ValueError:  # the name of a location need not be a path
        text = ""
    return f"{place.file.rpartition('/')[2]}:{place.line}  {text[:60]}".rstrip()
