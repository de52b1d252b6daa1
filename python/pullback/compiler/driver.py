"""Compiling one function of a module that is given as verified bytecode."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from mlir import ir

from pullback.compiler import disk_cache
from pullback.compiler.artifact import Artifact
from pullback.compiler.background import interruptibly, showing_progress
from pullback.compiler.codegen import FULL, LEAN, QUICK, Effort, externals_of, object_files
from pullback.compiler.externals import Prefetch, address_of, resolve
from pullback.compiler.isolation import worker
from pullback.compiler.source.bytecode import from_bytecode
from pullback.dialect.budget import TapeBudget
from pullback.dialect.context import new_context, verify_upstream
from pullback.dialect.errors import InvalidIR
from pullback.passes.ad.differentiate import Differentiate, is_request
from pullback.passes.ad.engine.registry import ADDITIONS
from pullback.passes.ad.lower import Lower
from pullback.passes.cpu.abi.symbols import ENTRY_PREFIX, VARIABLE_PREFIX
from pullback.passes.cpu.front.isolate import keep_only
from pullback.passes.cpu.target import target
from pullback.passes.declaration import Pass
from pullback.passes.ir.control import Loop
from pullback.passes.ir.functions import Symbols, name_of
from pullback.passes.ir.walk import attribute, body, by_name, ops, walk
from pullback.passes.to_llvm import PIPELINES, choose_pipeline
from pullback.runtime.calling.executable import Executable, InPlace
from pullback.runtime.llvm.linker import Library
from pullback.runtime.signature import Signature

T = TypeVar("T")

# The memory cache keeps this much code that no function holds any more.
_PROGRAMS_KEPT, _BYTES_KEPT = 64, 2**28
# LLVM unrolls a loop of this few trips, and needs all its passes to fold what that exposes.
_SHORT_LOOP = 32

# For each global of a module, the library that holds it.
Variables = dict[str, Library]


@dataclass(frozen=True)
class Compilation:
    """A function of a module, and the pipeline to compile it with.

    It `is_foreign` if it may hold IR that we did not write. MLIR and LLVM abort on some of that.
    """

    bytecode: bytes
    name: str
    pipeline: str
    is_foreign: bool = False
    budget: TapeBudget | None = None  # which holds only if the function `may_run_again`

    @property
    def stages(self) -> tuple[Pass, ...]:
        return PIPELINES[self.pipeline]

    @contextmanager
    def opened(self) -> Iterator[ir.Operation]:
        """A module, in a context of its own, with only what the function reaches."""
        with new_context(allow_unregistered=True):
            module = from_bytecode(self.bytecode)
            keep_only(module.operation, self.name)
            if self.budget and _may_run_again(module.operation):
                self.budget.attach(module.operation)
            yield module.operation

    def signature(self) -> Signature:
        with self.opened() as module:
            return Signature.of(Symbols(module)[self.name])

    def may_run_again(self) -> bool:
        """Whether it takes a derivative, and a call that fails leaves no trace."""
        with self.opened() as module:
            return _may_run_again(module)

    def safely(self, task: Callable[..., T], *arguments: object) -> T:
        """`task(self, *arguments)`, in a child process if this program is foreign."""
        return run_safely(self.name, partial(task, self, *arguments), is_foreign=self.is_foreign)

    def ir_after(self, stage: str) -> str:
        """The function as text, after a stage of the pipeline or as the "input"."""
        flags = [step.flag.removeprefix("ad-") for step in self.stages]
        routes: dict[str, Sequence[Pass]] = {"input": (), "differentiate": [Differentiate()]}
        routes |= {flag: self.stages[: flags.index(flag) + 1] for flag in flags}
        if stage not in routes:
            raise InvalidIR(f"no stage {stage!r}; the stages are {', '.join(routes)}")
        with self.opened() as module:
            for step in routes[stage]:
                step.run(module)
            if stage == "lower":  # other compilers read this one, so the masks cannot wait
                Lower(fit_windows=False).run(module)
            return str(module)

    def effort(self, module: ir.Operation) -> Effort:
        """What to ask of LLVM, going by the module as it was opened."""
        if self.pipeline == "plain":
            return QUICK
        counts = (Loop(op).static_trip_count() for op in by_name(module)["scf.for"])
        return FULL if any(n is not None and n <= _SHORT_LOOP for n in counts) else LEAN

    def compile(self) -> Artifact:
        with self.opened() as module:
            signature = Signature.of(Symbols(module)[self.name])
            effort, prefetch = self.effort(module), Prefetch()
            for stage in self.stages:
                stage.run(module)
                if not self.is_foreign:  # a child's libraries would end with it
                    prefetch.look_at(module)
            artifact = assemble(module, signature, effort)
            prefetch.wait()
            return artifact

    def executable(self, variables: Variables | None = None) -> Executable:
        """Ready to call, from the cache in memory or on disk if it is there."""
        digest = hashlib.sha256(self.bytecode).hexdigest()
        key = repr((digest, self.name, self.pipeline, self.budget, target(), len(ADDITIONS)))
        compile = partial(self.safely, Compilation.compile)
        # A plugin's rules may be others in the next process, and no key would show it.
        build = compile if ADDITIONS else partial(disk_cache.cached, key, compile)
        loaded = _recent.pop(key, None) or _Loaded.of(build())
        _remember(key, loaded)
        if loaded.artifact.variables:
            loaded = _link_sharing(loaded.artifact, {} if variables is None else variables)
        return loaded.executable(self.name)


def _may_run_again(module: ir.Operation) -> bool:
    globals = (op for op in ops(body(module)) if op.name != "func.func")
    has_state = any(attribute(op, "constant") is None for op in globals)
    return not has_state and any(map(is_request, walk(module)))


def run_safely(name: str, task: Callable[[], T], *, is_foreign: bool) -> T:
    """Foreign IR may abort MLIR or LLVM, so work on it runs in a child process."""
    with showing_progress(activity := f"compiling @{name}"):
        if not is_foreign:
            return interruptibly(task)
        # A plugin's rules are in this process alone.
        return worker.call_in_child(activity, task, needs_this_process=bool(ADDITIONS))


def compile_function(
    bytecode: bytes, name: str, pipeline: str | None = None, *, is_foreign: bool = False
) -> Executable:
    return Compilation(bytecode, name, choose_pipeline(pipeline), is_foreign).executable()


def link(artifact: Artifact, name: str) -> Executable:
    """Loads the function `name`, past the caches and with globals of its own."""
    return _Loaded.of(artifact).executable(name)


def assemble(module: ir.Operation, signature: Signature, effort: Effort) -> Artifact:
    """The machine code of a module that has been through a pipeline."""
    verify_upstream(module)
    globals = (name_of(op) for op in ops(body(module)) if op.name == "llvm.mlir.global")
    variables = tuple(name for name in globals if name.startswith(VARIABLE_PREFIX))
    externals = externals_of(module)
    return Artifact(object_files(module, effort), externals, variables, signature)


class _Loaded(NamedTuple):
    artifact: Artifact
    library: Library

    @classmethod
    def of(cls, artifact: Artifact) -> "_Loaded":
        return cls(artifact, Library(artifact.objects, resolve(artifact.externals)))

    def executable(self, name: str) -> Executable:
        entry = self.library.address(ENTRY_PREFIX + name)
        signature = self.artifact.signature
        kind = InPlace if signature.written else Executable
        return kind(name, signature, self.library, entry, address_of)


_recent: OrderedDict[str, _Loaded] = OrderedDict()


def _remember(key: str, loaded: _Loaded) -> None:
    """Each step is atomic, so threads need no lock, which a fork could inherit held."""
    _recent[key] = loaded
    with suppress(KeyError):
        while len(_recent) > _PROGRAMS_KEPT or (
            sum(entry.artifact.size for entry in list(_recent.values())) > _BYTES_KEPT
        ):
            _recent.popitem(last=False)


def _link_sharing(artifact: Artifact, variables: Variables) -> _Loaded:
    """A copy of the code that uses the globals in `variables`, after adding those it lacks."""
    fresh = _Loaded.of(artifact).library
    owners = {name: variables.setdefault(name, fresh) for name in artifact.variables}
    shared = {name: owner.address(name) for name, owner in owners.items()}
    externals = resolve(artifact.externals) | shared
    return _Loaded(artifact, Library(artifact.objects, externals, needs=owners))
