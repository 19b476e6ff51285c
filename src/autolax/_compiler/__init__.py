"""Python to Python. Never imports JAX."""
