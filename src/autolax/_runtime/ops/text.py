"""Strings with traced values in them. They are put together on the host, when printed or raised."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from autolax._errors import ConversionError, current_site
from autolax._libraries import is_users_module
from autolax._runtime.core import context, handlers, walk
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import Placeholders, Unroll, here
from autolax._runtime.core.nodes import ATOMS, Bundle, Children, Composite, Marker, on_class
from autolax._runtime.core.stand_in import Flag, StandIn, Use
from autolax._runtime.heap import abstraction, on_host
from autolax._runtime.heap.abstraction import Either, Keep, Leaf
from autolax._runtime.ops import extended_ints
from autolax._runtime.values import exact, markers, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Value


class Text(StandIn, Composite):
    """`render(*args)`, once the traced values in `args` are known."""

    __slots__ = ("_site", "args", "form", "render")
    _description = "a string"

    def __init__(self, render: Callable[..., Any], args: Children, form: Hashable = None) -> None:
        self.render, self.args, self._site = render, args, current_site()
        self.form = form or tuple(x if type(x) is str else values.number_type(x) for x in args)
        """Its literal parts and the types of its numbers. Strings of two forms are kept apart where paths meet."""

    def take_apart(self) -> tuple[Hashable, Children]:
        return (self.render, self.form), self.args

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(aux[0], children, aux[1]) if here.scope.root.staging else aux[0](*children)

    def _refusal(self, use: Use) -> BaseException:
        leaves = [aval for aval in abstraction.walk(abstraction.abstracted(self)) if type(aval) is Leaf]
        if all(isinstance(leaf.source, (Exact, np.ndarray)) for leaf in leaves):
            return Unroll(f"a string made from its index is needed as {use}")
        return ConversionError(
            f"a string made from a traced value is {use.clause}",
            "Such a string can be printed, logged, raised or returned from a direct call, but not looked into. "
            "Work with the value, and format it last.",
        )

    def _example(self) -> object:
        return ""

    def _truth(self) -> Flag:
        return self.has_literal_text or bool(self)

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op not in (operator.add, operator.iadd):
            raise self._refusal(Use.OPERAND)
        return deferred(operator.add, *operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(name)
        if name not in _GIVES_TEXT:
            raise self._refusal(Use.STRING)
        return lambda *args: deferred(getattr(str, name), self, *args)

    @property
    def has_literal_text(self) -> bool:
        """Whether it is known not to be empty."""
        pieces = self.args if self.render in (concatenate, operator.add) else ()
        return any(x.has_literal_text if type(x) is Text else type(x) is str and x for x in pieces)

    def __repr__(self) -> str:
        return context.placeholder("text with traced values")


_GIVES_TEXT = frozenset("upper lower strip lstrip rstrip ljust rjust center zfill replace title".split())


@dataclasses.dataclass(frozen=True)
class _WithPrintOptions:
    """Renders arrays as NumPy would have when the string was made."""

    render: Callable[..., Any]
    options: Any = dataclasses.field(hash=False)

    def __call__(self, *args: Any) -> Any:
        with np.printoptions(**self.options):
            return self.render(*args)


def deferred(render: Callable[..., Any], *args: Any) -> Any:
    """`render(*args)` now if nothing in `args` is traced, and otherwise later, on `args` as they are now."""
    if not here.scope.root.staging or ATOMS.issuperset(map(type, args)):
        return render(*args)
    whole = abstraction.abstracted(args)
    avals = abstraction.walk(whole)
    for aval in avals:
        if type(aval) is Keep and isinstance(aval.obj, Marker):
            raise aval.obj._refusal(Use.STRING)
    if not any(type(p) is Either or (type(p) is Leaf and _is_dynamic(p.source)) for p in avals):
        has_stand_ins = any(type(p) is Leaf for p in avals)
        return render(*(on_host.reconstructed(whole, ()) if has_stand_ins else args))
    options = np.get_printoptions()
    if options != here.scope.root.print_options and any(type(p) is Leaf and p.type.shape for p in avals):
        render = _WithPrintOptions(render, options)
    return Text(render, abstraction.Reconstructor(_captured)(whole))


def _is_dynamic(source: Any) -> bool:
    return isinstance(source, Exact) or values.is_abstract(source)


def _captured(leaf: Leaf) -> Any:
    source = leaf.source
    if isinstance(source, Exact) and source.bounds is None and not source.shape:
        exact.step(_must_have_type, source, type(source.example), samples=[True] * len(source.samples))
    value = Value(source, leaf.kind, leaf.origins)
    value.eager.is_extended_int = leaf.eager.is_extended_int
    return value


def _must_have_type(number: object, kind: type) -> bool:
    """The device has one type for all iterations, and would show `min(i, 4.5)` as a float on each."""
    if type(number) is not kind:
        raise TypeError
    return True


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"": lambda x: x, "s": str, "r": repr, "a": ascii}


def formatted(value: object, conversion: str, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value), spec)


def concatenate(*parts: str) -> str:
    return "".join(parts)


def field(value: object, conversion: str, spec: Any) -> Any:
    if conversion or (type(spec) is str and not spec and on_class(value, "__format__") is object.__format__):
        value = as_of_now(value)
    elif type(spec) is str and spec.endswith(tuple("bcdoxX")):
        value = extended_ints.as_int(value)
    return deferred(formatted, value, conversion, spec)


def text(*parts: Any) -> Any:
    return deferred(concatenate, *parts)


def rendered(function: Callable[..., Any]) -> Callable[..., Any]:
    def overload(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and function is not format:
            args = (as_of_now(args[0]),)
        return function(*args, **kwargs) if kwargs else deferred(function, *args)

    return overload


repr_ = rendered(repr)


def not_found(item: object, kind: type) -> Any:
    """The message with which `index` of a list, tuple or deque fails."""
    name = "tuple" if issubclass(kind, tuple) else "list" if issubclass(kind, list) else "deque"
    if name == "tuple" or sys.version_info >= (3, 14):
        return f"{name}.index(x): x not in {name}"
    return repr_(item) + f" is not in {name}"


def as_of_now(obj: object, depth: int = 4) -> Any:
    """What to convert to text in place of `obj`.

    A user's `__repr__` or `__str__` runs on the host when the text is printed, and so can do anything with the
    values. That is too late for one that also reads what is not in the object, so such a method is called now.
    """
    if not here.scope.root.staging:
        return obj
    if type(obj) in (list, tuple, dict) and depth and not markers.is_open(obj):
        handler: Any = handlers.handler_of(obj)
        return walk.mapped(obj, handler, lambda child: as_of_now(child, depth - 1))
    if type(obj) in ATOMS or not handlers.is_users_class(type(obj)):
        return obj
    methods = {name: special_method(obj, name) for name in ("__repr__", "__str__")}
    if any(own and _reads_elsewhere(on_class(obj, name), type(obj)) for name, own in methods.items()):
        with contextlib.suppress(ConversionError, TypeError, Unroll):
            before = Placeholders.current().count
            texts = [method and method() for method in methods.values()]
            # Code that is not converted, such as a dataclass's `__repr__`, has only a placeholder to show.
            if Placeholders.current().count == before:
                return _Described(obj, *texts)
    return obj


def _reads_elsewhere(method: Any, cls: type) -> bool:
    """Whether a method of the user's reads a closure, or a data attribute of its class."""
    function = getattr(method, "_inner", method)
    if not is_users_module(function.__globals__.get("__name__")):
        return False
    code = function.__code__
    names: list[Any] = [handlers.CLASS.open(base)[0] for base in cls.__mro__[:-1]]
    return bool(set(code.co_freevars) - {"__class__"} or set(code.co_names) & set().union(*names))


class _Described(Bundle):
    """An object, and what its own `__repr__` and `__str__` gave, if it has them."""

    __slots__ = ()

    def __repr__(self) -> str:
        obj, text, _ = self.children
        return repr(obj) if text is None else str(text)

    def __str__(self) -> str:
        obj, _, text = self.children
        if text is None:
            return repr(self) if on_class(obj, "__str__") is object.__str__ else str(obj)
        return str(text)
