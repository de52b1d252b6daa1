"""A number's square, and the derivative of that."""

from evals import Function, Json
from pullback import grad, jit


def square(x: float) -> float:
    return x * x


def read(input: Json) -> tuple[float]:
    return (float(input),)


FUNCTIONS = {"square": Function(jit(square), read), "double": Function(jit(grad(square)), read)}
