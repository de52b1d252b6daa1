"""Complex numbers as pairs of real ones, so that no rule, formula or kernel has to know them."""
