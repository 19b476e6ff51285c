"""Read arguments such as `f32[3,4]`, `steps=10` and `{'w': f32[3], 'b': 0.5}`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._cli.targets import UsageError

MakeArray = Callable[[tuple[int, ...], Any], object]  # From a shape and a dtype.
_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "c": "complex"}
_DTYPE = r"(?:bool|key|(?:b?f|b?float|i|u|u?int|c|complex)\d+)"
_WIDE = np.float64, np.int64, np.uint64, np.complex128
_NOT_FINITE = "-?inf|nan"
# Strings are matched so that they are skipped. `f32[]` is not Python, so each array is made into a call.
_STRING_OR_ARRAY = re.compile(rf"""('[^']*'|"[^"]*")|\b({_DTYPE})\[([^\]]*)\]""")


def parse(words: Sequence[str], make: MakeArray = jax.ShapeDtypeStruct) -> tuple[list[Any], dict[str, Any]]:
    """Positional and keyword arguments, with what `make` gives in place of each JAX array."""
    args, kwargs = [], {}
    for word in words:
        name, equals, text = word.partition("=")
        if equals and name.isidentifier():
            kwargs[name] = _value(text, make)
        else:
            args.append(_value(word, make))
    return args, kwargs


def _value(text: str, make: MakeArray) -> object:
    if text.isidentifier() and not re.fullmatch(f"None|True|False|{_NOT_FINITE}|{_DTYPE}", text):
        return text  # The shell has taken a string's quotes.
    python = _STRING_OR_ARRAY.sub(lambda match: match[1] or f"{match[2]}({match[3]})", text.strip())
    try:
        return _evaluate(ast.parse(python, mode="eval").body, make)
    except (SyntaxError, ValueError, TypeError):
        raise UsageError(
            f"cannot read the argument {text!r}; give a Python literal, or an array such as f32[3,4] or i32[]"
        ) from None


def _evaluate(node: ast.expr | None, make: MakeArray) -> object:
    match node:
        case ast.Call(ast.Name(dtype), sizes, []) if re.fullmatch(_DTYPE, dtype):
            shape = tuple(map(ast.literal_eval, sizes))
            if all(type(size) is int and size >= 0 for size in shape):
                # JAX would narrow these, so they are NumPy's.
                found = _dtype(dtype)
                return np.ones(shape, found)[()] if found in _WIDE else make(shape, found)
        case ast.Name() | ast.UnaryOp() if re.fullmatch(_NOT_FINITE, ast.unparse(node)):
            return float(ast.unparse(node))
        case ast.List(items):
            return [_evaluate(item, make) for item in items]
        case ast.Tuple(items):
            return tuple(_evaluate(item, make) for item in items)
        case ast.Dict(keys, values):
            return {_evaluate(k, make): _evaluate(v, make) for k, v in zip(keys, values, strict=True)}
    return ast.literal_eval(node or "")


def _dtype(name: str) -> Any:
    if name == "key":
        return jax.eval_shape(jax.random.key, 0).dtype
    return jnp.dtype(re.sub(r"^\D+", lambda match: _KINDS.get(match[0], match[0]), name))


def ones(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """An array to call a function with, where its type alone will not do."""
    is_key = jnp.issubdtype(dtype, jax.dtypes.prng_key)
    return jax.random.split(jax.random.key(0), shape) if is_key else jnp.ones(shape, dtype)
