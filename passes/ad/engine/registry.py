"""Every rule for every op, in one table. Plugins register theirs with the same decorators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.declaration import OPS, Op
from pullback.passes.analysis.signs import Sign
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir.control import Values
from pullback.passes.ir.walk import producer

Rule = TypeVar("Rule", bound=Callable[..., Any])
Key = str | type[Op]


class Mode(StrEnum):
    REVERSE = "reverse"
    FORWARD = "forward"


@dataclass(frozen=True)
class Pole:
    """`where(*operands)` says where a slope is infinite. See `pole`."""

    where: Callable[..., Any]
    operand: int | None
    applies: Callable[[ir.Operation], bool]
    is_odd: bool
    beyond: Sign | None


@dataclass
class Rules:
    """What is known about one op. The decorators below say what each entry is."""

    reverse: Callable[..., Any] | None = None
    forward: Callable[..., Any] | None = None
    batch: Callable[..., Any] | None = None
    expansion: Callable[..., Any] | None = None
    lowering: Callable[..., Any] | None = None
    stops: Callable[[ir.Operation, Mode], bool] | None = None
    pole: Pole | None = None

    def derivative(self, mode: Mode) -> Callable[..., Any] | None:
        return self.reverse if mode is Mode.REVERSE else self.forward


RULES: dict[str, Rules] = {}
_NO_RULES = Rules()
# What was registered since the built-in rules. Compiled code is stale once this has grown.
ADDITIONS: list[str] = []


def rules_for(op: ir.Operation) -> Rules:
    """All structured ops share the rules of `linalg.generic`; a call has those of its control."""
    name = op.name
    if name == "func.call_indirect" and (control := producer(op.operands[0])) is not None:
        name = control.name
    elif name not in RULES and Structured.matches(op):
        name = "linalg.generic"
    return RULES.get(name, _NO_RULES)


def lowered(op: ir.Operation) -> Values | None:
    """Builds the lowering of `op`, if it has one."""
    rule = RULES.get(op.name, _NO_RULES).lowering
    return None if rule is None else rule(OPS[op.name].read(op) if op.name in OPS else op)


def name_of(key: Key) -> str:
    return key if isinstance(key, str) else key.name


def _register(entry: str, keys: Sequence[Key]) -> Callable[[Rule], Rule]:
    def decorate(rule: Rule) -> Rule:
        for name in map(name_of, keys):
            setattr(RULES.setdefault(name, Rules()), entry, rule)
            ADDITIONS.append(name)
        return rule

    return decorate


def reverse(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(ctx, op, *cotangents)`, which adds to the cotangents of the operands.

    It gets a cotangent per result, None where that is zero, and builds at the insertion point.
    It may use any primal value: the engine reuses, recomputes or tapes it.
    """
    return _register("reverse", keys)


def forward(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(ctx, op)`, which returns a tangent per result, None where that is zero."""
    return _register("forward", keys)


def batch(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(ctx, op)`, which returns the results with the batch on axis 0.

    Without a rule, or where it returns None, the op runs in a loop over the lanes.
    """
    return _register("batch", keys)


def expansion(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(ctx, op)`, which returns simpler ops' results to differentiate instead.

    It returns None to leave the op to its own rules.
    """
    return _register("expansion", keys)


def lowering(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(op)`, which returns the op's results built from simpler ops.

    `--ad-lower` applies it, and an op with no other rule is transformed through it. For an
    `ad` op, `op` is an instance of its class.
    """
    return _register("lowering", keys)


def stops(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(op, mode)`, which says whether derivatives stop at the op."""
    return _register("stops", keys)


def pole(
    *keys: Key,
    operand: int | None = 0,
    applies: Callable[[ir.Operation], bool] = lambda _: True,
    is_odd: bool = False,
    beyond: Sign | None = None,
) -> Callable[[Rule], Rule]:
    """Registers `rule(*operands)`, which says where an elementwise op has an infinite slope.

    That counts if the op `applies`, and the `operand` moves with the inputs. A pole `is_odd` if
    the function goes on through it, so that a zero in front of it need not make a kink. An operand
    that is known to have the sign `beyond` never reaches it.
    """

    def decorate(rule: Rule) -> Rule:
        entry: Any = Pole(rule, operand, applies, is_odd, beyond)
        _register("pole", keys)(entry)
        return rule

    return decorate


def batch_rule(op: ir.Operation) -> Callable[..., Any] | None:
    """The op's own batch rule, or else its dialect's, registered as `dialect.*`."""
    return rules_for(op).batch or RULES.get(f"{op.name.partition('.')[0]}.*", _NO_RULES).batch


def pure(*names: str) -> None:
    """Declares that these ops only return values, so that they may be repeated or left out."""
    traits.PURE.add(*names)
    ADDITIONS.extend(names)


def no_derivative(*keys: Key) -> None:
    """Declares that the results of these ops are constant wherever they are differentiable."""
    stops(*keys)(lambda op, mode: True)


def listing() -> str:
    """A line per op, with the rules that it has."""
    words = {"stops": "constant"}
    lines = [
        f"{name:28}{', '.join(words.get(e, e) for e, rule in vars(rules).items() if rule)}\n"
        for name, rules in sorted(RULES.items())
    ]
    return "".join(lines)
