"""A running sum. The list that the loop appends to becomes the loop's stacked output."""

import jax.numpy as jnp

import autolax


@autolax.convert
def running_sum(xs):
    total, totals = 0, []
    for x in xs:
        total += x
        totals.append(total)
    return jnp.stack(totals)


if __name__ == "__main__":
    xs = jnp.arange(1000)
    print(running_sum(xs)[:10])
    assert (running_sum(xs) == jnp.cumsum(xs)).all()
