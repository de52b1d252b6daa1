import linecache

import numpy as np

import pullback


def line(place):
    return linecache.getline(place.file, place.line).strip()


def network(w, x):
    hidden = np.tanh(x @ w)
    return np.sum(np.sin(hidden @ w))


def test_it_names_stages_saved_buffers_and_kernels():
    w, x = np.eye(64), np.ones((100, 64))
    report = pullback.report(pullback.jit(pullback.grad(network)), w, x=x)
    assert {"trace", "differentiate", "fuse", "LLVM"} <= set(report.stages)
    saved = [(line(buffer.place), buffer.type, buffer.bytes) for buffer in report.saved]
    assert ("hidden = np.tanh(x @ w)", "tensor<100x64xf64>", 51_200) in saved
    assert {kernel.is_backward for kernel in report.kernels} == {False, True}
    assert len({line(kernel.place) for kernel in report.kernels}) == 2
    assert 0 < sum(kernel.seconds for kernel in report.kernels) < report.seconds
    assert "hidden = np.tanh(x @ w)" in str(report).partition("One call")[2]


def test_a_function_without_a_gradient_saves_nothing():
    function = pullback.jit(network).lower(np.eye(64), np.eye(64))
    report = pullback.report(function, np.eye(64), np.eye(64))
    assert report.saved == []
    assert not any(kernel.is_backward for kernel in report.kernels)


def test_a_tape_of_dynamic_size_is_weighed():
    def iterate(x, steps):
        return pullback.fori_loop(0, steps, lambda _, y: np.sin(y), x)

    report = pullback.report(pullback.grad(iterate), 1.0, 1000)
    assert 8000 <= sum(buffer.bytes for buffer in report.saved) < 8100


def test_it_takes_what_must_be_lowered_first():
    gradient = pullback.jit(pullback.grad(lambda x, at: np.sum(x[at] ** 2)))
    assert pullback.report(gradient, np.ones(99), np.arange(50)).kernels
