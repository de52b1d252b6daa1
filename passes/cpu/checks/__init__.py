"""Run-time checks: what could read out of bounds, trap or hang becomes a `cf.assert`."""
