"""`scipy.linalg`, with traced versions of the calls that would not dispatch."""

from pullback.numpy.namespace import mirror

__getattr__ = mirror("scipy.linalg", __name__)
