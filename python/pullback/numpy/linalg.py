"""`numpy.linalg`, with traced versions of the calls that would not dispatch."""

from pullback.numpy.namespace import mirror

__getattr__ = mirror("numpy.linalg", __name__)
