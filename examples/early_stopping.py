"""A whole training run as one compiled call: epochs, batches, validation and early stopping.

Needs equinox and optax.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import autolax


def loss(model, inputs, targets):
    return jnp.mean((jax.vmap(model)(inputs) - targets) ** 2)


@autolax.convert
def train(model, batches, held_out, max_epochs=500, patience=5):
    optimizer = optax.adam(0.02)
    state = optimizer.init(eqx.filter(model, eqx.is_array))
    best, best_loss, waited, epoch = model, jnp.inf, 0, 0
    while epoch < max_epochs and waited < patience:
        for inputs, targets in zip(*batches, strict=True):
            updates, state = optimizer.update(eqx.filter_grad(loss)(model, inputs, targets), state)
            model = eqx.apply_updates(model, updates)
        current = loss(model, *held_out)
        if current < best_loss:
            best, best_loss, waited = model, current, 0
        else:
            waited += 1
        epoch += 1
    return best, best_loss, epoch


def main():
    for_model, for_data = jax.random.split(jax.random.key(0))
    inputs = jax.random.uniform(for_data, (13, 16, 1), minval=-2, maxval=2)
    targets = jnp.sin(2 * inputs)
    model = eqx.nn.MLP(1, 1, width_size=16, depth=1, activation=jnp.tanh, key=for_model)
    model, best_loss, epochs = train(model, (inputs[1:], targets[1:]), (inputs[0], targets[0]))
    print(f"stopped after {epochs} epochs, with a loss of {best_loss:.4f} on held-out data")
    assert epochs < 500 and best_loss < 0.05


if __name__ == "__main__":
    main()
