"""Abstract domains for integers, shared by the runtime and the optimiser. Knows neither, nor JAX."""
