"""Fibonacci numbers and matrix powers. The count is traced, so one compilation serves every count."""

import jax.numpy as jnp

import autolax


@autolax.convert
def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


@autolax.convert
def matrix_power(matrix, n):
    result = jnp.eye(len(matrix), dtype=matrix.dtype)
    while n > 0:
        if n % 2 == 1:
            result = result @ matrix
        matrix = matrix @ matrix
        n //= 2
    return result


if __name__ == "__main__":
    for n in jnp.array([0, 10, 30]):
        print(f"fibonacci({n}) = {fibonacci(n)}")
        assert fibonacci(n) == matrix_power(jnp.array([[1, 1], [1, 0]]), n)[0, 1]

    # A Python int is static, and keeps Python's exact arithmetic.
    print(f"fibonacci(100) = {fibonacci(100)}")
    assert fibonacci(100) == 354224848179261915075
