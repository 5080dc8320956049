"""Recommendations: the kinds of list, how each is answered, and what is hidden from all."""
