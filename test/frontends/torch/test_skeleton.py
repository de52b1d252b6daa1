"""Arrays are taken out of a module's arguments and results, and put back. It needs no PyTorch."""

from collections import OrderedDict, UserDict
from dataclasses import dataclass

import numpy as np
import pytest

import pullback
from pullback.frontends.torch.skeleton import Skeleton

A, B = np.float32(1), np.float32(2)


@dataclass
class Output(OrderedDict):
    """As Hugging Face's, both a dataclass and a mapping."""

    logits: object = None

    def __post_init__(self):
        self["logits"] = self.logits


def split(tree):
    return Skeleton.split(tree, lambda leaf: isinstance(leaf, np.generic))


def test_arrays_keep_the_order_of_the_example():
    skeleton, arrays = split(((3, None), {"z": A, "mode": "sum", "a": [B]}))
    assert arrays == [A, B]
    assert skeleton.arrays_of(((3, None), {"a": [5], "z": 4, "mode": "sum"}), "Net") == [4, 5]
    args, kwargs = skeleton.filled(iter([4, 5]))
    assert (args, [*kwargs.items()]) == ((3, None), [("z", 4), ("mode", "sum"), ("a", [5])])


def test_any_mapping_becomes_a_dict():
    skeleton, arrays = split([Output(A), UserDict(inner=UserDict(x=B))])
    filled = skeleton.filled(arrays)
    assert filled == [{"logits": A}, {"inner": {"x": B}}]
    assert {type(filled[0]), type(filled[1]["inner"])} == {dict}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (((A,), {}), "of Net, like the examples, must be nested as"),
        ((([A, B], 2), {}), "must be nested as"),
        (((None, 2), {}), "must be nested as"),
        (((A, 2), {"more": B}), "must be nested as"),
        (((A, 2.0), {}), "constant argument 2, got 2.0"),
    ],
)
def test_a_call_unlike_the_example_is_refused(given, message):
    with pytest.raises(pullback.Error, match=message):
        split(((A, 2), {}))[0].arrays_of(given, "Net")
