"""Which of JAX's two widths is in force.

Python's and NumPy's numbers have 64 bits, which JAX allows only with `jax_enable_x64`. So that option is on while a
converted call is traced, for this thread alone. The user's own calls into JAX go back to the user's setting.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.core import Tracer

from autolax._lower.wide_call import wide_call
from autolax._runtime.core.context import CallState, here

P = ParamSpec("P")
T = TypeVar("T")


class _Thread(threading.local):
    users: bool | None = None
    """The user's setting, while ours is in force."""


_thread = _Thread()


def users_x64() -> bool:
    return bool(jax.config.jax_enable_x64) if _thread.users is None else _thread.users


class wide:
    """Turn x64 on, for the runtime's own operations. Direct calls enter it, and `contextmanager` would slow them."""

    def __enter__(self) -> None:
        self._outer, _thread.users = _thread.users, users_x64()
        self._option = jax.enable_x64(True)
        self._option.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._option.__exit__(*error)
        if self._outer is None:
            _thread.users = None


class users:
    """Go back to the user's setting. A change to it stays, as that of `with jax.enable_x64()` in converted code."""

    def __enter__(self) -> None:
        self._option = None if _thread.users is None else jax.enable_x64(_thread.users)
        if self._option is not None:
            _thread.users = None
            self._option.__enter__()

    def __exit__(self, *error: Any) -> None:
        if self._option is not None:
            _thread.users = bool(jax.config.jax_enable_x64)
            self._option.__exit__(*error)


def as_users(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    with users():
        return function(*args, **kwargs)


def widened(operation: Callable[P, T]) -> Callable[P, T]:
    """For an operation that code which is not converted can reach, through a stand-in or a function of the user's."""

    @functools.wraps(operation)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if _thread.users is not None or not here.scope.root.staging:
            return operation(*args, **kwargs)
        with wide():
            return operation(*args, **kwargs)

    return wrapper


def in_a_wide_call(fn: Callable[..., T], *args: Any, is_final: bool = False) -> T:
    """`fn(*args)`, which gives a pytree. JAX's rules will find x64 on wherever it has made 64-bit values."""
    x64, found = users_x64(), []

    def flat(*args: Any) -> list[Any]:
        with jax.enable_x64(x64), wide():
            leaves, tree = jax.tree.flatten(fn(*args))
        found.extend([tree, [None if isinstance(x, Tracer) else x for x in leaves]])
        return [x for x in leaves if isinstance(x, Tracer)]

    with jax.enable_x64(x64):
        traced = iter(wide_call(flat, *args, is_final=is_final))
    tree, static = found
    return jax.tree.unflatten(tree, [next(traced) if x is None else x for x in static])  # type: ignore[no-any-return]


class Exposed(CallState):
    """Whether the call is traced straight into its caller's trace, with no wide call around it."""

    is_so = False


def enclosed(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `fn`, which is a branch, a loop or a function whose rules need x64. In an exposed call it gets a wide call."""
    if here.scope.depth or not Exposed.current().is_so:
        return fn(*args, **kwargs)
    return in_a_wide_call(lambda: fn(*args, **kwargs))


NARROW = {np.dtype(wide): np.dtype(narrow) for wide, narrow in zip("qQdD", "iIfF", strict=True)}


def jax_dtype(dtype: Any) -> Any:
    """The dtype in which JAX holds this dtype, or this type of Python number, under the user's setting."""
    dtype = np.dtype(dtype) if isinstance(dtype, (type, str)) else dtype
    return dtype if users_x64() else NARROW.get(dtype, dtype)
