"""Take any value apart into leaves, named by their paths, to compare it or to replace its arrays."""

import copy
import dataclasses
import enum
import inspect
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
Array = np.ndarray | np.generic | jax.Array
Leaves = dict[str, Any]
finfo: Callable[[Any], Any] = jnp.finfo  # JAX's knows bfloat16, and has no types.
_KINDS = np.bool_, np.integer, np.floating, np.complexfloating  # Each is wider than those before it.
SINGLE, DOUBLE = 1e-4, 1e-9  # The tolerances for floats of 32 and of 64 bits.


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, Array)


def is_number(value: object) -> bool:
    """A number of any kind, or an array of them."""
    if is_array(value):
        return any(jnp.issubdtype(value.dtype, kind) for kind in _KINDS)
    return isinstance(value, int | float | complex)


def is_float(value: Any) -> bool:
    return is_array(value) and jnp.issubdtype(value.dtype, np.floating)


def is_key(value: object) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def leaves(value: object, path: str, parents: tuple[int, ...] = ()) -> Leaves:
    """Leaves by path. Each container adds one that describes it, so that structure is compared too."""
    children = _children(value)
    if children is None:
        return {path: value}
    contents = f"length {len(value)}" if isinstance(value, list | tuple) else f"entries {', '.join(children)}"
    found = {path: Verbatim(f"{type(value).__name__} with {contents}")}
    if id(value) not in parents:
        for step, child in children.items():
            found |= leaves(child, path + step, (*parents, id(value)))
    return found


class Verbatim(str):
    """Text that is shown without quotes."""

    __repr__ = str.__str__


def _plain_key(key: object) -> object:
    """A Python number among the keys may come back as NumPy's, like any that meets one."""
    if type(key) is tuple:
        return tuple(map(_plain_key, key))
    return key.item() if isinstance(key, np.generic) else key


def _children(value: object) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {f"[{_plain_key(key)!r}]": child for key, child in value.items()}
    if isinstance(value, list | tuple | deque):
        return {f"[{n}]": child for n, child in enumerate(value)}
    if value is None or is_array(value) or isinstance(value, enum.Enum | type) or inspect.ismodule(value):
        return None
    if not jax.tree_util.all_leaves([value]):
        return {jax.tree_util.keystr(path): child for path, child in jax.tree.leaves_with_path(value)}
    if hasattr(value, "__dict__") and not inspect.isroutine(value):
        return {f".{name}": child for name, child in vars(value).items()}
    if dataclasses.is_dataclass(value):  # With slots.
        return {f".{each.name}": getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return None


def arrays(value: object) -> list[Any]:
    """The distinct arrays in `value`."""
    return list({id(leaf): leaf for leaf in leaves(value, "").values() if is_array(leaf)}.values())


def with_arrays(value: T, new: Iterable[object]) -> T:
    """A copy of `value` with other arrays. Unlike `jax.tree.map`, it keeps aliases and dict order."""
    return copy.deepcopy(value, dict(zip(map(id, arrays(value)), new, strict=True)))


def map_arrays(change: Callable[[Any], object], value: T) -> T:
    return with_arrays(value, [copy.copy(each) if is_key(each) else change(each) for each in arrays(value)])


def same_kind(example: Array, values: np.ndarray) -> Array:
    """`values` as a JAX array, a NumPy array or a NumPy scalar, whichever `example` is."""
    if isinstance(example, jax.Array):
        return jnp.asarray(values)
    return np.array(values)[() if np.isscalar(example) else ...]


def same(got: Any, want: Any, within: float | None) -> bool:
    """Integers must be equal, and floats close: to `within`, or else to the precision of the eager dtype."""
    if is_key(got) and is_key(want):
        got, want = jax.random.key_data(got), jax.random.key_data(want)
    if is_number(got) and is_number(want):
        return _same_numbers(got, want, within)
    if is_array(got) or is_array(want):
        return is_array(got) and is_array(want) and np.array_equal(got, want)
    # Functions, iterators and the like are equal only to themselves, and each run has its own.
    kind: Any = type(want)
    by_identity = inspect.isroutine(want) or kind.__eq__ is object.__eq__
    if by_identity and want is not None and not isinstance(want, enum.Enum | type):
        return type(got) is kind or (callable(got) and callable(want))
    return bool(got == want)


def _same_numbers(got: Any, want: Any, within: float | None) -> bool:
    a, b = np.asarray(got), np.asarray(want)
    if a.shape != b.shape and is_array(want):  # A Python number may come back broadcast.
        return False
    if not is_inexact(want):  # Python compares an int with a float exactly, and NumPy does not.
        return bool(np.all(a.astype(object) == b.astype(object)))
    with np.errstate(all="ignore"):
        if isinstance(got, jax.Array) and _width(got) < _width(want) and _rank(got) == _rank(want):
            b = b.astype(a.dtype)  # A float that meets a JAX array takes its dtype.
        eps = float(finfo(b.dtype).eps)
        within = max((DOUBLE if eps < DOUBLE else SINGLE) if within is None else within, 4 * eps)
        return bool(np.allclose(a.astype(complex), b.astype(complex), within, within, equal_nan=True))


def is_inexact(value: Any) -> bool:
    return is_number(value) and _rank(value) >= _KINDS.index(np.floating)


def _rank(number: Any) -> int:
    dtype = np.dtype(int) if type(number) is int else np.asarray(number).dtype
    return next(n for n, kind in enumerate(_KINDS) if jnp.issubdtype(dtype, kind))


def _width(number: Any) -> int:
    return np.asarray(number).itemsize


def keeps_type(got: Any, want: Any) -> bool:
    """Whether `got` has the type of `want`, or a wider one, as it may where paths meet."""
    if not is_number(want):
        return True
    if _rank(got) < _rank(want) or isinstance(got, jax.Array) != isinstance(want, jax.Array):
        return False
    if isinstance(want, np.ndarray):
        if not isinstance(got, np.ndarray) or got.flags.writeable < want.flags.writeable:
            return False
    return not is_array(want) or _rank(got) > _rank(want) or _width(got) >= _width(want)


_NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)")
_ARRAY_REPR = re.compile(r"\b[Aa]rray\b|\bnp\.[a-z]+\d*|,\s*(?:dtype|weak_type)=\w+|[()]")


def same_text(got: str, want: str, within: float | None) -> bool:
    """The same words and numbers, however NumPy and JAX each spell an array."""
    a, b = (_NUMBER.split(_ARRAY_REPR.sub("", text)) for text in (got, want))
    return got == want or (
        ["".join(words.split()) for words in a[::2]] == ["".join(words.split()) for words in b[::2]]
        and all(_same_digits(x, y, within) for x, y in zip(a[1::2], b[1::2], strict=True))
    )


def _same_digits(got: str, want: str, within: float | None) -> bool:
    if got.lstrip("-").isdigit() and want.lstrip("-").isdigit():
        return int(got) == int(want)
    return same(float(got), float(want), SINGLE if within is None else within)  # Text does not show a dtype.
