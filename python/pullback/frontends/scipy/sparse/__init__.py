"""`scipy.sparse`, for matrices with a constant pattern and traced values."""

from pullback.frontends.scipy.sparse import construction, linalg  # noqa: F401
