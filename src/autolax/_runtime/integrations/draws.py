"""The commonest draws of Python's and NumPy's generators, in JAX, giving the same streams bit for bit.

A state is a tuple of `uint32` arrays, which `get` reads from a real generator and `put` writes to one. Each draw
takes a state, and gives the next one and a number.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

State = tuple[Any, ...]
Draw = tuple[State, jax.Array]
_U32, _U64 = np.uint32, np.uint64
_LOW, _HALF = _U64(2**32 - 1), _U64(32)


def _until(attempt: Callable[[State], tuple[State, Any, Any]], state: State) -> tuple[State, Any]:
    """Rejection sampling. `attempt` gives the next state, a candidate and whether that is accepted."""
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, state)[1])
    return lax.while_loop(lambda x: ~x[2], lambda x: attempt(x[0]), (state, blank, np.False_))[:2]


def _limbs(number: int, count: int) -> list[Any]:
    return [_U32(number >> 32 * n & 2**32 - 1) for n in range(count)]


def _number(limbs: Sequence[Any]) -> int:
    return sum(int(limb) << 32 * n for n, limb in enumerate(limbs))


def _split(word: jax.Array) -> tuple[jax.Array, jax.Array]:
    return word.astype(_U32), (word >> _HALF).astype(_U32)


class Pcg64:
    """`numpy.random.default_rng`, which is O'Neill's PCG XSL RR 128/64.

    The state is 128 bits that change, 128 that do not, and the unused half of a word with a flag for it.
    """

    MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
    TAIL = 3.6541528853610088
    """Where the lowest layer of NumPy's ziggurat ends."""

    @staticmethod
    def make() -> Any:
        return np.random.default_rng(0)

    @staticmethod
    def get(generator: Any) -> State:
        state = generator.bit_generator.state
        words = np.array([_limbs(state["state"][name], 4) for name in ("state", "inc")])
        return *words, np.array([state["has_uint32"], state["uinteger"]], _U32)

    @staticmethod
    def put(generator: Any, state: State) -> None:
        now, step, (has_half, half) = (np.asarray(part).tolist() for part in state)
        words = {"state": _number(now), "inc": _number(step)}
        generator.bit_generator.state = dict(
            bit_generator="PCG64", state=words, has_uint32=has_half, uinteger=half
        )

    @classmethod
    def word(cls, state: State) -> Draw:
        (low, high), (step_low, step_high) = (
            lax.bitcast_convert_type(x.reshape(2, 2), _U64) for x in state[:2]
        )
        m0, m1, m2, m3 = map(_U64, _limbs(cls.MULTIPLIER, 4))
        middle = (low >> _HALF) * m0 + ((low & _LOW) * m0 >> _HALF)
        carry = (low >> _HALF) * m1 + (middle >> _HALF) + ((low & _LOW) * m1 + (middle & _LOW) >> _HALF)
        high = high * (m0 | m1 << _HALF) + low * (m2 | m3 << _HALF) + carry + step_high
        low = low * (m0 | m1 << _HALF) + step_low
        high += (low < step_low).astype(_U64)
        mixed, turn = high ^ low, high >> _U64(58)
        now = lax.bitcast_convert_type(jnp.stack([low, high]), _U32).reshape(4)
        return (now, *state[1:]), mixed >> turn | mixed << (-turn & _U64(63))

    @classmethod
    def uniform(cls, state: State) -> Draw:
        state, word = cls.word(state)
        return state, (word >> _U64(11)).astype(np.int64) * 2.0**-53

    @classmethod
    def below(cls, state: State, count: jax.Array) -> Draw:
        """Lemire's method, for a `count` from 2 to 2**32."""

        def attempt(state: State) -> tuple[State, Any, Any]:
            (now, *_), word = cls.word(state)
            (low, high), has_half, half = _split(word), state[2][0] != 0, state[2][1]
            spare = jnp.stack([(~has_half).astype(_U32), jnp.where(has_half, half, high)])
            product = jnp.where(has_half, half, low).astype(_U64) * count
            is_fair = product & _LOW >= lax.rem(_U64(2**32) - count, count)
            return (jnp.where(has_half, state[0], now), state[1], spare), product >> _HALF, is_fair

        return _until(attempt, state)

    @classmethod
    @functools.cache
    def layers(cls) -> np.ndarray[Any, Any]:
        """The width of each layer of the ziggurat, found by making NumPy draw the least point of it."""
        generator, inverse, widths = cls.make(), pow(cls.MULTIPLIER, -1, 2**128), []
        for layer in range(256):
            before = ((layer | 1 << 9) - 1) * inverse % 2**128
            cls.put(generator, (_limbs(before, 4), _limbs(1, 4), (0, 0)))
            widths.append(generator.standard_normal() * 2.0**52)
        return np.array(widths)

    @classmethod
    def normal(cls, state: State) -> Draw:
        """The ziggurat of Marsaglia and Tsang."""
        widths = jnp.asarray(cls.layers())

        def in_the_tail(state: State) -> tuple[State, Any, Any]:
            state, u = cls.uniform(state)
            state, v = cls.uniform(state)
            x = -jnp.log1p(-u) / cls.TAIL
            return state, cls.TAIL + x, -2 * jnp.log1p(-v) > x * x

        def attempt(state: State) -> tuple[State, Any, Any]:
            state, word = cls.word(state)
            layer, bits = (word & _U64(255)).astype(_U32), (word >> _U64(9)) & _U64(2**52 - 1)
            width, above = (
                lax.dynamic_index_in_dim(widths, n & _U32(255), 0, False) for n in (layer, layer - 1)
            )
            above, x = jnp.where(layer == 1, 0.0, above), bits.astype(np.int64) * 2.0**-52 * width

            def on_the_edge(state: State) -> tuple[State, Any, Any]:
                state, u = cls.uniform(state)
                top, bottom, curve = (jnp.exp(-0.5 * y * y) for y in (above, width, x))
                return state, x, (top - bottom) * u + bottom < curve

            cases = lambda s: (s, x, np.True_), on_the_edge, lambda s: (*_until(in_the_tail, s), np.True_)
            case = jnp.where(x < above, 0, jnp.where(layer == 0, 2, 1))
            state, size, is_accepted = lax.switch(case, cases, state)
            is_negative = word & jnp.where(case == 2, _U64(1 << 17), _U64(1 << 8)) != 0
            return state, jnp.where(is_negative, -size, size), is_accepted

        return _until(attempt, state)


