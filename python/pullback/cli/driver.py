"""Takes one input of `pullback-opt` through the passes, in a child process that may crash."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mlir import ir
from mlir.dialects import irdl

from pullback.cli.flags import Flags
from pullback.compiler.isolation.fork import Child
from pullback.compiler.source.bytecode import to_bytecode
from pullback.compiler.source.diagnostics import Diagnostic, Reported, reporting
from pullback.compiler.source.file import SourceFile
from pullback.compiler.source.parser import ops_with_rules, parse
from pullback.dialect.context import new_context, problems
from pullback.dialect.errors import Error
from pullback.passes.declaration import Pass
from pullback.passes.pipeline import Nested, Upstream


class Driver:
    def __init__(self, flags: Flags, source: SourceFile, child: Child) -> None:
        self.flags = flags
        self.source = source
        self.child = child
        self.times: Counter[str] = Counter()

    def run(self, passes: Sequence[Pass]) -> bytes:
        """The printed result."""
        with new_context(allow_unregistered=self.flags.allow_unregistered_dialect):
            self._check(passes)
            if self.flags.irdl_file:
                dialects = parse(SourceFile.of_path(self.flags.irdl_file), self.child)
                with self._step("IRDL", "loading the IRDL file"):
                    irdl.load_dialects(dialects)  # type: ignore[attr-defined]
            with self._timed("Parser"):
                module = parse(self.source, self.child, ops_with_rules())
                self._verify_ad_ops(module.operation)
            self._run_all(passes, module.operation)
            with self._step("Output", "MLIR's printer"):
                if not self.flags.verify_each:
                    module.operation.verify()
                emit = to_bytecode if self.flags.emit_bytecode else self._text
                output = emit(module.operation)
        if self.flags.mlir_timing:
            sys.stderr.write(_timing_report(self.times))
        return output

    def _check(self, passes: Sequence[Pass]) -> None:
        """Refuses a bad pass or option before any work is done."""
        for step in passes:
            if isinstance(step, Nested):
                self._check(step.passes)
            elif isinstance(step, Upstream):
                activity = f"reading the options of '{step.element}'"
                with self.child.doing(activity, self.source.limits.seconds):
                    step.manager()

    def _run_all(self, passes: Sequence[Pass], module: ir.Operation) -> None:
        flags = self.flags
        one_by_one = flags.mlir_timing or flags.mlir_print_ir_before or flags.mlir_print_ir_after
        for step in passes:
            if isinstance(step, Nested):
                for target in step.targets(module):
                    self._run_all(step.passes, target)
            elif not isinstance(step, Upstream):
                self._run_ours(step, module)
            elif one_by_one:
                for name, alone in step.element.passes():
                    self._run_upstream(name, replace(step, element=alone), module)
            else:
                self._run_upstream(str(step.element), step, module)

    def _run_upstream(self, name: str, step: Upstream, module: ir.Operation) -> None:
        flags, (before, after) = self.flags, self._printed_around(name)
        with self._step(name, f"upstream's '{step.element}'"):
            manager = step.manager()
            manager.enable_verifier(flags.verify_each)
            if before or after or flags.mlir_print_ir_after_failure:
                manager.enable_ir_printing(
                    print_before_all=before,
                    print_after_all=after or flags.mlir_print_ir_after_failure,
                    print_module_scope=flags.mlir_print_ir_module_scope,
                    print_after_change=flags.mlir_print_ir_after_change,
                    print_after_failure=flags.mlir_print_ir_after_failure,
                    **self._printing(),
                )
            step.prepare(module)
            manager.run(module)
        if flags.verify_each:
            self._verify_ad_ops(module)

    def _run_ours(self, step: Pass, module: ir.Operation) -> None:
        before, after = self._printed_around(step.flag)
        original = self._text(module) if self.flags.mlir_print_ir_after_change else None
        if before:
            self._dump("Before", step, module)
        with self._step(step.flag, f"pass '{step.flag}'"):
            try:
                step.run(module)
            except Error:
                if self.flags.mlir_print_ir_after_failure:
                    self._dump("After", step, module, " Failed")
                raise
            if after and (original is None or original != self._text(module)):
                self._dump("After", step, module)
            if self.flags.verify_each:
                module.verify()
                self._verify_ad_ops(module)

    def _verify_ad_ops(self, module: ir.Operation) -> None:
        if errors := problems(module):
            for error in errors:
                self.child.report(Diagnostic.of(error))
            raise Reported(errors[0].message)

    @contextmanager
    def _step(self, name: str, activity: str) -> Iterator[None]:
        seconds = self.source.limits.seconds_for(len(self.source.content))
        with self._timed(name), self.child.doing(activity, seconds), reporting(self.child.report):
            yield

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        self.times[name] += time.perf_counter_ns() - start

    def _printed_around(self, name: str) -> tuple[bool, bool]:
        return (
            self.flags.mlir_print_ir_before_all or name in self.flags.mlir_print_ir_before,
            self.flags.mlir_print_ir_after_all or name in self.flags.mlir_print_ir_after,
        )

    def _dump(self, when: str, step: Pass, module: ir.Operation, outcome: str = "") -> None:
        title = f"{when} {type(step).__name__}{outcome} ({step.flag})"
        header = f"// -----// IR Dump {title} //----- //\n"
        sys.stderr.buffer.write(header.encode() + self._text(module) + b"\n")
        sys.stderr.flush()

    def _printing(self) -> dict[str, Any]:
        return {
            "large_elements_limit": self.flags.mlir_elide_elementsattrs_if_larger,
            "large_resource_limit": self.flags.mlir_elide_resource_strings_if_larger,
            "enable_debug_info": self.flags.mlir_print_debuginfo,
            "print_generic_op_form": self.flags.mlir_print_op_generic,
        }

    def _text(self, module: ir.Operation) -> bytes:
        text = module.get_asm(
            binary=True,
            pretty_debug_info=self.flags.mlir_pretty_debuginfo,
            use_local_scope=self.flags.mlir_print_local_scope,
            **self._printing(),
        )
        assert isinstance(text, bytes)
        return text + b"\n"


def _timing_report(nanoseconds: Counter[str]) -> str:
    total, rule = nanoseconds.total(), f"==={'-' * 73}==="
    rows = [*nanoseconds.items(), ("Total", total)]
    lines = [
        rule,
        "... Execution time report ...".center(len(rule)).rstrip(),
        rule,
        f"  Total Execution Time: {total / 1e9:.4f} seconds",
        "",
        "  ----Wall Time----  ----Name----",
        *(f"{spent / 1e9:10.4f} ({spent / total:6.1%})  {name}" for name, spent in rows),
    ]
    return "\n".join(lines) + "\n"
