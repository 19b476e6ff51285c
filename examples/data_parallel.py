"""Train on four devices at once, and stop when the loss on held-out data no longer improves.

Each device holds a quarter of the rows. The losses are averaged over the devices, so they all take
the same branches and leave the loop together.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

import autolax


def loss(weights, rows):
    inputs, targets = rows
    return lax.pmean(jnp.mean((inputs @ weights - targets) ** 2), "devices")


@autolax.convert
def train(weights, training, held_out, rate=0.1, patience=3):
    best, best_loss, waited = weights, jnp.inf, 0
    for epoch in range(1000):  # noqa: B007
        weights = weights - rate * jax.grad(loss)(weights, training)
        current = loss(weights, held_out)
        if current < best_loss - 1e-5:
            best, best_loss, waited = weights, current, 0
        else:
            waited += 1
            if waited == patience:
                break
    return best, best_loss, epoch + 1


def sample(rng, truth, count):
    inputs = rng.normal(size=(count, len(truth))).astype(np.float32)
    return inputs, inputs @ truth + rng.normal(scale=0.1, size=count).astype(np.float32)


def main():
    jax.config.update("jax_num_cpu_devices", 4)  # Ignored where there are accelerators.
    rng, truth = np.random.default_rng(0), np.float32([2, -1, 0.5])
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("devices",))):
        data = [jax.device_put(sample(rng, truth, count), P("devices")) for count in (512, 128)]
        parallel = jax.shard_map(train, in_specs=(P(), P("devices"), P("devices")), out_specs=P())
        weights, held_out_loss, epochs = jax.jit(parallel)(jnp.zeros(3), *data)
    print(
        f"stopped after {epochs} epochs on {jax.device_count()} devices, with a loss of {held_out_loss:.3f}"
    )
    print("weights:", np.round(weights, 1))


if __name__ == "__main__":
    main()