class Twister:
    """`numpy.random.RandomState`, which is the Mersenne Twister of Matsumoto and Nishimura.

    The state is 624 words, the position among them, and a normal draw that was left over with a flag for it.
    """

    @staticmethod
    def make() -> Any:
        return np.random.RandomState(0)

    @staticmethod
    def get(generator: Any) -> State:
        _, words, position, has_spare, spare = generator.get_state()
        return words, _U32(position), _U32(has_spare), np.array([spare]).view(_U32)

    @staticmethod
    def put(generator: Any, state: State) -> None:
        words, position, has_spare, spare = map(np.array, state)
        generator.set_state(("MT19937", words, int(position), int(has_spare), spare.view(float).item()))

    @staticmethod
    def _twisted(old: jax.Array) -> jax.Array:
        new = old[:0]
        for start, stop in ((0, 227), (227, 454), (454, 623), (623, 624)):
            both = jnp.concatenate([old, new])
            mixed = old[start:stop] & _U32(2**31) | both[start + 1 : stop + 1] & _U32(2**31 - 1)
            part = both[start + 397 : stop + 397] ^ mixed >> 1 ^ (mixed & 1) * _U32(0x9908B0DF)
            new = jnp.concatenate([new, part])
        return new

    @classmethod
    def word(cls, state: State) -> Draw:
        words, position, *rest = state
        words, position = lax.cond(
            position < 624, lambda x: (x, position), lambda x: (cls._twisted(x), _U32(0)), words
        )
        word = lax.dynamic_index_in_dim(words, position, 0, False)
        word ^= word >> 11
        word ^= word << 7 & _U32(0x9D2C5680)
        word ^= word << 15 & _U32(0xEFC60000)
        return (words, position + 1, *rest), word ^ word >> 18

    @classmethod
    def uniform(cls, state: State) -> Draw:
        state, high = cls.word(state)
        state, low = cls.word(state)
        return state, ((high >> 5).astype(float) * 2.0**26 + (low >> 6).astype(float)) * 2.0**-53

    @classmethod
    def below(cls, state: State, count: jax.Array) -> Draw:
        def attempt(state: State) -> tuple[State, Any, Any]:
            state, word = cls.word(state)
            number = word.astype(_U64) & ~_U64(0) >> lax.clz(count - 1)
            return state, number, number < count

        return _until(attempt, state)

    @classmethod
    def _pair(cls, state: State) -> tuple[State, Any]:
        """Marsaglia's polar method."""

        def attempt(state: State) -> tuple[State, Any, Any]:
            state, u = cls.uniform(state)
            state, v = cls.uniform(state)
            point = 2 * jnp.stack([v, u]) - 1
            return state, point, ((point**2).sum() < 1) & point.any()

        state, point = _until(attempt, state)
        square = (point**2).sum()
        return state, jnp.sqrt(-2 * jnp.log(square) / square) * point

    @classmethod
    def normal(cls, state: State) -> Draw:
        def two(state: State) -> Draw:
            state, (first, spare) = cls._pair(state)
            return (*state[:2], _U32(1), lax.bitcast_convert_type(spare, _U32)), first

        def spare(state: State) -> Draw:
            return (*state[:2], _U32(0), np.zeros(2, _U32)), lax.bitcast_convert_type(state[3], float)

        return lax.cond(state[2] != 0, spare, two, state)  # type: ignore[no-any-return]


