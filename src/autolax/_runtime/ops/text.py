"""Strings with traced values in them. They are put together on the host, when printed or raised."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError, current_site
from autolax._runtime.core import structure
from autolax._runtime.core.context import Unroll, here, outside
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.core.structure import Composite, Parts
from autolax._runtime.heap import forms
from autolax._runtime.ops import shown
from autolax._runtime.staging import runs
from autolax._runtime.values import exact, markers, values


class Text(StandIn, Composite):
    """`render(*args)`, once the traced values in `args` are known."""

    __slots__ = ("args", "render", "site")

    def __init__(self, render: Callable[..., Any], args: Parts) -> None:
        self.render, self.args, self.site = render, args, current_site()

    def take_apart(self) -> tuple[Hashable, Parts]:
        return (self.render, len(self.args)), self.args

    @classmethod
    def put_together(cls, layout: Any, parts: Parts) -> Any:
        return cls(layout[0], parts) if here.scope.root.staging else layout[0](*parts)

    def _refusal(self, use: str) -> BaseException:
        leaves = [form for form in forms.walk(frozen(self)) if type(form) is forms.Leaf]
        if all(isinstance(leaf.source, (exact.Exact, np.ndarray)) for leaf in leaves):
            return Unroll(f"a string made from its index is needed as {use}")
        return ConversionError(
            f"a string made from a traced value is {'used as ' * use.startswith('a')}{use}",
            "Such a string can only be the message of an exception, or be printed to a file that was opened "
            "outside the function. Return the value, and format it outside.",
        )

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op not in (operator.add, operator.iadd):
            raise self._refusal("an operand")
        return deferred(operator.add, *operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(name)
        if name not in _GIVES_TEXT:
            raise self._refusal("a string")
        return lambda *args: deferred(getattr(str, name), self, *args)

    @property
    def has_literal_text(self) -> bool:
        """Whether it is known not to be empty."""
        return self.render in (_concatenate, operator.add) and any(
            part.has_literal_text if type(part) is Text else type(part) is str and part for part in self.args
        )

    def __repr__(self) -> str:
        return "<text with traced values>"


_GIVES_TEXT = {
    "upper",
    "lower",
    "strip",
    "lstrip",
    "rstrip",
    "ljust",
    "rjust",
    "center",
    "zfill",
    "replace",
    "title",
}


def frozen(value: Any) -> forms.Form:
    return forms.Freezer(lambda _: False, in_place=True)(value)


def deferred(render: Callable[..., Any], *args: Any) -> Any:
    """`render(*args)` now if nothing in `args` is traced, and otherwise later, on `args` as they are now."""
    if not here.scope.root.staging or structure.ATOMS.issuperset(map(type, args)):
        return render(*args)
    form = frozen(args)
    parts = forms.walk(form)
    for part in parts:
        if type(part) is forms.Keep and type(part.obj) is markers.Hidden:
            raise part.obj._refusal("a string")
    if not any(type(p) is forms.Either or (type(p) is forms.Leaf and _is_late(p.source)) for p in parts):
        has_stand_ins = any(type(p) is forms.Leaf for p in parts)
        return render(*(on_host(form, ()) if has_stand_ins else args))
    return Text(render, forms.Thawer(_captured)(form))


def _is_late(source: Any) -> bool:
    return isinstance(source, exact.Exact) or values.is_abstract(source)


def _captured(leaf: forms.Leaf) -> Any:
    source = leaf.source
    if isinstance(source, exact.Exact) and source.bounds is None and not source.shape:
        # The device would round it to 32 bits, so it carries the bytes.
        return Text(_from_bytes, [values.Value(exact.step(_to_bytes, source), values.Kind.NUMPY)])
    value = values.Value(source, leaf.kind, leaf.origins)
    value.eager_dtype = leaf.eager_dtype
    return value


_SCALARS = (bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64)


def _to_bytes(number: Any) -> Any:
    encoded = np.array([number], np.float64 if isinstance(number, (float, np.floating)) else np.int64)
    return np.array([_SCALARS.index(type(number)), *encoded.view(np.uint32)], np.uint32)


def _from_bytes(words: Any) -> Any:
    kind = _SCALARS[words[0]]
    return kind(
        np.array(words[1:], np.uint32).view(
            np.float64 if issubclass(kind, (float, np.floating)) else np.int64
        )[0]
    )


class OnHost(forms.Thawer):
    """Thaws a form whose arrays have been computed."""

    @classmethod
    def of(cls, outputs: Any) -> OnHost:
        return cls(functools.partial(_as_eager, outputs))

    @property
    def made(self) -> list[Any]:
        return list(self._done.values())

    def chosen(self, form: Any) -> Any:
        while type(form) is forms.Either:
            form = next((option for flag, option in form.options if self(flag)), form.options[-1][1])
        return form

    def either(self, form: forms.Either) -> Any:
        return self(self.chosen(form))

    def parts(self, form: forms.Node) -> list[Any]:
        parts = super().parts(form)
        if form.cls not in (list, tuple):
            return parts
        return [row for part in parts for row in (self._rows(part) if isinstance(part, runs.Run) else [part])]

    def _rows(self, run: runs.Run) -> list[Any]:
        """Two lists that hold one run hold the same items."""
        if id(run) not in self._done:
            self._done[id(run)] = run.rows()
        return self._done[id(run)]  # type: ignore[no-any-return]


def _as_eager(outputs: Any, leaf: forms.Leaf) -> Any:
    data = outputs[leaf.source.index] if type(leaf.source) is forms.Output else leaf.source
    if leaf.kind is values.Kind.JAX or (isinstance(data, jnp.ndarray) and values.is_abstract(data)):
        return data if isinstance(data, jnp.ndarray) else jnp.asarray(data)
    data = np.asarray(data)[()]
    if leaf.kind is values.Kind.NUMPY:
        return data
    if data.shape:
        return np.array(data.tolist(), object)
    # One that was rounded to decimals would gain more of them by being widened.
    return data.item() if leaf.eager_dtype is None else float(str(data))


def on_host(form: forms.Form, outputs: Any) -> Any:
    """The value of `form` as the eager run would hold it."""
    with outside():
        return OnHost.of(outputs)(form)


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"": lambda x: x, "s": str, "r": repr, "a": ascii}


def _format(value: Any, conversion: str, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value), spec)


def _concatenate(*parts: str) -> str:
    return "".join(parts)


def field(value: Any, conversion: str, spec: Any) -> Any:
    if conversion or (
        type(spec) is str and not spec and structure.on_class(value, "__format__") is object.__format__
    ):
        value = shown.as_of_now(value)
    return deferred(_format, value, conversion, spec)


def text(*parts: Any) -> Any:
    return deferred(_concatenate, *parts)
