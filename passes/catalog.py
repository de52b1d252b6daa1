"""Every pass that has a flag. A pass registers itself when its module is imported."""

from importlib import import_module

from pullback.passes.declaration import PASSES, Pass

# Searched in order, and only as far as needed: put what is quick to import first.
MODULES: tuple[str, ...] = (
    # One module a line, relative to pullback.passes.
    "normalize.memory.raising",
    "normalize.loops.raising",
    "ad.differentiate",
    "ad.transform",
    "ad.lower",
    "normalize.complex.split",
    "to_llvm",
)


def find(flag: str) -> type[Pass] | None:
    for module in MODULES:
        if flag in PASSES:
            break
        import_module(f"pullback.passes.{module}")
    return PASSES.get(flag)


def everything() -> list[type[Pass]]:
    for module in MODULES:
        import_module(f"pullback.passes.{module}")
    return [PASSES[flag] for flag in sorted(PASSES)]
