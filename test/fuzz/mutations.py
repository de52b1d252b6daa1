"""Mutations of MLIR text, of bytes and of pass pipelines."""

import re

TOKEN = re.compile(r'"[^"\n]*"|[%@^#!]?[\w.$]+|->|\S')
NUMBERS = [0, 1, -1, 2, 3, 7, 64, 2**31, 2**32 + 1, 2**63 - 1, -(2**63), 10**30]
SIZES = ["0", "1", "?", "2", "17", str(2**31), str(2**62)]
ELEMENTS = ["f16", "bf16", "f32", "f64", "f80", "f128", "f8E5M2", "tf32", "complex<f32>", "index"]
ELEMENTS += ["i0", "i1", "i3", "i8", "i32", "i64", "i128", "si32", "ui8", "vector<4xf32>"]
STRAYS = [*'()[]{}<>,:=?*-+"\\\0é', "->", "loc(", "unit", "dense<", "affine_map<", "{-#", "//"]
UPSTREAM = [
    "affine-loop-tile{tile-size=2}",
    "affine-loop-unroll{unroll-factor=2}",
    "affine-super-vectorize{virtual-vector-size=4}",
    "canonicalize{max-iterations=3}",
    "convert-elementwise-to-linalg",
    "convert-linalg-to-affine-loops",
    "convert-linalg-to-loops",
    "convert-scf-to-cf",
    "convert-to-llvm",
    "cse",
    "inline",
    "linalg-fold-unit-extent-dims",
    "linalg-fuse-elementwise-ops",
    "linalg-generalize-named-ops",
    "linalg-specialize-generic-ops",
    "one-shot-bufferize{bufferize-function-boundaries=1}",
    "remove-dead-values",
    "scf-parallel-loop-tiling{parallel-loop-tile-sizes=2,2}",
    "sccp",
    "symbol-dce",
]


def _one(pattern, text, rng, replacement):
    """Replaces one match of `pattern`."""
    if not (matches := list(re.finditer(pattern, text))):
        return text
    match = rng.choice(matches)
    return text[: match.start()] + str(replacement(match[0])) + text[match.end() :]


def _every(pattern, text, rng, choices):
    """Replaces one spelling wherever it matches, which tends to keep the text valid."""
    if not (spellings := re.findall(pattern, text)):
        return text
    old, new = rng.choice(spellings), rng.choice(choices)
    return re.sub(pattern, lambda match: new if match[0] == old else match[0], text)


def _another(pattern, text, rng, pool):
    choices = re.findall(pattern, pool)
    return _one(pattern, text, rng, lambda old: rng.choice(choices or [old]))


def mutated_text(text, other, rng):
    """`text` after one edit, which may borrow from `other`."""
    words = TOKEN.findall(other) + STRAYS
    edits = [
        lambda: _one(TOKEN, text, rng, lambda _: ""),
        lambda: _one(TOKEN, text, rng, lambda _: rng.choice(words)),
        lambda: _one(TOKEN, text, rng, lambda old: f"{rng.choice(words)} {old}"),
        lambda: _one(r"[(\[{<][^()\[\]{}<>]*[)\]}>]", text, rng, lambda old: old[1:-1]),
        lambda: _one(r"\[[^\[\]]*\]", text, rng, lambda old: rng.choice([f"({old[1:-1]})", "[]"])),
        lambda: _one(r".*\n", text, rng, lambda old: rng.choice(["", old + old])),
        lambda: text[: rng.randrange(len(text) + 1)],
    ]
    gentle_edits = [
        lambda: _one(r"(?<![\w%.#])-?\d+(?![\w.])", text, rng, lambda _: rng.choice(NUMBERS)),
        lambda: _every(r"(?<=[<x])(?:\d+|\?)(?=x)", text, rng, SIZES),
        lambda: _every(r"(?<=[ x<(])(?:b?f|i)\d+\b", text, rng, ELEMENTS),
        lambda: _every(r"\btensor(?=<)", text, rng, ["vector", "memref"]),
        lambda: _another(r"%\w+(?=[,)\]]| :)", text, rng, text),
        lambda: _another(r"@\w+", text, rng, text + "@exp @abort @main"),
        lambda: _another(r"\bd\d\b", text, rng, text),
        lambda: _one(r"\bd\d\b", text, rng, lambda old: rng.choice(["0", f"{old} floordiv 2"])),
        lambda: _another(r"parallel|reduction", text, rng, "parallel reduction"),
        lambda: _another(r"(?<== )(?:arith|math)\.\w+", text, rng, text + other),
    ]
    return rng.choice(rng.choice([edits, gentle_edits, gentle_edits]))()


def mutated_bytes(content, rng):
    at, noise = rng.randrange(len(content) + 1), rng.randbytes(rng.choice([1, 1, 1, 4]))
    return rng.choice(
        [
            content[:at],
            content[:at] + noise + content[at:],
            content[:at] + noise + content[at + len(noise) :],
            content[:at] + bytes(byte ^ 2 for byte in content[at : at + 1]) + content[at + 1 :],
        ]
    )


def pipeline_for(text, rng):
    """Passes that make sense for `text`, as the elements of a pipeline."""
    function = rng.choice(re.findall(r"func\.func (?:\w+ )?@(\w+)", text) or ["f"])
    transforms = [
        f"ad-vjp{{func={function} name=first}}",
        f"ad-vjp{{func={function} name=first wrt=0 {rng.choice(['split', 'sparse=0'])}}}",
        f"ad-jvp{{func={function} name=first}}",
        f"ad-vmap{{func={function} name=first size=2}}",
        "ad-raise-memory,ad-raise-loops" if "memref" in text else "ad-differentiate",
    ]
    upstream = rng.choice(UPSTREAM)
    later = [
        f"func.func({upstream})" if upstream.startswith("affine") else upstream,
        f"ad-{rng.choice(['vjp', 'jvp', 'vmap'])}{{func=first name=second}}",
        "ad-lower",
        "ad-to-llvm",
    ]
    passes = [rng.choice(transforms), rng.choice(later)]
    return passes[::-1] if rng.random() < 0.15 else passes


def mutated_pipeline(pipeline, rng):
    edits = [
        lambda: _one(r"\d+", pipeline, rng, lambda _: rng.choice(NUMBERS)),
        lambda: _one(
            r"(?<==)[\w,]+", pipeline, rng, lambda _: rng.choice(["", "none", "0,0", "{"])
        ),
        lambda: _one(r"[\w.-]+|\S", pipeline, rng, lambda _: rng.choice(["", "any", *STRAYS])),
        lambda: _one(r"[\w-]+(?=[,{)])", pipeline, rng, lambda old: f"func.func({old})"),
    ]
    return rng.choice(edits)().replace("\0", "")  # no command line holds a NUL
