"""What runs in place of a function of Python, NumPy, SciPy or JAX when an argument is traced."""
