"""Textual pipelines that mix our passes with upstream's.

Upstream's parser cannot name a pass written in Python, so this one splits a pipeline into our
passes and the stretches that upstream can run by itself.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from mlir import ir
from mlir.passmanager import PassManager

from pullback.dialect.context import new_context, reported_errors
from pullback.dialect.errors import InvalidIR
from pullback.passes import catalog
from pullback.passes.declaration import PASSES, Pass
from pullback.passes.normalize.imported import repair
from pullback.passes.options import configure, spell_options

MODULE = "builtin.module"
MAX_NESTING = 32

_NAME = re.compile(r"\s*([\w.-]+)\s*", re.ASCII)
_OPTION_TOKEN = re.compile(r""""[^"]*"|'[^']*'|[{}]""")


class Element(NamedTuple):
    """A pass with its options, or an op name with the pipeline to run on each such op."""

    name: str
    options: str = ""
    children: "tuple[Element, ...] | None" = None

    def __str__(self) -> str:
        if self.children is not None:
            return f"{self.name}({','.join(map(str, self.children))})"
        return f"{self.name}{{{self.options}}}" if self.options else self.name

    def passes(self) -> Iterator[tuple[str, "Element"]]:
        """The name of each pass inside, with a pipeline of that pass alone."""
        if self.children is None:
            yield self.name, self
        for child in self.children or ():
            for name, alone in child.passes():
                yield name, self._replace(children=(alone,))


class Upstream(Pass):
    """An upstream pass, or a nest of them. One given as a flag nests itself as it needs."""

    element: Element
    is_flag: bool = False

    def manager(self) -> PassManager:
        """Raises InvalidIR if upstream knows no such pass or option."""
        try:
            return PassManager.parse(f"{MODULE}({self.element})")
        except ValueError as error:
            message = str(error).strip()
        anchor = re.search(r"restricted to '([\w.]+)' on a PassManager", message)
        if anchor and self.is_flag:
            return Upstream(Element(anchor[1], children=(self.element,))).manager()
        if unknown := re.search(r"'(.*)' does not refer to a registered pass", message):
            flags = [declared.flag for declared in catalog.everything()]
            close = get_close_matches(unknown[1], flags, n=1, cutoff=0.75)
            remedy = f"did you mean '{close[0]}'?" if close else "see --list-passes"
            raise InvalidIR(f"{unknown[0]} or pass pipeline; {remedy}")
        raise InvalidIR(message.replace("\n\n", "\n").replace("\n", "; "))

    def prepare(self, module: ir.Operation) -> None:
        """Rewrites what this pass is known to get wrong."""
        if "canonicalize" in str(self.element):
            repair(module)

    def run(self, module: ir.Operation) -> None:
        self.prepare(module)
        with reported_errors():
            self.manager().run(module)


class Nested(Pass):
    """Passes that run on each module directly inside the one given."""

    passes: tuple[Pass, ...]

    def targets(self, module: ir.Operation) -> list[ir.Operation]:
        inside = (op.operation for op in module.regions[0].blocks[0].operations)
        return [op for op in inside if op.name == MODULE]

    def run(self, module: ir.Operation) -> None:
        for target in self.targets(module):
            for step in self.passes:
                step.run(target)


def parse_pipeline(text: str) -> list[Pass]:
    """The passes of `builtin.module(a, func.func(b{x=1}), ...)`."""
    parser = _PipelineParser(text)
    elements = list(parser.elements(depth=0))
    if parser.rest:
        raise parser.expected("',' or the end")
    if len(elements) != 1 or elements[0].children is None:
        raise InvalidIR(
            "expected pass pipeline to be wrapped with the anchor operation type, "
            f"e.g. '{MODULE}(...)'"
        )
    (root,) = elements
    if root.name not in (MODULE, "any"):
        raise InvalidIR(
            f"can't run '{root.name}' pass manager on '{MODULE}' op; "
            f"write '{MODULE}({root.name}(...))'"
        )
    return [_resolve(element) for element in root.children or ()]


def parse_flag(name: str, options: str = "") -> Pass:
    """The pass that `--name="options"` asks for."""
    element = Element(name, options)
    if not _NAME.fullmatch(name) or _closing_brace(f"{{{options}}}", 0) != len(options) + 1:
        raise InvalidIR(f"cannot read '{element}' as a pass and its options")
    return _resolve(element) if _ours(name) else Upstream(element, is_flag=True)


def as_text(passes: Sequence[Pass]) -> str:
    """The pipeline that `parse_pipeline` reads as these passes."""

    def spelled(step: Pass) -> str:
        if isinstance(step, Nested):
            return as_text(step.passes)
        if isinstance(step, Upstream):
            with new_context():
                return str(step.manager()).removeprefix(f"{MODULE}(").removesuffix(")")
        return str(Element(step.flag, spell_options(step)))

    return f"{MODULE}({','.join(map(spelled, passes))})"


class _PipelineParser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    @property
    def rest(self) -> str:
        return self.text[self.position :].lstrip()

    def elements(self, depth: int) -> Iterator[Element]:
        if depth > MAX_NESTING:
            raise InvalidIR(f"the pass pipeline nests deeper than the limit of {MAX_NESTING}")
        if self.rest[:1] not in ("", ")"):
            yield self.element(depth)
            while self.accept(","):
                yield self.element(depth)

    def element(self, depth: int) -> Element:
        if not (name := _NAME.match(self.text, self.position)):
            raise self.expected("the name of a pass or an op")
        self.position = start = name.end()
        if self.accept("("):
            children = tuple(self.elements(depth + 1))
            if not self.accept(")"):
                raise self.expected("',' or ')'")
            return Element(name[1], children=children)
        if not self.accept("{"):
            return Element(name[1])
        if (end := _closing_brace(self.text, start)) is None:
            raise self.expected("options that end with '}'")
        self.position = end + 1
        return Element(name[1], self.text[start + 1 : end])

    def accept(self, token: str) -> bool:
        if found := (rest := self.rest).startswith(token):
            self.position = len(self.text) - len(rest) + len(token)
        return found

    def expected(self, what: str) -> InvalidIR:
        found = f"'{self.rest[:40]}'" if self.rest else "its end"
        return InvalidIR(f"expected {what} in the pass pipeline, got {found}")


def _closing_brace(text: str, start: int) -> int | None:
    depth = 0
    for token in _OPTION_TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    return None


def _ours(name: str) -> type[Pass] | None:
    # Our flags all start so, which spares a run of upstream passes the import of ours.
    return catalog.find(name) if name.startswith("ad-") else PASSES.get(name)


def _resolve(element: Element) -> Pass:
    ours = next((name for name, _ in element.passes() if _ours(name)), None)
    if ours is None:
        return Upstream(element)
    if element.children is None:
        return configure(PASSES[ours], element.options)
    if element.name != MODULE:
        raise InvalidIR(
            f"pass '{ours}' runs on '{MODULE}', so it cannot nest in '{element.name}'; "
            "put it at the top of the pipeline"
        )
    return Nested(tuple(map(_resolve, element.children)))