class PythonTwister(Twister):
    """`random.Random`."""

    @staticmethod
    def make() -> Any:
        return random.Random(0)

    @staticmethod
    def get(generator: Any) -> State:
        _, words, spare = generator.getstate()
        has_spare = _U32(spare is not None)
        return np.array(words[:-1], _U32), _U32(words[-1]), has_spare, np.array([spare or 0.0]).view(_U32)

    @staticmethod
    def put(generator: Any, state: State) -> None:
        words, position, has_spare, spare = map(np.array, state)
        generator.setstate(
            (3, (*words.tolist(), int(position)), spare.view(float).item() if has_spare else None)
        )

    @classmethod
    def below(cls, state: State, count: jax.Array) -> Draw:
        """For a `count` from 1 to 2**32 - 1."""

        def attempt(state: State) -> tuple[State, Any, Any]:
            state, word = cls.word(state)
            number = word.astype(_U64) >> lax.clz(count) - _HALF
            return state, number, number < count

        return _until(attempt, state)

    @classmethod
    def _pair(cls, state: State) -> tuple[State, Any]:
        """The method of Box and Muller."""
        state, u = cls.uniform(state)
        state, v = cls.uniform(state)
        angle, radius = u * (2 * np.pi), jnp.sqrt(-2 * jnp.log(1 - v))
        return state, (jnp.cos(angle) * radius, jnp.sin(angle) * radius)


def algorithm_of(generator: object) -> Any:
    """One of the classes above, or None for any other object."""
    if type(generator) is np.random.Generator:
        return Pcg64 if type(generator.bit_generator) is np.random.PCG64 else None
    if type(generator) is np.random.RandomState:
        return Twister if str(generator) == "RandomState(MT19937)" else None
    return PythonTwister if type(generator) is random.Random else None


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def drawn(algorithm: Any, name: str, shape: tuple[int, ...], state: State, *parameters: Any) -> Draw:
    """An array of the draws `name`, in row-major order."""
    draw = getattr(algorithm, name)
    if not shape:
        return draw(state, *parameters)  # type: ignore[no-any-return]
    state, numbers = lax.scan(lambda state, _: draw(state, *parameters), state, length=int(np.prod(shape)))
    return state, numbers.reshape(shape)
