"""The protocol of everything that stands for a value which JAX cannot hold as it is."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autolax._errors import ConversionError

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
    operator.eq: np.equal, operator.ne: np.not_equal,
}  # fmt: skip


@dataclass(frozen=True)
class Indexed:
    length: Any
    """An int, a symbolic dimension, a traced int, or None if it never ends."""
    item: Callable[[Any], Any]
    reach: tuple[Any, ...] = ()
    worth_staging: bool = True

    def reaches(self) -> Any:
        return self.reach

    def after(self, skipped: int) -> Indexed:
        length = self.length if self.length is None else self.length - skipped
        return replace(self, length=length, item=lambda trip: self.item(trip + skipped)) if skipped else self


class StandIn:
    """Operators go to `_operate`. Whatever needs a real Python value goes to `_concrete`, which refuses."""

    __slots__ = ()
    __array_priority__ = 2000

    def _refusal(self, use: str) -> BaseException:
        raise NotImplementedError

    def _concrete(self, use: str) -> Any:
        raise self._refusal(use)

    def _example(self) -> object:
        return self

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        raise self._refusal("an operator")

    if TYPE_CHECKING:  # `_define` adds every operator; these are the ones that the runtime itself uses.

        def __add__(self, other: Any) -> Any: ...

        __sub__ = __mul__ = __mod__ = __lt__ = __le__ = __gt__ = __ge__ = __add__

    def __bool__(self) -> bool:
        return bool(self._concrete("a condition"))

    def __index__(self) -> int:
        return operator.index(self._concrete("a Python int"))

    def __int__(self) -> int:
        return int(self._concrete("a Python int"))

    def __float__(self) -> float:
        return float(self._concrete("a Python float"))

    def __complex__(self) -> complex:
        return complex(self._concrete("a Python complex"))

    def __hash__(self) -> int:
        return hash(self._concrete("a key of a dict or set"))

    def __str__(self) -> str:
        return str(self._concrete("a string"))

    def __format__(self, spec: str) -> str:
        return format(self._concrete("a string"), spec)

    def __len__(self) -> int:
        return len(self._concrete("a sequence"))

    def __iter__(self) -> Any:
        return iter(self._concrete("a sequence"))

    def __getitem__(self, key: Any) -> Any:
        return self._concrete("a sequence")[key]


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


class _Absent(StandIn):
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name

    def __deepcopy__(self, memo: object) -> _Absent:
        return self

    def _refusal(self, use: str) -> BaseException:
        if self is UNBOUND:
            return UnboundLocalError("cannot access a variable where it is not associated with a value")
        return ConversionError(
            "a variable was read that no code was seen to read after the branch or loop that set it",
            "Read it by its name, and not through the frame or a debugger.",
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else self._refusal(name)


UNBOUND: Any = _Absent("unbound")
"""The content of an empty cell or a missing attribute."""
DEAD: Any = _Absent("dead")
"""A value that nothing reads. It merges with anything, and gives way to it."""
