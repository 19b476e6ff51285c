"""The protocol of everything that stands for a value which JAX cannot hold as it is.

An operation asks a stand-in, and does not test its class. The names of the protocol begin with an underscore, as
those of a named tuple do, because any other attribute belongs to the object that it stands for.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from autolax._errors import ConversionError, Site
from autolax._runtime.core import context

Flag = Any
"""A Python bool, or a boxed scalar that stands for one."""
BINARY: dict[str, Callable[..., Any]] = {
    name: getattr(operator, f"__{name}__")
    for name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
} | {"divmod": divmod}
COMPARISONS: dict[str, Callable[..., Any]] = {n: getattr(operator, n) for n in "lt le eq ne gt ge".split()}
UNARY: dict[str, Callable[..., Any]] = {n: getattr(operator, n) for n in "neg pos abs invert".split()}
IN_PLACE = {getattr(operator, f"__i{name}__"): op for name, op in BINARY.items() if name != "divmod"}
UFUNCS: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power,
    operator.matmul: np.matmul, operator.and_: np.bitwise_and, operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor, operator.lshift: np.left_shift, operator.rshift: np.right_shift,
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.eq: np.equal, operator.ne: np.not_equal, operator.neg: np.negative, operator.pos: np.positive,
    operator.abs: np.absolute, operator.invert: np.invert,
}  # fmt: skip


class Use(enum.StrEnum):
    """What a real value is needed for."""

    CONDITION = "a condition"
    INT = "a Python int"
    FLOAT = "a Python float"
    COMPLEX = "a Python complex"
    KEY = "a key of a dict or set"
    STRING = "a string"
    SEQUENCE = "a sequence"
    MAPPING = "a mapping"
    NUMPY_ARRAY = "a NumPy array"
    SELECTION = "an array whose length is traced"
    OBJECT = "an object"
    OPERAND = "an operand"
    ID = "an argument of `id`"
    FOR_A_LIBRARY = "an argument of a library"
    FOR_UNCONVERTED = "an argument of a function that is not converted"
    KEPT = "kept in an object"
    RETURNED = "returned"
    LEFT = "left in an argument"

    @property
    def clause(self) -> str:
        """What follows "it is" in a message."""
        return self if self in (Use.KEPT, Use.RETURNED, Use.LEFT) else f"used as {self}"


class Referrer:
    """An object of the runtime's own that has no node handler. `reaches` gives the user's objects in it."""

    def reaches(self) -> object:
        raise NotImplementedError


@dataclass(frozen=True)
class Indexed(Referrer):
    """An iterable as a length and a function from an index to an item, which is what a staged `for` needs."""

    length: Any
    """An int, a symbolic dimension, a traced int, or None if it never ends."""
    item: Callable[[Any], Any]
    reach: tuple[Any, ...] = ()
    worth_staging: bool = True
    check: Callable[[], None] | None = None
    """Raises what asking for another item would raise, even if there is none."""

    def reaches(self) -> object:
        return self.reach

    def after(self, skipped: int) -> Indexed:
        length = self.length if self.length is None else self.length - skipped
        return replace(self, length=length, item=lambda i: self.item(i + skipped)) if skipped else self


class StandIn:
    """Every use is refused until a subclass says otherwise. One with children to join is a `Composite` too."""

    __slots__ = ()
    __array_priority__ = 2000
    _description: ClassVar[str] = ""
    """How messages speak of it, if not by the name of its class."""
    _hides_identity: ClassVar[bool] = False
    """Whether two of them may stand for one mutable object, so that `is` and `id` have to be refused."""
    _site: Site | None = None
    """Where it was made, if a refusal at the end of the call should point there."""

    def __init_subclass__(cls) -> None:
        # Python's own messages give this name. With the prefix, `trace_errors` can tell it from a class of the user's.
        cls.__name__ = f"autolax.{cls.__name__}"

    def _refusal(self, use: Use) -> BaseException:
        """What to raise for a use that it cannot serve: a `ConversionError`, or `Unroll` if that would help."""
        raise NotImplementedError

    def _concrete(self, use: Use) -> Any:
        """The real value, for code that is not converted."""
        raise self._refusal(use)

    def _example(self) -> object:
        """An object of the type that the eager run has, for `type`, `isinstance` and `hasattr`."""
        return self

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        """A function of the `operator` module. This is one of the operands."""
        raise self._refusal(Use.OPERAND)

    def _attribute(self, name: str) -> Any:
        return getattr(self, name)

    def _assign(self, name: str, value: object) -> None:
        """`self.name = value`."""
        raise self._refusal(Use.OBJECT)

    def _is(self, other: object) -> Flag:
        """`self is other`. Only one that hides its identity is asked."""
        raise self._refusal(Use.ID)

    def _truth(self) -> Flag:
        return bool(self)

    def _length(self) -> Any:
        """`len(self)`, which may be traced."""
        return len(self)

    def _contains(self, item: object) -> Any:
        raise self._refusal(Use.SEQUENCE)

    def _indexed(self) -> Indexed | None:
        """Its items, if a `for` loop can be staged over them."""
        return None

    def _sizes(self) -> Sequence[Any]:
        """The traced integers that keep it from having a static size, or from being one."""
        return ()

    def _with_sizes(self, sizes: Sequence[int]) -> Any:
        """What it is where `_sizes` have these values."""
        raise NotImplementedError

    def _call_with(self, call: Callable[..., Any], function: object, /, *args: Any, **kwargs: Any) -> Any:
        """Take over `call(function, *args, **kwargs)`, a call of JAX or NumPy that has this among `args`."""
        return NotImplemented

    def _exported(self, export: Callable[[Any], Any]) -> Any:
        """What leaves the converted call in its place, where `export` gives that for a child."""
        return NotImplemented

    if TYPE_CHECKING:  # `_define` adds every operator; these are the ones that the runtime itself uses.

        def __add__(self, other: object) -> Any: ...

        __sub__ = __mul__ = __mod__ = __lt__ = __le__ = __gt__ = __ge__ = __add__

    def __bool__(self) -> bool:
        return bool(self._concrete(Use.CONDITION))

    def __index__(self) -> int:
        return operator.index(self._concrete(Use.INT))

    def __int__(self) -> int:
        return int(self._concrete(Use.INT))

    def __float__(self) -> float:
        return float(self._concrete(Use.FLOAT))

    def __complex__(self) -> complex:
        return complex(self._concrete(Use.COMPLEX))

    def __hash__(self) -> int:
        return hash(self._concrete(Use.KEY))

    def __repr__(self) -> str:
        return context.placeholder(self._description or "traced value")

    def __str__(self) -> str:
        return str(self._concrete(Use.STRING))

    def __format__(self, spec: str) -> str:
        return format(self._concrete(Use.STRING), spec)

    def __len__(self) -> int:
        return len(self._concrete(Use.SEQUENCE))

    def __iter__(self) -> Any:
        return iter(self._concrete(Use.SEQUENCE))

    def __getitem__(self, key: Any) -> Any:
        return self._concrete(Use.SEQUENCE)[key]

    def __setitem__(self, key: object, value: object) -> None:
        raise self._refusal(Use.OBJECT)


def _define(name: str, op: Callable[..., Any], reflected: bool = False) -> None:
    def method(self: StandIn, *others: Any) -> Any:
        return self._operate(op, *others, self) if reflected else self._operate(op, self, *others)

    setattr(StandIn, f"__{name}__", method)


for _name, _op in (BINARY | COMPARISONS | UNARY).items():
    _define(_name, _op)
for _name, _op in BINARY.items():
    _define("r" + _name, _op, reflected=True)
for _op in IN_PLACE:
    _define(_op.__name__, _op)


def example_of(x: object) -> object:
    return x._example() if isinstance(x, StandIn) else x


_JOIN_ARRAYS = ("concatenate", "hstack", "vstack", "column_stack")


def taken_over(
    call: Callable[..., Any], function: object, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The result of a call that one of its arguments takes over, or NotImplemented."""
    joins = getattr(function, "__name__", None) in _JOIN_ARRAYS and args and type(args[0]) in (list, tuple)
    stand_ins = (x for x in (args[0] if joins else args) if isinstance(x, StandIn))
    results = (x._call_with(call, function, *args, **kwargs) for x in stand_ins)
    return next((result for result in results if result is not NotImplemented), NotImplemented)


class _Absent(StandIn):
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name

    def __deepcopy__(self, memo: object) -> _Absent:
        return self

    def _exported(self, export: Callable[[Any], Any]) -> Any:
        return UNBOUND

    def _refusal(self, use: Use) -> BaseException:
        if self is UNBOUND:
            return UnboundLocalError("cannot access a variable where it is not associated with a value")
        return ConversionError(
            "a variable that a traced branch or loop has set is read through a frame or a debugger",
            "Read it by its name, so that its value is kept.",
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else self._refusal(Use.OBJECT)


UNBOUND: Any = _Absent("unbound")
"""The content of an empty cell or a missing attribute."""
DEAD: Any = _Absent("dead")
"""A value that nothing reads. It joins with anything, and gives way to it."""
