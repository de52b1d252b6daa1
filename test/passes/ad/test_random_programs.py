"""Random programs. PULLBACK_RANDOM_PROGRAMS and PULLBACK_RANDOM_SEED make a longer run."""

import os

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings

from derivatives import Family, check_derivatives
from random_programs import programs


@seed(int(os.environ.get("PULLBACK_RANDOM_SEED", 0)))
@settings(
    max_examples=int(os.environ.get("PULLBACK_RANDOM_PROGRAMS", 10)),
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(programs())
def test_modes_pipelines_and_finite_differences_agree(program):
    plain, tuned = (
        check_derivatives(
            Family(program.text, "f", pipeline=pipeline, second=False, batched=False),
            program.point(),
            tolerance=1e-5,
        )
        for pipeline in ("plain", "tuned")
    )
    for name in plain:
        for ours, oracle in zip(tuned[name], plain[name], strict=True):
            np.testing.assert_allclose(ours, oracle, rtol=1e-9, atol=1e-9, err_msg=name)
