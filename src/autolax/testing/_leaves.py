"""Take any value apart into leaves, named by their paths, to compare it or to replace its arrays."""

import copy
import dataclasses
import enum
import inspect
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
Array = np.ndarray | np.generic | jax.Array
Leaves = dict[str, Any]
finfo: Callable[[Any], Any] = jnp.finfo  # JAX's knows bfloat16, and has no types.


def is_array(value: object) -> bool:
    return isinstance(value, Array)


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


def _children(value: object) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {f"[{key!r}]": child for key, child in value.items()}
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


def first_difference(got: Leaves, want: Leaves, within: float) -> tuple[str, Any, Any] | None:
    for path, leaf in want.items():
        if not same(got.get(path), leaf, within):
            return path, got.get(path), leaf
    return None


def same(got: Any, want: Any, within: float) -> bool:
    """Integers must be equal and floats close. Dtypes may differ, since paths that meet are promoted."""
    if not all(is_array(each) or isinstance(each, int | float | complex) for each in (got, want)):
        if is_array(got) or is_array(want):
            return False
        # Functions, iterators and the like are equal only to themselves, and each run has its own.
        kind: Any = type(want)
        by_identity = inspect.isroutine(want) or kind.__eq__ is object.__eq__
        if by_identity and want is not None and not isinstance(want, enum.Enum | type):
            return type(got) is kind or (callable(got) and callable(want))
        return bool(got == want)
    a, b = (np.asarray(jax.random.key_data(each) if is_key(each) else each) for each in (got, want))
    if a.shape != b.shape and is_array(want):  # A Python number may come back broadcast.
        return False
    if a.dtype.kind in "biuO" and b.dtype.kind in "biuO":
        return bool(np.all(a == b))
    if is_float(got):
        within = max(within, 4 * float(finfo(got.dtype).eps))
    return bool(np.allclose(a.astype(complex), b.astype(complex), within, within, equal_nan=True))


_NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)")
_ARRAY_REPR = re.compile(r"\b[Aa]rray\b|\bnp\.[a-z]+\d*|,\s*(?:dtype|weak_type)=\w+|[()]")


def same_text(got: str, want: str, within: float) -> bool:
    """The same words and numbers, however NumPy and JAX each spell an array."""
    a, b = (_NUMBER.split(_ARRAY_REPR.sub("", text)) for text in (got, want))
    return got == want or (
        ["".join(words.split()) for words in a[::2]] == ["".join(words.split()) for words in b[::2]]
        and all(same(_number(x), _number(y), within) for x, y in zip(a[1::2], b[1::2], strict=True))
    )


def _number(text: str) -> float:
    return int(text) if text.lstrip("-").isdigit() else float(text)
