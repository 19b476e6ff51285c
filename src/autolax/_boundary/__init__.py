"""Arguments in, `jax.jit` and its cache, results out."""
