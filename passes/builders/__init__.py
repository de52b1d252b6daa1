"""Building tensor code: linalg ops, whole-array operations and matrices."""
