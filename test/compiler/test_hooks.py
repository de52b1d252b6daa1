"""Code that was saved calls its own hooks or none, never those of another function."""

import copy
import pickle

import numpy as np
import pytest

import pullback

X = np.ones(2)


def hooked(*hooks):
    def loss(x):
        for hook in hooks:
            x = pullback.hook(x, hook)
        return np.sum(3 * x)

    return pullback.jit(pullback.grad(loss))


@pytest.mark.parametrize("duplicate", [lambda f: pickle.loads(pickle.dumps(f)), copy.deepcopy])
def test_a_copy_keeps_its_hooks_when_their_numbers_go_to_others(duplicate):
    inner = hooked(np.negative, np.square).lower(X)
    outer = pullback.jit(lambda x, inner=inner: inner(x) + hooked(np.reciprocal)(x)).lower(X)
    copies = duplicate(inner), duplicate(outer)
    del inner, outer
    other = hooked(*[np.zeros_like] * 8)
    assert other(X).tolist() == [0, 0]
    np.testing.assert_allclose([f(X) for f in copies], [[-9, -9], [1 / 3 - 9] * 2])


def test_a_pickle_keeps_its_hooks_in_another_process(run_python):
    code = f"""
    import pickle
    other = pullback.jit(pullback.grad(lambda x: pullback.hook(x, np.zeros_like)))
    print(other(1.0), *pickle.loads({pickle.dumps(hooked(np.negative).lower(X))})(np.ones(2)))
    """
    assert run_python(code) == "0.0 -3.0 -3.0"


def test_a_hook_that_does_not_pickle_is_an_error():
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(hooked(lambda cotangent: None).lower(X))


@pytest.mark.parametrize("stage", ["input", "differentiate", "lower", None])
def test_saved_ir_refuses_to_call_whichever_hook_has_its_number(stage):
    seen = []
    original = hooked(seen.append).lower(X)
    loaded = pullback.parse(original.ir(stage) if stage else original.bytecode)[original.__name__]
    for function in (loaded, pickle.loads(pickle.dumps(loaded)), pullback.jit(loaded)):
        with pytest.raises(pullback.Error, match="a hook or callback that it does not have"):
            function(X)
    assert seen == []


def test_cached_code_calls_the_hook_of_its_caller():
    found = [hooked(hook)(X)[0] for hook in (np.negative, np.square, np.negative)]
    assert found == [-3, 9, -3]
