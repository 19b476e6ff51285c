"""Control flow on flat lists of arrays, right under every JAX transformation.

The functions handed in are replays of jaxprs: they have no Python effects, may be called any number
of times, and may close over tracers.
"""
