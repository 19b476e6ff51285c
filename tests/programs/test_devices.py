"""Converted functions on four devices and in two processes, against their eager runs on one."""

import json
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, jit, lax
from jax.sharding import AxisType

from autolax import convert

# A string is evaluated late: a process must join the others before it counts its devices.
four_devices = pytest.mark.skipif("jax.device_count() < 4", reason="needs four devices")

W = np.random.default_rng(0).uniform(0.1, 0.2, (8, 8)).astype(np.float32)
XS = np.float32([[1], [-1], [3], [40]]) * np.linspace(1, 2, 8, dtype=np.float32)


def mesh(kind=AxisType.Auto, size=4):
    return jax.set_mesh(jax.make_mesh((size,), ("i",), axis_types=(kind,)))


def gradients(fn):
    return jax.value_and_grad(lambda w, xs: jnp.sin(fn(w, xs)).sum(), (0, 1))


def close(got, expected):
    check = lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=False)
    jax.tree.map(check, got, expected)


def own_path(w, x):
    """Every row takes other branches and other iterations, and the carries start out the same on all."""
    y, scale = jnp.zeros(8), 1.0
    while y.sum() < 30:
        if x[0] > 0:
            y = y + jnp.sqrt(x) @ w
        else:
            y, scale = y + 1 + w[0], scale * w[0, 0]
        if y[0] > 7:
            return y
    for k in range(x[0].astype(int) % 3):
        y = y + k * w[1]
    return y * scale


def common_path(w, xs, total=jnp.sum):
    ys, steps = jnp.zeros(xs.shape), 0
    while total(ys) < 90:
        ys = ys + 1 + jnp.sin(xs @ w + total(ys * ys) / 99) / 2
        if total(ys) > 40:
            ys = ys * (1 + w[0, 0])
        steps += 1
    for row in w:
        ys = ys + row * xs / 99
    return ys / steps


def shard_total(ys):
    return lax.psum(ys.sum(), "i")


def by_rows(w, xs):
    return jnp.stack([own_path(w, x) for x in xs])


def sharded(fn):
    return jax.shard_map(fn, in_specs=(P(), P("i")), out_specs=P("i"))


@four_devices
def test_shard_map_where_each_device_takes_its_own_path():
    expected = gradients(by_rows)(W, XS)
    with mesh():
        close(jit(gradients(sharded(lambda w, x: convert(own_path)(w, x[0])[None])))(W, XS), expected)


@four_devices
def test_shard_map_with_collectives_in_a_test_and_a_body():
    expected = gradients(common_path)(W, XS)
    with mesh():
        close(
            jit(gradients(sharded(lambda w, xs: convert(common_path)(w, xs, shard_total))))(W, XS), expected
        )


@four_devices
def test_pmap():
    close(gradients(jax.pmap(convert(own_path), in_axes=(None, 0)))(W, XS), gradients(by_rows)(W, XS))
    together = jax.pmap(lambda w, x: convert(common_path)(w, x, shard_total), "i", in_axes=(None, 0))
    close(gradients(together)(W, XS), gradients(common_path)(W, XS))


@four_devices
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_arguments(kind):
    expected = gradients(common_path)(W, XS)
    with mesh(kind):
        xs = jax.device_put(XS, P("i"))
        assert len(convert(common_path)(W, xs).sharding.device_set) == 4
        close(gradients(convert(common_path))(W, xs), expected)


@four_devices
def test_lanes_on_explicitly_sharded_rows():
    expected = gradients(by_rows)(W, XS)
    with mesh(AxisType.Explicit):
        close(jit(gradients(jax.vmap(convert(own_path), (None, 0))))(W, jax.device_put(XS, P("i"))), expected)


@four_devices
def test_only_the_devices_that_take_an_arm_print(capsys):
    @convert
    def report(x):
        if x[0, 0] > 2:
            print("large", x[0, 0])
        return x

    with mesh():
        jit(jax.shard_map(report, in_specs=P("i"), out_specs=P("i")))(XS).block_until_ready()
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == ["large 3.0", "large 40.0"]


def test_data_parallel_example():
    example = Path(__file__).parents[2] / "examples" / "data_parallel.py"
    env = {**os.environ, "JAX_PLATFORMS": "cpu"}  # The example would take however many GPUs there are.
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=120, env=env)
    assert "on 4 devices" in done.stdout and "[ 2.  -1.   0.5]" in done.stdout, done.stderr


def as_one_of_two_processes(port, rank):
    def both(w, xs):
        return convert(own_path)(w, xs[0])[None] + convert(common_path)(w, xs, shard_total)

    jax.distributed.initialize(f"127.0.0.1:{port}", 2, rank, coordinator_bind_address=f"127.0.0.1:{port}")
    with mesh(size=2):
        xs = jax.device_put(XS[:2], P("i"))
        assert not xs.is_fully_addressable
        _, (slope, _) = jit(gradients(sharded(both)))(W, xs)
    print(json.dumps(np.asarray(slope).tolist()))


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    start = partial(subprocess.Popen, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    processes = [start([sys.executable, __file__, str(port), str(rank)]) for rank in (0, 1)]
    try:
        _, (expected, _) = gradients(lambda w, xs: by_rows(w, xs) + common_path(w, xs))(W, XS[:2])
        for process in processes:
            printed, errors = process.communicate(timeout=120)
            assert process.returncode == 0, errors
            close(np.array(json.loads(printed.splitlines()[-1])), expected)
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    as_one_of_two_processes(*map(int, sys.argv[1:]))
