import numpy as np
import pytest

from pullback.runtime.finite_differences import FiniteDifferences, random_like


def verdicts(function, x, slope):
    """Whether an elementwise function is found to have that slope, in reverse and forward mode."""
    check = FiniteDifferences(lambda x: [function(x)], [x], [function(x)])
    direction, cotangent = random_like(np.random.default_rng(0), [x, x])
    direction *= np.where(np.isfinite(x), np.maximum(abs(x), 1), 0)
    reverse = check.compare_gradients([direction], [cotangent], [slope * cotangent])
    check.atol = check.rtol * np.median(abs(slope * direction))
    return reverse.error <= 1, check.compare_tangents([direction], [slope * direction]).error <= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize(
    ("function", "slope"),
    [(np.log, np.reciprocal), (np.sin, np.cos), (np.square, lambda x: 2 * x)],
)
def test_right_derivatives_pass_and_near_ones_fail(function, slope, scale, dtype):
    x = (scale * np.random.default_rng(0).uniform(1, 2, 50)).astype(dtype)
    found = [verdicts(function, x, factor * slope(x)) for factor in (1, 1.05, 0, np.nan)]
    assert found == [(True, True)] + [(False, False)] * 3


def test_a_slope_that_rounding_hides_passes():
    x = np.linspace(1, 2, 5, dtype="f4")
    assert verdicts(lambda x: 1 + x * 1e-9, x, 1e-9) == (True, True)
    assert verdicts(lambda x: 1 + x * 1e-9, x, 1e-3) == (False, False)


def test_infinite_masks_pass():
    assert verdicts(lambda x: 2 * x, np.array([1, -np.inf, 3]), 2) == (True, True)


def test_a_step_out_of_the_domain_is_passed_over():
    def narrow(x):
        if abs(x - 1).max() > 1e-3:
            raise np.linalg.LinAlgError
        return x

    assert verdicts(narrow, np.ones(3), 2) == (False, False)
