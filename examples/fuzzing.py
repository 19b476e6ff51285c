"""Check a converted function against its eager self, on inputs that Hypothesis draws."""

import jax
import jax.numpy as jnp

import autolax
from autolax.testing import assert_equivalent, fuzz


@autolax.convert
def newton_sqrt(x):
    if x < 0:
        raise ValueError("negative input")
    if x == 0:
        return x
    if x * x < 0:
        return -x
    root = x + 1
    while abs(root * root - x) > 1e-4 * x:
        root = (root + x / root) / 2
    return root


@autolax.do_not_convert
def gain(x):
    """A helper with a bug that shows only in compiled code."""
    return 2.0 if isinstance(x, jax.core.Tracer) else 1.0


@autolax.convert
def amplify(x, channel):
    if channel == 37:
        return gain(x) * x
    return x


if __name__ == "__main__":
    assert_equivalent(newton_sqrt, jnp.float32(2), check_vmap=True, check_grad=True)

    # The report points out the arm that no input can reach.
    print(fuzz(newton_sqrt, jnp.float32(2), seed=0))

    # Only one channel is wrong. The fuzzer reads 37 in the condition, and shrinks what it finds.
    try:
        fuzz(amplify, jnp.float32(0.5), jnp.int32(0), seed=0)
    except AssertionError as fault:
        print(fault, fault.__notes__[0], sep="\n")
