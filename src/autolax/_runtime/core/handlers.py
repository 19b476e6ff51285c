"""The node handler of each kind of container and object, and `handler_of`, which picks one."""

from __future__ import annotations

import array
import enum
import functools
import gc
import operator
import random
import types
from argparse import Namespace
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any

import jax

from autolax._libraries import is_users_module
from autolax._runtime.core import nodes
from autolax._runtime.core.nodes import ATOMS, Children, NodeHandler, Same
from autolax._runtime.core.stand_in import UNBOUND, StandIn, Use

_HEAP_TYPE, IMMUTABLE_TYPE = 1 << 9, 1 << 8
_BAGS = (types.SimpleNamespace, Namespace, ChainMap, UserDict, UserList)


class _Immutable(NodeHandler):
    mutable = False


class _Composite(nodes.Transparent):
    def open(self, obj: nodes.Composite) -> tuple[Hashable, Children]:
        return obj.take_apart()

    def build(self, cls: type[nodes.Composite], aux: Any, children: Children) -> Any:
        return cls.put_together(aux, children)


class _Tuple(_Immutable):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        children = nodes.segments(obj)
        return len(children), children

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        return tuple.__new__(cls, nodes.spread(children))


class _TupleWithAttributes(_Immutable):
    """As the results of `scipy.stats` are."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return (len(obj), tuple(vars(obj))), [*obj, *vars(obj).values()]

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        obj = tuple.__new__(cls, children[: aux[0]])
        vars(obj).update(zip(aux[1], children[aux[0] :], strict=True))
        return obj


class _Slice(_Immutable):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return None, (obj.start, obj.stop, obj.step)

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        return slice(*children)


class _List(NodeHandler):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        children = nodes.segments(obj if type(obj) is list else list.copy(obj))
        return len(children), children

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        list.__setitem__(obj, slice(None), nodes.spread(children))


class _Deque(NodeHandler):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return (len(obj), obj.maxlen), list(obj)

    def blank(self, cls: Any, aux: Any) -> Any:
        return cls(maxlen=aux[1])

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        if len(obj) != len(children):
            deque.clear(obj)
            deque.extend(obj, children)
        for position, child in enumerate(children):
            deque.__setitem__(obj, position, child)


class _Set(NodeHandler):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        members = frozenset(obj)
        is_packed = len(members) == 1 and isinstance(next(iter(members)), nodes.Composite)
        return (None, list(members)) if is_packed else (members, ())

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        set.clear(obj)
        set.update(obj, children if aux is None else aux)


class _Bytes(NodeHandler):
    """A `bytearray` or an `array.array`."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return ((obj.typecode, bytes(obj)) if type(obj) is array.array else (bytes(obj),)), ()

    def blank(self, cls: Any, aux: Any) -> Any:
        return cls(*aux)

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        obj[:] = type(obj)(*aux)


class _Dict(NodeHandler):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        base: Any = OrderedDict if isinstance(obj, OrderedDict) else dict
        keys = tuple(base.keys(obj))
        factory = obj.default_factory if isinstance(obj, defaultdict) else None
        return (keys, tuple(map(type, keys)), factory), list(base.values(obj))

    def blank(self, cls: Any, aux: Any) -> Any:
        obj = cls.__new__(cls)
        if aux[2] is not None:
            obj.default_factory = aux[2]
        return obj

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        base: Any = OrderedDict if isinstance(obj, OrderedDict) else dict
        # Clearing it would upset a loop over it.
        if len(obj) != len(children) or not all(map(operator.is_, base.keys(obj), aux[0])):
            base.clear(obj)
        for key, child in zip(aux[0], children, strict=True):
            base.__setitem__(obj, key, child)

    def label(self, aux: Any, index: int) -> str:
        return f"[{aux[0][index]!r}]"


class _DictView(nodes.Transparent):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        # Views of two dicts must not join: their dicts might become a choice.
        (of,) = gc.get_referents(obj)
        return (type(obj).__name__.removeprefix("dict_"), Same(of)), [of]

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        return getattr(dict, aux[0])(children[0])


class _Cell(NodeHandler):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return None, (nodes.contents(obj),)

    def blank(self, cls: Any, aux: Any) -> Any:
        return types.CellType()

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        obj.cell_contents = children[0]
        if children[0] is UNBOUND:
            del obj.cell_contents

    def label(self, aux: Any, index: int) -> str:
        return ""


