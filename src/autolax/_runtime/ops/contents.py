"""What operations get in place of a container whose items are in a buffer or a table."""

from __future__ import annotations

import collections
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, width
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.nodes import ATOMS
from autolax._runtime.core.stand_in import Flag, Referrer, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.ops import packing
from autolax._runtime.ops.buffers import Buffer
from autolax._runtime.ops.tables import Table
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.staging.stacks import Unlike
from autolax._runtime.values import logic, markers


class Contents(StandIn, Referrer):
    """What operations get in place of a packed container. The public methods of a subclass are the container's."""

    def __init__(self, container: Any) -> None:
        self._container = container
        aliases.will_read(container)

    def reaches(self) -> object:
        return self._container

    @property
    def _packed(self) -> Any:
        if markers.is_unsettled(self._container) or len(self._container) > 1:
            if not packing.pack_for(self._container):
                raise packing.unlike()
        return markers.packed_in(self._container)

    def _change(self, change: Callable[[Any], Any]) -> None:
        aliases.will_change(self._container)
        try:
            packing.install(self._container, change(self._packed))
        except Unlike:
            raise packing.unlike() from None

    def _refusal(self, use: Use) -> BaseException:
        return self._packed._refusal(use)  # type: ignore[no-any-return]

    def _example(self) -> object:
        return type(self._container)()

    def _truth(self) -> Flag:
        return truth(self._length() > 0)

    def __iter__(self) -> Iterator[Any]:
        return each_of(self)

    def _attribute(self, name: str) -> Any:
        found = getattr(self._container, name)
        if not callable(found):
            return found
        if name.startswith("_") or not hasattr(type(self), name):
            problem = f"`.{name}` is used on a {type(self._container).__name__} whose size is traced"
            raise ConversionError(problem, "Write it as a loop.")
        return ArrayMethod(functools.partial(_call_method, name), self)

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        other = operands[-1] if operands[0] is self else operands[0]
        if op in (operator.eq, operator.ne) and type(other) is type(self._container) and not other:
            return self._truth() if op is operator.ne else logic.negate(self._truth())
        if op in (operator.eq, operator.ne) and (type(other) in ATOMS or _are_unlike(self, other)):
            return op is operator.ne
        raise self._refusal(Use.OPERAND)

    def __delitem__(self, key: Any) -> None:
        raise NotImplementedError

    def copy(self) -> Any:
        return _holding(self._container, copy.copy(self._packed))

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Any:
        return _holding(self._container, copy.deepcopy(self._packed))


@width.widened
def _call_method(name: str, contents: Contents, /, *args: Any, **kwargs: Any) -> Any:
    # The container may have changed since the method was taken.
    if markers.as_choice(contents._container) is not None or markers.packed_in(contents._container) is None:
        return dispatch.call(getattr(contents._container, name))(*args, **kwargs)
    return resolve(functools.partial(getattr(contents, name), **kwargs), *args)


def each_of(items: StandIn) -> Iterator[Any]:
    """The items one by one. Their number may be static, as it is when they have only just been packed."""
    source: Any = items._indexed()
    if type(source.length) is not int:
        raise items._refusal(Use.SEQUENCE)
    return map(source.item, range(source.length))


def _holding(like: Any, packed: Buffer | Table) -> Any:
    """A new container of the same kind as `like`."""
    packing.install(
        new := copy.copy(like) if type(like) is not collections.Counter else collections.Counter(), packed
    )
    return new


def _are_unlike(*containers: object) -> bool:
    """Whether these are of two builtin classes that never compare equal."""
    kinds = {type(container_of(x)) for x in containers}
    return len(kinds) > 1 and kinds <= {list, tuple, collections.deque, dict, set}


def container_of(x: object) -> Any:
    return x._container if isinstance(x, Contents) else x
