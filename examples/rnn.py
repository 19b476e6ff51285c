"""A recurrent network, written as a `for` loop and compiled as one `scan`."""

import jax
import jax.numpy as jnp

import autolax


@autolax.convert
def rnn(params, inputs):
    state, outputs = jnp.zeros(len(params["recurrent"])), []
    for x in inputs:
        state = jnp.tanh(params["recurrent"] @ state + params["input"] @ x)
        outputs.append(state)
    return jnp.stack(outputs)


if __name__ == "__main__":
    keys = jax.random.split(jax.random.key(0), 3)
    params = {
        "recurrent": 0.1 * jax.random.normal(keys[0], (16, 16)),
        "input": jax.random.normal(keys[1], (16, 4)),
    }
    inputs = jax.random.normal(keys[2], (200, 4))

    print(autolax.explain(rnn, params, inputs))
    assert jnp.allclose(rnn(params, inputs), rnn.__wrapped__(params, inputs), atol=1e-4)
