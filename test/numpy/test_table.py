"""Every traced function against NumPy: value, shape and dtype, both modes, and under vmap."""

import re

import numpy as np
import pytest

from numpy_cases import SECTIONS, TEXT, cases, faults, faults_with_dynamic_axes
from pullback.trace.table import FUNCTIONS, MEMBERS, lookup, name_of

pytestmark = pytest.mark.usefixtures("plain_pipeline")

HEAVY = ("special", "order", "systems", "spectra", "scipy", "complex_systems")


def in_groups(check, texts, size):
    """Compile time grows faster than the size of one function."""
    return [fault for k in range(0, len(texts), size) for fault in check(texts[k : k + size])]


@pytest.mark.parametrize("section", SECTIONS)
def test_section(section):
    assert in_groups(faults, cases(section), 1 if section in HEAVY else 8) == []


def test_a_sample_with_dynamic_axes():
    texts = [text for section in SECTIONS for text in cases(section, dynamic=True)]
    assert in_groups(faults_with_dynamic_axes, texts[::7], 6) == []


def test_every_numeric_ufunc_is_traced():
    ufuncs = [getattr(np, name) for name in np.__all__ if type(vars(np).get(name)) is np.ufunc]
    assert [ufunc for ufunc in ufuncs if not lookup(ufunc)] == [np.isnat]


def test_every_function_has_a_case():
    names = [key if isinstance(key, str) else name_of(key) for key in FUNCTIONS]
    names = [name for name in names if not name.startswith("scipy")]  # which have their own table
    calls = [re.sub(r"^numpy|^ufunc", "", name) + "(" for name in names]
    missing = [call for call in calls if call not in TEXT and "operator" not in call]
    assert missing + [name for name in MEMBERS if not re.search(rf"(?<!np)\.{name}\b", TEXT)] == []
