"""The recommender's compiled loops, over NumPy's arrays.

Sums run in a fixed order, so that results are the same on every processor. A kernel checks its
arrays' types, but not their bounds.
"""
