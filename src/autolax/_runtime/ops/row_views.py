"""What stands for the rows of a list of lists while `grids` has moved their numbers into one flat list."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, width
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import Bundle, Children
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite, RetraceHints
from autolax._runtime.core.stand_in import IN_PLACE, Flag, Indexed, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.ops import comparisons, subscripts
from autolax._runtime.staging.conditions import truth
from autolax._runtime.values import values

RECORDS = "keeping the columns of short rows apart"
COPY_OF_ROWS = JoinSite((None, "the lists in a dict"))
_READS = ("copy", "count", "index")


def refusal(use: Use) -> ConversionError:
    return ConversionError(
        f"a row of a list of lists is {use.clause} in a loop that indexes that list with a traced value",
        "Use a NumPy array with two axes.",
    )


class Moved(StandIn):
    """Fills a real row while its numbers are in the flat list."""

    __slots__ = ()
    _hides_identity = True

    def _refusal(self, use: Use) -> BaseException:
        return refusal(use)

    def _example(self) -> object:
        raise refusal(Use.OBJECT)


MOVED = Moved()


class Row(StandIn, Bundle):
    """A view of the flat list. Its children are that list, the position of its first item, its length, and the
    lengths of any levels of lists inside it.
    """

    __slots__ = ()
    _description = "a row of a list of lists"
    _hides_identity = True

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        if here.scope.root.staging:
            return cls(*children)
        flat, start, length, *inner = children
        if not inner:
            return flat[start : start + length]
        return [cls.put_together(aux, (flat, start + n * math.prod(inner), *inner)) for n in range(length)]

    def _refusal(self, use: Use) -> BaseException:
        return refusal(use)

    def _example(self) -> object:
        return []

    def _length(self) -> Any:
        aliases.will_read(self.children[0])
        return self.children[2]

    def __len__(self) -> int:
        return operator.index(self._length())

    def _truth(self) -> Flag:
        return truth(self._length() > 0)

    def _item(self, index: Any) -> Any:
        flat, start, _, *inner = self.children
        if inner:
            return Row(flat, start + index * math.prod(inner), *inner)
        return dispatch.get_item(*self._place(index))

    def _place(self, index: Any) -> tuple[Any, Any]:
        """The list that holds an item, and its position there."""
        return self.children[0], self.children[1] + index

    def _indexed(self) -> Indexed | None:
        return Indexed(self._length(), self._item, (self,))

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, range(self._length()))

    @width.widened
    def __copy__(self) -> Any:
        return dispatch.call(list)(self)

    def __deepcopy__(self, memo: object) -> Any:
        if self.children[3:]:
            raise refusal(Use.OBJECT)
        return self.__copy__()

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return dispatch.get_item(self.__copy__(), key)
        return self._item(subscripts.from_start(key, self._length(), "list index out of range"))

    def __setitem__(self, key: Any, value: object) -> None:
        _, _, length, *inner = self.children
        if inner or type(key) is slice or not values.is_scalar(values.boxed(value)):
            raise refusal(Use.OBJECT)
        position = subscripts.from_start(key, length, "list assignment index out of range")
        dispatch.call(operator.setitem)(*self._place(position), value)

    def __getattr__(self, name: str) -> Any:
        if name in _READS:
            return ArrayMethod(functools.partial(_call_on_a_copy, name), self)
        raise self._refusal(Use.OBJECT) if hasattr(list, name) and name[0] != "_" else AttributeError(name)

    def _contains(self, item: object) -> Any:
        return comparisons.in_(item, self.__copy__())

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op in IN_PLACE:
            raise self._refusal(Use.OPERAND)
        return dispatch.call(op)(*map(_as_list, operands))

    def _call_with(self, call: Callable[..., Any], function: object, /, *args: Any, **kwargs: Any) -> Any:
        if not any(x is self for x in args):
            raise self._refusal(Use.FOR_A_LIBRARY)
        return call(function, *map(_as_list, args), **kwargs)


class Record(Row):
    """A short row, such as `[total, count]`. Its first child is a tuple of columns, so each keeps its own type."""

    __slots__ = ()

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(*children) if here.scope.root.staging else [column[children[1]] for column in children[0]]

    def _place(self, index: Any) -> tuple[Any, Any]:
        if type(index) is not int:
            RetraceHints.current().give_up(RECORDS)
        return self.children[0][index], self.children[1]

    def _indexed(self) -> None:
        return None


class ReadOnlyRow(Row):
    """A row of a copy of some lists. If it is used for more than reading, the call starts again without the copy."""

    __slots__ = ()

    def _refusal(self, use: Use) -> BaseException:
        error = refusal(use)
        return InvalidatedRead(error._problem, error._fix, None, [COPY_OF_ROWS])

    def _exported(self, export: Callable[[Any], Any]) -> Any:
        raise self._refusal(Use.RETURNED)

    def __setitem__(self, key: Any, value: object) -> None:
        raise self._refusal(Use.OBJECT)


def _as_list(x: object) -> Any:
    return x.__copy__() if isinstance(x, Row) else x


def _call_on_a_copy(name: str, row: Row, /, *args: Any) -> Any:
    return dispatch.call(dispatch.get_attribute(row.__copy__(), name))(*args)
