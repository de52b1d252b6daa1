"""`scipy.special`, with traced versions of the calls that would not dispatch."""

from pullback.numpy.namespace import mirror

__getattr__ = mirror("scipy.special", __name__)
