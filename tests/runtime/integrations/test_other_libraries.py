"""Libraries that keep state, check types, take any array or send functions elsewhere."""

import colorsys
import pickle
import statistics
import subprocess
import sys

import einops
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beartype import beartype
from jax.experimental import pallas
from jaxtyping import Array, Float, TypeCheckError, jaxtyped
from oracle import agrees, scenario

import autolax

ONES = jnp.ones(2)


@scenario
def test_haiku_around_and_inside_a_converted_function(convert):
    hk = pytest.importorskip("haiku")

    def net(x):
        for _ in range(10):
            x = jnp.tanh(hk.Linear(2)(x)) + jax.random.normal(hk.next_rng_key())
        return x if x[0] > 0 else -x

    def settle(params, x):
        while jnp.abs(x).sum() < 50:
            x = 2 * x + plain.apply(params, jax.random.key(1), x)
        return x

    plain, ours = hk.transform(net), hk.transform(convert(net))
    params = [ours.init(jax.random.key(seed), ONES) for seed in range(2)]
    return [ours.apply(each, jax.random.key(1), ONES) for each in params], convert(settle)(params[0], ONES)


def test_haikus_state_is_refused_in_a_traced_arm():
    hk = pytest.importorskip("haiku")
    net = autolax.convert(lambda x: x + jax.random.normal(hk.next_rng_key()) if x > 0 else x)
    with pytest.raises(autolax.ConversionError, match="state that haiku keeps"):
        jax.jit(hk.transform(net).apply)({}, jax.random.key(0), 1.0)


@scenario
def test_numpyros_handlers_see_every_site(convert):
    numpyro = pytest.importorskip("numpyro")

    def model(ys):
        level = 0.0
        with numpyro.plate("pair", 2):
            for t in range(10):
                level = numpyro.sample(f"x{t}", numpyro.distributions.Normal(level))
        numpyro.factor("fit", -((level - ys) ** 2).sum() if ys[0] > 0 else 0.0)

    traces = [
        numpyro.handlers.trace(numpyro.handlers.seed(convert(model), n)).get_trace(ONES) for n in range(2)
    ]
    return [(list(trace), trace["x9"]["value"]) for trace in traces]


def test_a_numpyro_site_is_refused_in_a_traced_arm():
    numpyro = pytest.importorskip("numpyro")

    def density(x):
        def model():
            if x > 0:
                numpyro.factor("penalty", -1.0)

        return numpyro.infer.util.log_density(model, (), {}, {})[0]

    with pytest.raises(autolax.ConversionError, match="state that numpyro keeps"):
        autolax.convert(density)(ONES[0])


@beartype
def steps_to(x: np.ndarray, limit: float) -> tuple[int, np.ndarray]:
    steps = 0
    while x.sum() < limit:
        x *= 2
        steps += 1
    return steps, x


@jaxtyped(typechecker=beartype)
def grow(x: Float[Array, " n"]) -> Float[Array, " n"]:
    return x if x.sum() > 10 else 2 * x


@scenario
def test_type_checks_above_and_below(convert):
    above = beartype(convert(steps_to.__wrapped__))
    return [
        *(
            fn(np.ones(2), 9.0)
            for fn in (convert(steps_to), above, convert(lambda x, y: above(x, float(x[0]) + y)))
        ),
        convert(grow)(ONES),
        jax.jit(autolax.convert(lambda x: grow(x) + 1))(ONES),
    ]


def test_a_wrong_type_is_the_checkers_error():
    with pytest.raises(TypeCheckError):
        autolax.convert(grow)(jnp.ones((2, 2)))


@agrees(np.arange(6.0).reshape(2, 3) / 3 + 2**30)
def test_einops_stays_in_numpy(a):
    return (einops.reduce(einops.rearrange(a, "r c -> c r"), "c r -> c", "sum") * 3).astype(int)


def test_a_store_through_a_view_by_einops_is_refused():
    def clear(a):
        einops.rearrange(a, "r c -> (r c)")[0] = 0

    with pytest.raises(autolax.ConversionError):
        autolax.convert(clear)(np.ones((2, 3)))


def test_a_pallas_kernel_after_other_calls():
    @autolax.convert
    def kernel(x_ref, out_ref):
        if x_ref[0] > 0:
            out_ref[...] = 2 * x_ref[...]
        else:
            out_ref[...] = x_ref[...]

    jax.jit(autolax.convert(lambda x: x + 1))(ONES)
    run = pallas.pallas_call(kernel, jax.ShapeDtypeStruct((2,), jnp.float32), interpret=True)
    assert run(ONES).tolist() == [2, 2] and run(-ONES).tolist() == [-1, -1]


@scenario
def test_a_function_of_the_standard_library(convert):
    colour = np.array([0.2, 0.5, 0.4])
    return convert(colorsys.hls_to_rgb)(*colour), convert(statistics.median)(list(colour))


def test_a_refusal_names_the_line_in_the_standard_library():
    with pytest.raises(autolax.ConversionError, match=r"statistics\.py"):
        jax.jit(autolax.convert(statistics.multimode))([np.int64(1), np.int64(2)])


SENDER = """
import pickle, sys, cloudpickle, autolax

def half(x):
    return x / 2 if x > 0 else x

@autolax.convert
def down(x, n=2):
    return down(half(x), n - 1) if n else x

def scaled(k):
    return autolax.convert(lambda x: k * x if x > 0 else x)

assert pickle.loads(pickle.dumps(down)) is down
sys.stdout.buffer.write(cloudpickle.dumps([down, scaled(3)]))
"""


def test_cloudpickle_carries_a_function_from_main(tmp_path):
    (script := tmp_path / "sender.py").write_text(SENDER)
    sent = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout
    script.unlink()
    assert [fn(np.float64(8)) for fn in pickle.loads(sent)] == [2, 24]
