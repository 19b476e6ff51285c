"""Turns a staged loop into a faster one. Knows jaxprs only.

The body becomes a `graph`, named `rules` rewrite it, and `schedule` splits what is left into batched work and
scans. `loop` is where a loop of static length enters, and `while_simplification` where any other does.
"""
