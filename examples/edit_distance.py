"""A dynamic program written for NumPy: stores into a table, then a walk back through it.

Nothing in it mentions JAX, and it can be batched with `vmap` all the same.
"""

import jax
import numpy as np

import autolax


@autolax.convert
def edit_distance(a, b):
    """The number of edits, and how many of them are substitutions."""
    table = np.zeros((len(a) + 1, len(b) + 1), int)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i, x in enumerate(a, 1):
        for j, y in enumerate(b, 1):
            if x == y:
                table[i, j] = table[i - 1, j - 1]
            else:
                table[i, j] = 1 + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])

    i, j, substitutions = len(a), len(b), 0
    while i > 0 and j > 0:
        differ = int(a[i - 1] != b[j - 1])
        if table[i, j] == table[i - 1, j - 1] + differ:
            i, j, substitutions = i - 1, j - 1, substitutions + differ
        elif table[i, j] == table[i - 1, j] + 1:
            i -= 1
        else:
            j -= 1
    return table[-1, -1], substitutions


def letters(word):
    return np.array(list(word.encode()), np.uint8)


def main():
    target, words = letters("sitting"), ["kitten", "siting", "bitten"]
    results = jax.vmap(edit_distance, (0, None))(np.stack([letters(word) for word in words]), target)
    for word, edits, substitutions in zip(words, *results, strict=True):
        print(f"{word} -> sitting: {edits} edits, of which {substitutions} substitute")
        assert (edits, substitutions) == edit_distance.__wrapped__(letters(word), target)


if __name__ == "__main__":
    main()
