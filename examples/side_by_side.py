"""A plain function, beside the `lax` code that it saves you from writing."""

import inspect
import itertools

import jax.numpy as jnp

import autolax


@autolax.convert
def halvings(x):
    count = 0
    while x > 1:
        x = x / 2
        count += 1
    return count


def side_by_side(**texts):
    columns = [[title, "-" * len(title), *text.splitlines()] for title, text in texts.items()]
    widths = [max(map(len, column)) for column in columns]
    for row in itertools.zip_longest(*columns, fillvalue=""):
        print(" | ".join(map(str.ljust, row, widths)).rstrip())


if __name__ == "__main__":
    x = jnp.float32(1000)
    side_by_side(plain=inspect.getsource(halvings.__wrapped__), lax=autolax.to_lax(halvings, x))
    print(f"\n{autolax.explain(halvings, x)}")
    print(f"\nhalvings({x}) = {halvings(x)}")
    assert halvings(x) == halvings.__wrapped__(x) == 10