class Instance(NodeHandler):
    """An object whose state is its attributes. Its own `__setattr__` and `__init__` are not run."""

    def __init__(self, cls: type) -> None:
        members = {n: m for base in cls.__mro__ for n, m in vars(base).items() if "__slots__" in vars(base)}
        self.slots = {n: m for n, m in members.items() if isinstance(m, types.MemberDescriptorType)}
        self.has_dict = cls.__dictoffset__ != 0

    def attributes(self, obj: object) -> dict[str, Any]:
        found = dict(object.__getattribute__(obj, "__dict__")) if self.has_dict else {}
        for name, slot in self.slots.items():
            try:
                found[name] = slot.__get__(obj)
            except AttributeError:
                continue
        return found

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        found = self.attributes(obj)
        return tuple(found), list(found.values())

    def blank(self, cls: Any, aux: Any) -> Any:
        return cls() if cls is types.SimpleNamespace else object.__new__(cls)

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        wanted = {name: child for name, child in zip(aux, children, strict=True) if child is not UNBOUND}
        for name, slot in self.slots.items():
            slot.__set__(obj, wanted.get(name))
            if wanted.pop(name, UNBOUND) is UNBOUND:
                slot.__delete__(obj)
        if self.has_dict:
            own = object.__getattribute__(obj, "__dict__")
            if list(own) != list(wanted):
                own.clear()
            own.update(wanted)

    def label(self, aux: Any, index: int) -> str:
        return f".{aux[index]}"


class _Subclass(NodeHandler):
    """A subclass of a builtin container, which has attributes as well as items."""

    def __init__(self, items: NodeHandler, cls: type) -> None:
        self.items, self.attributes = items, Instance(cls)

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        aux, items = self.items.open(obj)
        if self.attributes.has_dict and object.__getattribute__(obj, "__dict__") is obj:
            return (aux, len(items), None), items  # Its items are its attributes.
        names, values = self.attributes.open(obj)
        return (aux, len(items), names), [*items, *values]

    def blank(self, cls: Any, aux: Any) -> Any:
        return self.items.blank(cls, aux[0]) if self.items is DICT else cls.__new__(cls)

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        self.items.fill(obj, aux[0], children[: aux[1]])
        if aux[2] is None:
            object.__setattr__(obj, "__dict__", obj)
        else:
            self.attributes.fill(obj, aux[2], children[aux[1] :])


class _Class(NodeHandler):
    """The data attributes of one of the user's classes."""

    def open(self, obj: type) -> tuple[Hashable, Children]:
        found = {n: v for n, v in vars(obj).items() if not n.startswith(("__", "_abc_")) and not _is_code(v)}
        return tuple(found), list(found.values())

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        for name in set(self.open(obj)[0]) - set(aux):  # type: ignore[call-overload]
            delattr(obj, name)
        for name, child in zip(aux, children, strict=True):
            setattr(obj, name, child)

    def label(self, aux: Any, index: int) -> str:
        return f".{aux[index]}"


def _is_code(value: object) -> bool:
    return hasattr(type(value), "__get__")


