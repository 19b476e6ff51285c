"""Read arguments such as `f32[3,4]`, `steps=10` and `{'w': f32[3], 'b': 0.5}`."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autolax._cli.targets import UsageError

_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "c": "complex"}
_DTYPE = r"(?:bool|key|(?:b?f|b?float|i|u|u?int|c|complex)\d+)"
_NOT_FINITE = "-?inf|nan"
# Strings are matched so that they are skipped. `f32[]` is not Python, so each array is made into a call.
_STRING_OR_ARRAY = re.compile(rf"""('[^']*'|"[^"]*")|\b({_DTYPE})\[([^\]]*)\]""")


def parse(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Positional and keyword arguments, with a `jax.ShapeDtypeStruct` for each array."""
    args, kwargs = [], {}
    for word in words:
        name, equals, text = word.partition("=")
        if equals and name.isidentifier():
            kwargs[name] = _value(text)
        else:
            args.append(_value(word))
    return args, kwargs


def _value(text: str) -> Any:
    if text.isidentifier() and not re.fullmatch(f"None|True|False|{_NOT_FINITE}|{_DTYPE}", text):
        return text  # The shell has taken a string's quotes.
    python = _STRING_OR_ARRAY.sub(lambda match: match[1] or f"{match[2]}({match[3]})", text.strip())
    try:
        return _evaluate(ast.parse(python, mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        raise UsageError(
            f"cannot read the argument {text!r}; give a Python literal, or an array such as f32[3,4] or i32[]"
        ) from None


def _evaluate(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(ast.Name(dtype), sizes, []) if re.fullmatch(_DTYPE, dtype):
            return _array(dtype, tuple(map(ast.literal_eval, sizes)))
        case ast.Name() | ast.UnaryOp() if re.fullmatch(_NOT_FINITE, ast.unparse(node)):
            return float(ast.unparse(node))
        case ast.List(items):
            return list(map(_evaluate, items))
        case ast.Tuple(items):
            return tuple(map(_evaluate, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_evaluate, keys), map(_evaluate, values), strict=True))
    return ast.literal_eval(node or "")


def _array(name: str, shape: tuple[Any, ...]) -> jax.ShapeDtypeStruct:
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(shape)
    if name == "key":
        return jax.ShapeDtypeStruct(shape, jax.eval_shape(jax.random.key, 0).dtype)
    dtype = jnp.dtype(re.sub(r"^\D+", lambda match: _KINDS.get(match[0], match[0]), name))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise UsageError(f"{name} needs 64-bit mode; set JAX_ENABLE_X64=1")
    return jax.ShapeDtypeStruct(shape, dtype)


def filled(value: Any) -> Any:
    """`value` with an array in place of each shape. `jax.tree.map` would sort the keys of a dict."""
    if isinstance(value, dict):
        return {key: filled(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map(filled, value))
    if not isinstance(value, jax.ShapeDtypeStruct):
        return value
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jax.random.split(jax.random.key(0), value.shape)
    return jnp.ones(value.shape, value.dtype)
