"""The transforms and controls of Python functions. They ask for derivatives; passes take them."""

import pullback.numpy  # noqa: F401  (fills the dispatch table)