class _Pytree(_Immutable):
    """A registered pytree that is not simply a bag of attributes."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        children, aux = jax.tree.flatten(obj, is_leaf=lambda child: child is not obj)
        return aux, children

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        return aux.unflatten(children)


class _Function(_Immutable):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        keywords = obj.__kwdefaults__ or {}
        attributes = vars(obj)
        names = obj.__name__, obj.__qualname__, obj.__doc__, obj.__module__
        aux = Same(obj.__code__), Same(obj.__globals__), names, tuple(keywords), tuple(attributes)
        return aux, [obj.__closure__, obj.__defaults__, *keywords.values(), *attributes.values()]

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        code, namespace, names, keywords, attributes = aux
        fn = types.FunctionType(code.obj, namespace.obj, None, children[1], children[0])
        fn.__name__, fn.__qualname__, fn.__doc__, fn.__module__ = names
        fn.__kwdefaults__ = dict(zip(keywords, children[2:], strict=False))
        vars(fn).update(zip(attributes, children[2 + len(keywords) :], strict=True))
        return fn


class _Method(_Immutable):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        if isinstance(obj, types.MethodType):
            return None, (obj.__self__, obj.__func__)
        return obj.__name__, (obj.__self__,)

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        return getattr(children[0], aux) if aux else types.MethodType(children[1], children[0])


class _Partial(_Immutable):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return tuple(obj.keywords), [obj.func, obj.args, *obj.keywords.values()]

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        return functools.partial(children[0], *children[1], **dict(zip(aux, children[2:], strict=True)))


class _Exception(_Immutable):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        own = vars(obj)
        for key in own:
            if isinstance(key, StandIn):
                raise key._refusal(Use.OBJECT)
        files = (obj.filename,) if isinstance(obj, OSError) and obj.filename else ()
        chain = obj.__cause__, obj.__context__, obj.__suppress_context__
        return (_shape_of_chain(obj), *own), [obj.args + files, chain, *own.values()]

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        # A subclass's `__init__` need not take the arguments that it stored.
        builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        error = builtin.__new__(cls, *children[0])
        builtin.__init__(error, *children[0])
        error.__cause__, error.__context__, error.__suppress_context__ = children[1]
        vars(error).update(zip(aux[1:], children[2:], strict=True))
        return error


def _shape_of_chain(error: BaseException) -> Hashable:
    """An exception cannot hold a choice as its cause or context, so only those with chains alike are joined."""
    chain, shape = [error], []
    for each in chain:
        links = each.__cause__, each.__context__
        shape.append((*map(type, links), each.__suppress_context__))
        chain += [link for link in links if link is not None and not any(link is seen for seen in chain)]
    return tuple(shape)


LIST, DICT, SET, DEQUE, CELL, TUPLE = _List(), _Dict(), _Set(), _Deque(), _Cell(), _Tuple()
FUNCTION, METHOD, CLASS, PYTREE, COMPOSITE = _Function(), _Method(), _Class(), _Pytree(), _Composite()
_EXACT: dict[type, NodeHandler | None] = dict.fromkeys(ATOMS) | {
    list: LIST, tuple: TUPLE, dict: DICT, set: SET, deque: DEQUE, slice: _Slice(),
    bytearray: _Bytes(), array.array: _Bytes(),
    defaultdict: DICT, OrderedDict: DICT, Counter: DICT,
    types.CellType: CELL, nodes.Global: CELL, types.MethodType: METHOD, functools.partial: _Partial(),
} | {type(getattr({}, name)()): _DictView() for name in ("keys", "values", "items")}  # fmt: skip
HANDLER_FACTORIES: list[Callable[[type], NodeHandler | None]] = []
"""For libraries whose objects need a handler of their own."""


def handler_of(obj: Any) -> NodeHandler | None:
    """The node handler of `obj`, or None if it is a leaf or is opaque."""
    cls: Any = type(obj)
    if cls in _EXACT:
        return _EXACT[cls]
    if cls is types.FunctionType:
        return None if nodes.is_importable(obj) else FUNCTION
    if cls is types.BuiltinMethodType or cls is types.MethodWrapperType:
        owner = obj.__self__
        return None if owner is None or isinstance(owner, (types.ModuleType, type)) else METHOD
    return _handler_of_class(cls)


@functools.lru_cache(maxsize=1024)
def _handler_of_class(cls: type) -> NodeHandler | None:
    if issubclass(cls, nodes.Composite):
        return COMPOSITE
    for factory in HANDLER_FACTORIES:
        if (handler := factory(cls)) is not None:
            return handler
    if issubclass(cls, (StandIn, type, enum.Enum, random.Random, jax.Array)):
        return None
    if issubclass(cls, BaseException):
        return _Exception()
    if issubclass(cls, tuple) and hasattr(cls, "_extra_fields"):
        return _TupleWithAttributes()
    if issubclass(cls, tuple):
        return TUPLE if hasattr(cls, "_fields") and cls.__module__ != "jax" else None
    for base, items in ((list, LIST), (dict, DICT), (set, SET), (deque, DEQUE)):
        if issubclass(cls, base):
            return _Subclass(items, cls)
    bases = (base for base in cls.__mro__[:-1] if base.__module__ != "typing")
    in_python = all(base.__flags__ & _HEAP_TYPE and not base.__flags__ & IMMUTABLE_TYPE for base in bases)
    if is_pytree(cls):
        return Instance(cls) if in_python and cls.__module__.partition(".")[0] != "jax" else PYTREE
    return Instance(cls) if (in_python and is_users_module(cls.__module__)) or cls in _BAGS else None


def is_pytree(cls: type) -> bool:
    return bool(jax.tree_util.is_tree_node(cls))


def is_users_class(obj: object) -> bool:
    return isinstance(obj, type) and not issubclass(obj, enum.Enum) and is_users_module(obj.__module__)
