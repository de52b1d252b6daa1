"""Rewrites the parts of the manual whose facts are in the code: `make docs`.

Such a part stands between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import inspect
import pkgutil
import re
from collections import defaultdict
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pullback
from pullback.cli import export, run
from pullback.cli.flags import Flags, spelling
from pullback.compiler.limits import GIB, Limits, variable
from pullback.compiler.module import LoadedFunction
from pullback.dialect.declaration import OPS
from pullback.frontends import scipy as scipy_support
from pullback.frontends.python.stand_ins import WHEN_TRACED
from pullback.frontends.scipy.solvers import SOLVERS
from pullback.frontends.scipy.stats import FAMILIES
from pullback.frontends.torch.aten.table import RULES
from pullback.frontends.torch.coverage import DECOMPOSED, DRAWN, REWRITTEN
from pullback.passes import catalog
from pullback.passes.options import options_of
from pullback.trace.table import FUNCTIONS, MEMBERS, name_of

PAGES = sorted(Path(__file__).parent.glob("*.md"))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def ops():
    return "\n".join(op.reference() for name, op in sorted(OPS.items()) if name.startswith("ad."))


def pass_entry(declared):
    rows = [
        (f"`{o.name}=<{o.syntax.summary}>`", "yes" if o.required else "no", o.doc)
        for o in options_of(declared)
    ]
    options = "\n" + table(("Option", "Required", "Meaning"), rows) if rows else ""
    return f"### `--{declared.flag}`\n\n{inspect.getdoc(declared)}\n{options}"


def passes(package):
    """The passes of one package, in the order that it declares them."""
    chosen = [p for p in catalog.everything() if p.__module__.startswith("pullback.passes.")]
    is_cpu = package == "cpu"
    return "\n".join(pass_entry(p) for p in chosen if (".cpu." in p.__module__) == is_cpu)


def opt_flags():
    return table(("Flag", "Effect"), [(f"`{spelling(o)}`", o.doc) for o in options_of(Flags)])


def tool_flags(tool):
    flags = [action for action in tool.argument_parser()._actions if action.option_strings]
    rows = [(f"`{a.option_strings[-1]} {a.metavar or ''}".strip() + "`", a.help) for a in flags]
    return table(("Flag", "Effect"), rows)


def limits():
    rows = [
        (
            field.metadata["doc"],
            f"{field.default // GIB} GiB" if field.name.endswith("_bytes") else str(field.default),
            f"`{variable(field.name)}`",
        )
        for field in fields(Limits)
    ]
    return table(("Limit", "Default", "Variable"), rows)


def api_entry(name, member, heading="###"):
    call = "" if isinstance(member, property) else plain_signature(member)
    text = f"{heading} `{name}{call}`\n\n{inspect.getdoc(member)}\n"
    parts = vars(member) if inspect.isclass(member) else ()
    public = [part for part in parts if part[0] != "_" and getattr(member, part).__doc__]
    return "\n".join(
        [text, *(api_entry(f"{name}.{p}", getattr(member, p), "####") for p in public)]
    )


def plain_signature(function):
    if inspect.isclass(function) and issubclass(function, Exception):
        return ""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def api():
    """Every public name, under the section for the module that defines it."""
    sections = {title: [] for title in dict.fromkeys([*API_SECTIONS.values(), "Everything else"])}
    for name in pullback.__all__:
        member = getattr(pullback, name)
        title = API_SECTIONS.get(member.__module__.rpartition(".")[2], "Everything else")
        sections[title].append(api_entry(name, member))
    sections["MLIR modules"] += [
        api_entry("module[name].ir", LoadedFunction.ir),
        f"### `module[name].signature`\n\n{inspect.getdoc(LoadedFunction.signature)}\n",
    ]
    return "\n".join(f"## {title}\n\n" + "\n".join(entries) for title, entries in sections.items())


API_SECTIONS = {
    **dict.fromkeys(["jit", "derivatives", "pullbacks", "jacobians", "batching"], "Transforms"),
    "checking": "Transforms",
    "control_flow": "Control flow",
    "modes": "Modes",
    **dict.fromkeys(["controls", "function", "opaque", "implicit", "parameter"], "Controls"),
    **dict.fromkeys(["embeddings", "sparse"], "Embeddings"),
    "module": "MLIR modules",
    "inspection": "Exports and reports",
}


def numpy_functions():
    """The dispatch table: NumPy's by the module that fills each part, and SciPy's by package."""
    import_module("pullback.numpy")
    for module in pkgutil.iter_modules(scipy_support.__path__):
        import_module(f"{scipy_support.__name__}.{module.name}")
    topics = defaultdict(list, {title: [] for title in NUMPY_TOPICS})
    from_scipy = [*WHEN_TRACED, *map(name_of, SOLVERS), *(f"scipy.stats.{x}" for x in STATS)]
    for key, implementation in FUNCTIONS.items():
        name = (key if isinstance(key, str) else name_of(key)).removeprefix("numpy.")
        module = getattr(implementation, "func", implementation).__module__.rpartition(".")[2]
        if name.startswith("scipy."):
            from_scipy.append(name)
        elif not name.startswith("_operator"):
            [title] = [title for title, names in NUMPY_TOPICS.items() if module in names.split()]
            topics[title].append(name)
    topics["Methods and attributes"] = MEMBERS
    for package, _, name in sorted(name.rpartition(".") for name in from_scipy):
        topics[f"`{package}`"].append(name)
    rows = [(title, ", ".join(f"`{n}`" for n in sorted(names))) for title, names in topics.items()]
    return table(("Topic", "Functions"), rows)


STATS = (*FAMILIES, "dirichlet", "multivariate_normal")
NUMPY_TOPICS = {
    "Ufuncs": "ufuncs complexes",
    "Special functions": "special",
    "Reductions and statistics": "reductions statistics cumulative",
    "Sorting and searching": "sorting searching sets",
    "Selection and indexing": "selection indexing",
    "New arrays and diagonals": "creation diagonals",
    "Shapes": "shapes joining padding",
    "Signals and polynomials": "signals polynomials",
    "Products": "products contractions",
    "Linear algebra": "factorizations norms",
    "Fourier transforms": "fourier",
}


def torch_operators():
    topics = {"With a rule": RULES, "Decomposed": DECOMPOSED | REWRITTEN, "Drawn by PyTorch": DRAWN}
    stems = {title: sorted({x.partition(".")[0] for x in found}) for title, found in topics.items()}
    rows = [(title, ", ".join(f"`{x}`" for x in names)) for title, names in stems.items()]
    return table(("Kind", "Operators"), rows)


PARTS = {
    "torch operators": torch_operators,
    "numpy functions": numpy_functions,
    "api": api,
    "ops": ops,
    "passes": lambda: passes("differentiation"),
    "cpu passes": lambda: passes("cpu"),
    "opt flags": opt_flags,
    "run flags": lambda: tool_flags(run),
    "export flags": lambda: tool_flags(export),
    "limits": limits,
}


def current(page):
    """The page's text as it should be."""
    return re.sub(
        r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)",
        lambda part: f"{part[1]}\n{PARTS[part[2]]()}\n{part[3]}" if part[2] in PARTS else part[0],
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page), encoding="utf-8")
