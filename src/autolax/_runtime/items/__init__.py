"""Subscripts, attributes and comparisons, on arrays and containers."""
