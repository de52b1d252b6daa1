"""exp, log and their kin as branch-free arithmetic, the same on scalars and vectors."""
