"""`to_lax`: from a trace to the source of a module that needs only JAX."""
