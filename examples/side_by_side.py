"""A plain function, the source that autolax makes of it, and the jaxpr that JAX compiles."""

import inspect
import itertools
import shutil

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
    plain, rewritten = inspect.getsource(halvings.__wrapped__), autolax.to_source(halvings)
    jaxpr = str(halvings.trace(x).jaxpr)
    if shutil.get_terminal_size().columns >= 160:
        side_by_side(plain=plain, rewritten=rewritten, jaxpr=jaxpr)
    else:
        side_by_side(plain=plain, rewritten=rewritten)
        print()
        side_by_side(jaxpr=jaxpr)
    print(f"\n{autolax.explain(halvings, x)}")
    print(f"\nhalvings({x}) = {halvings(x)}")
    assert halvings(x) == halvings.__wrapped__(x) == 10
