"""Whose code is this: the user's, which is converted, or a library's, which is called."""

from __future__ import annotations

import enum
import sys
import types


class Owner(enum.Enum):
    USER = enum.auto()
    """Anything not listed below. Its Python functions are converted."""
    JAX = enum.auto()
    """Takes tracers, and may be handed the user's functions."""
    NUMERIC = enum.auto()
    """Runs on the host, or as its JAX overload."""
    REPORTING = enum.auto()
    """Shows something to the user, and gives nothing that the program computes with."""
    PLUMBING = enum.auto()
    """Moves values about without looking into them."""
    WORLD = enum.auto()
    """Reads or changes something outside the program."""


_PACKAGES = {
    Owner.JAX: """jax jaxlib equinox flax optax chex haiku diffrax lineax optimistix jaxopt jaxtyping numpyro
        blackjax distrax einops orbax opt_einsum treescope""",
    Owner.NUMERIC: "numpy scipy math cmath ml_dtypes uarray statistics",
    Owner.REPORTING: """logging warnings _warnings _py_warnings tqdm rich absl loguru pdb ipdb pudb debugpy IPython
        bdb traceback""",
    Owner.PLUMBING: """autolax builtins abc _abc array ast collections _collections _collections_abc contextlib copy
        copyreg dataclasses decimal _decimal enum fractions functools _functools heapq _heapq bisect _bisect
        importlib _frozen_importlib inspect itertools json _json numbers operator _operator random _random re _sre
        string struct _struct types typing _typing typing_extensions weakref _weakref _weakrefset attr attrs
        beartype typeguard hashlib _hashlib unicodedata _statistics _contextvars""",
    Owner.WORLD: """os posix nt sys io _io time datetime _datetime pathlib shutil tempfile subprocess socket
        threading _thread queue _queue uuid secrets pickle _pickle gc unittest pytest _pytest hypothesis pandas
        matplotlib torch tensorflow csv _csv wandb mlflow tensorboardX""",
}
TAKE_ANY_ARRAY = ("einops", "opt_einsum")
"""The libraries among JAX's that work in NumPy when they are given NumPy's arrays."""
_OWNERS = {package: owner for owner, packages in _PACKAGES.items() for package in packages.split()}


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def owner_of(module: object) -> Owner:
    """The owner of the module with this name."""
    return _OWNERS.get(package_of(module), Owner.USER)


def is_type_check(fn: object) -> bool:
    """Whether `fn` is the wrapper that beartype or jaxtyping puts around a function."""
    if not isinstance(fn, types.FunctionType) or not hasattr(fn, "__wrapped__"):
        return False
    return (
        "__beartype_func" in (fn.__kwdefaults__ or ())
        or package_of(fn.__globals__.get("__name__")) == "jaxtyping"
    )


def is_standard(module: object) -> bool:
    return package_of(module) in sys.stdlib_module_names


def is_users_module(module: object) -> bool:
    """Whether its objects hold the program's own state, as those of the standard library do not."""
    return owner_of(module) is Owner.USER and not is_standard(module)
