"""The No-U-Turn sampler of Hoffman and Gelman (2014), in the recursive form of their paper.

Under `vmap` each chain grows its own trees, to its own depths.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import autolax

COVARIANCE = jnp.array([[1.0, 0.8], [0.8, 1.0]])
PRECISION = jnp.linalg.inv(COVARIANCE)
STEP, MAX_DEPTH = 0.25, 10


def log_density(position):
    return -position @ PRECISION @ position / 2


class Point(NamedTuple):
    position: jax.Array
    momentum: jax.Array

    def log_joint(self):
        return log_density(self.position) - self.momentum @ self.momentum / 2


class Tree(NamedTuple):
    near: Point
    far: Point
    proposal: jax.Array
    count: int  # Of its points that lie in the slice.
    may_grow: bool


def leapfrog(point, step):
    momentum = point.momentum + step / 2 * jax.grad(log_density)(point.position)
    position = point.position + step * momentum
    return Point(position, momentum + step / 2 * jax.grad(log_density)(position))


def moves_apart(near, far, step):
    span = (far.position - near.position) * step
    return span @ near.momentum >= 0 and span @ far.momentum >= 0


def build_tree(key, start, level, step, depth):
    """The next `2 ** depth` points from `start`, or fewer if the path turns back."""
    if depth == 0:
        point = leapfrog(start, step)
        height = point.log_joint() - level
        return Tree(point, point, point.position, int(height >= 0), bool(height > -1000))
    for_first, for_second, for_choice = jax.random.split(key, 3)
    first = build_tree(for_first, start, level, step, depth - 1)
    if not first.may_grow:
        return first
    second = build_tree(for_second, first.far, level, step, depth - 1)
    count = first.count + second.count
    proposal = second.proposal if jax.random.uniform(for_choice) * count < second.count else first.proposal
    may_grow = second.may_grow and bool(moves_apart(first.near, second.far, step))
    return Tree(first.near, second.far, proposal, count, may_grow)


def transition(key, position):
    key, for_momentum, for_level = jax.random.split(key, 3)
    left = right = Point(position, jax.random.normal(for_momentum, position.shape))
    level, count = left.log_joint() - jax.random.exponential(for_level), 1
    for depth in range(MAX_DEPTH):
        key, for_side, for_tree, for_choice = jax.random.split(key, 4)
        goes_right = jax.random.bernoulli(for_side)
        tree = build_tree(
            for_tree, right if goes_right else left, level, STEP if goes_right else -STEP, depth
        )
        left, right = (left, tree.far) if goes_right else (tree.far, right)
        if tree.may_grow and jax.random.uniform(for_choice) * count < tree.count:
            position = tree.proposal
        count += tree.count
        if not (tree.may_grow and moves_apart(left, right, 1)):
            break
    return position


@autolax.convert
def chain(key, length):
    position, draws = jnp.zeros(2), []
    for own in jax.random.split(key, length):
        position = transition(own, position)
        draws.append(position)
    return jnp.stack(draws)


def main():
    keys = jax.random.split(jax.random.key(0), 8)
    draws = jax.vmap(lambda key: chain(key, 1000))(keys)
    covariance = jnp.cov(draws.reshape(-1, 2).T)
    print(f"The covariance of 8 chains of 1,000 draws is\n{covariance}\nand should be\n{COVARIANCE}")
    assert jnp.allclose(covariance, COVARIANCE, atol=0.1)


if __name__ == "__main__":
    main()
