"""Greedy decoding until an end token.

A direct call returns just the tokens. `vmap` needs one length, so there they are padded.
"""

import jax
import jax.numpy as jnp

import autolax

END, VOCABULARY, LONGEST = 0, 12, 16


@autolax.convert
def decode(scores, first):
    """`scores[a, b]` is how well `b` follows `a`. A token that has been used is held back."""
    tokens, penalty = [int(first)], jnp.zeros(VOCABULARY)
    while tokens[-1] != END and len(tokens) < LONGEST:
        penalty = penalty.at[tokens[-1]].add(10)
        tokens.append(int(jnp.argmax(scores[tokens[-1]] - penalty)))
    return tokens


@autolax.convert
def decode_padded(scores, first):
    tokens = decode(scores, first)
    return jnp.array(tokens + [END] * (LONGEST - len(tokens))), len(tokens)


def main():
    scores, firsts = jax.random.normal(jax.random.key(0), (VOCABULARY, VOCABULARY)), jnp.array([2, 5, 9])
    rows, lengths = jax.vmap(decode_padded, (None, 0))(scores, firsts)
    for first, row, length in zip(firsts, rows.tolist(), lengths.tolist(), strict=True):
        tokens = decode(scores, first)
        print(f"from {first}: {tokens}")
        assert tokens == row[:length] == decode.__wrapped__(scores, first)


if __name__ == "__main__":
    main()
