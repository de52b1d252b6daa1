"""Controls change a derivative and leave the value alone. They survive until `--ad-lower`."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.declaration import Op
from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import (
    ANY,
    FLAG,
    FLOATS,
    FUNCTION,
    INTEGER,
    Callee,
    attribute,
    operand,
    operands,
)
from pullback.dialect.signatures import floats
from pullback.dialect.traits import (
    CHECK,
    LINEAR,
    NAMES_FUNCTIONS,
    PURE,
    RECOMPUTABLE,
    SHAPE_PRESERVING,
)
from pullback.dialect.value import Value


class StopGradient(Op, name="ad.stop_gradient"):
    """Returns its operand, as a constant to the chosen modes of differentiation."""

    traits = (PURE, LINEAR, SHAPE_PRESERVING, RECOMPUTABLE)

    input: Value = operand(ANY, "The value to pass on.")
    reverse: bool = attribute(FLAG, "Whether cotangents stop. Absent means true.", default=True)
    forward: bool = attribute(FLAG, "Whether tangents stop. Absent means true.", default=True)

    def infer(self) -> list[ir.Type]:
        return [self.input.type]


class OnceDifferentiable(Op, name="ad.once_differentiable"):
    """Returns `input`. A derivative that reaches it, from any operand, is an error.

    It marks the gradients of a backward function whose own derivative would be wrong.
    """

    traits = (PURE, SHAPE_PRESERVING)

    input: Value = operand(FLOATS, "The value to pass on.")
    sources: Sequence[Value] = operands(FLOATS, "What it depends on, in ways that may not show.")

    def infer(self) -> list[ir.Type]:
        return [self.input.type]


class UndefinedSlope(Op, name="ad.undefined_slope"):
    """Returns its operand. A derivative that passes through it becomes NaN.

    It marks a number in a derivative that is right, but whose own derivative would not be.
    """

    traits = (PURE, RECOMPUTABLE)

    input: Value = operand(FLOATS, "The scalar to pass on.")

    def infer(self) -> list[ir.Type]:
        return [self.input.type]


class Hook(Op, name="ad.hook"):
    """Returns its operand. The backward pass hands its cotangent to `ad.callback`."""

    traits = (PURE, SHAPE_PRESERVING)

    input: Value = operand(FLOATS, "The value to pass on.")
    callback: int = attribute(INTEGER, "The number that the runtime knows the callback by.")

    def infer(self) -> list[ir.Type]:
        return [self.input.type]


class Callback(Op, name="ad.callback"):
    """Calls Python at run time. The callback returns a value, and whether that is a new one.

    Its derivative is that of the identity, and a run-time error if the value was replaced.
    """

    results = ("result", "replaced")
    traits = ()

    input: Value = operand(FLOATS, "The value to hand over.")
    callback: int = attribute(INTEGER, "The number that the runtime knows the callback by.")

    def infer(self) -> list[ir.Type]:
        return [self.input.type, ir.IntegerType.get_signless(1)]


class Custom(Op, name="ad.custom"):
    """Returns `forward` with derivatives of its own, for `func.call_indirect` to call.

    The last `saved` results of `forward` exist for its rules alone, and have no derivative.
    Both rules take the arguments and all results of `forward` first. `backward` then takes a
    cotangent per float result that is not saved, and returns a gradient per float argument.
    `jvp` takes the second group and returns the first.
    """

    results = ("function",)
    traits = (PURE, NAMES_FUNCTIONS, RECOMPUTABLE)

    forward: Callee = attribute(FUNCTION, "Computes the value.")
    backward: Callee | None = attribute(FUNCTION, "The reverse rule.", default=None)
    jvp: Callee | None = attribute(FUNCTION, "The forward rule.", default=None)
    saved: int = attribute(INTEGER, "How many results are saved. Absent means 0.", default=0)

    def infer(self) -> list[ir.Type]:
        inputs, results = list(self.forward.type.inputs), list(self.forward.type.results)
        if not 0 <= self.saved <= len(results):
            raise InvalidIR(
                f"cannot save {self.saved} of the {len(results)} result(s) of @{self.forward.name}"
            )
        tangents, cotangents = floats(inputs), floats(results[: len(results) - self.saved])
        for rule, takes, gives in (
            (self.backward, cotangents, tangents),
            (self.jvp, tangents, cotangents),
        ):
            expected = ir.FunctionType.get(inputs + results + takes, gives)
            if rule and rule.type != expected:
                raise InvalidIR(f"expects @{rule.name} to have type {expected}, got {rule.type}")
        return [self.forward.type]


class Checkpoint(Op, name="ad.checkpoint"):
    """Returns a function, for `func.call_indirect` to call, whose adjoint runs it again.

    Only the call's arguments are kept for the backward pass.
    """

    results = ("function",)
    traits = (PURE, NAMES_FUNCTIONS, RECOMPUTABLE)

    of: Callee = attribute(FUNCTION, "The function to recompute.")

    def infer(self) -> list[ir.Type]:
        return [self.of.type]


class CheckpointLoop(Op, name="ad.checkpoint_loop"):
    """Marks the loop whose body holds it for square-root checkpointing.

    The adjoint of `n` iterations keeps about `2 sqrt(n)` states and runs the loop once more.
    """

    results = ()
    traits = (CHECK,)

    def infer(self) -> list[ir.Type]:
        return []
