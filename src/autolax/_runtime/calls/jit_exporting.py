"""What leaves a call that `jax.jit` traces on copies of its arguments.

The boundary takes it up again after each call, on the host. So a list may stay stacked until then, and a
choice may be left open.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax.core import Tracer
from numpy.lib.stride_tricks import as_strided

from autolax._errors import ConversionError
from autolax._runtime.calls.exporting import Exporter
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import Children
from autolax._runtime.core.retrace import JoinSite
from autolax._runtime.core.stand_in import UNBOUND, StandIn, Use
from autolax._runtime.heap import aliases, lifetimes
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging.stacks import StackedItems
from autolax._runtime.values import choices, markers, values, views
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Boxes, Kind, Value


class _Chosen(nodes.Composite):
    """One of the caller's own objects if its flag is true. Otherwise, or under an outer trace, it is `copy`."""

    __slots__ = ("copy", "options")

    def __init__(self, options: Sequence[Any], copy: Any) -> None:
        self.options, self.copy = options, copy
        """Each flag, followed by its object."""

    def take_apart(self) -> tuple[Hashable, Children]:
        return None, [*self.options, self.copy]

    @classmethod
    def put_together(cls, aux: Any, parts: Children) -> Any:
        *options, copy = parts
        if here.scope is not OUTSIDE:
            return cls(options, copy)
        pairs = zip(options[::2], options[1::2], strict=True)
        return next((obj for flag, obj in pairs if not values.is_abstract(flag) and flag), copy)


class _Ordered(nodes.Bundle):
    """A dict whose keys are in another order on each path. `keys` gives that order, or None."""

    __slots__ = ()

    @classmethod
    def put_together(cls, aux: Any, parts: Children) -> Any:
        keys, mapping = parts
        return cls(*parts) if here.scope is not OUTSIDE else {key: mapping[key] for key in keys or mapping}


class _Window(nodes.Bundle):
    """A view of the NumPy array `base`. Under an outer trace it is `copy`.

    `corners` has the places in `base` of its first element, and of that one's neighbour on each axis.
    """

    __slots__ = ()

    @classmethod
    def put_together(cls, aux: Any, parts: Children) -> Any:
        base, corners, copy = parts
        if here.scope is not OUTSIDE:
            return cls(*parts)
        if type(base) is not np.ndarray or any(isinstance(x, Tracer) for x in parts):
            return copy
        first, *others = np.transpose(np.unravel_index(np.asarray(corners), base.shape))
        strides = [int(np.dot(other - first, base.strides)) for other in others]
        # Made on the owner's buffer, it has a `.base`, by which a later call knows what it shares.
        owner = base.base if type(base.base) is np.ndarray else base
        start = base.ctypes.data - owner.ctypes.data + int(np.dot(first, base.strides))
        if not owner.flags.forc:
            return as_strided(base[tuple(slice(n, None) for n in first)], copy.shape, strides)
        return np.ndarray(copy.shape, base.dtype, owner, start, strides)


class JitExporter(Exporter):
    def items(self, obj: Any) -> Any:
        return obj

    def _array(self, box: Value) -> Any:
        if self._stays_a_view(box):
            places = views.places(box).data
            ends = np.eye(box.ndim + 1, box.ndim, -1, int) * (np.array(box.shape) > 1)
            return _Window(self(box.base), places[tuple(ends.T)], self._own_array(box))
        return self._own_array(box)

    def _stays_a_view(self, box: Value) -> bool:
        """A later call may store into its base. That is left row by row, unless it is the caller's."""
        if self.use is not Use.LEFT or box.window is None or id(box) in self._originals or 0 in box.shape:
            return False
        base = box.base
        return base.kind is Kind.NUMPY and (id(base) in self._originals or base.eager.order == "C")

    def _own_array(self, box: Value) -> Any:
        is_computed = id(box) not in self._originals and not box.is_host
        kind = Kind.NUMPY if box.shape else Kind.PYTHON
        if is_computed and self.use is Use.LEFT and box.kind is kind:
            return box  # The boundary sees to it that the next call takes it for what it is here.
        return super()._array(box)

    def other(self, stand_in: StandIn) -> Any:
        if type(stand_in) is StackedItems and self.use is Use.LEFT and stand_in.can_be_changed:
            for identity in map(aliases.identity_of, stand_in.columns):
                self._left.add(identity)
                is_held = (
                    alias in self._left or id(alias.obj) in self._still_held for alias in identity.may_alias
                )
                if identity.repeats or any(is_held):
                    aliases.ask_to_unroll(identity)
        return super().other(stand_in)

    def materialise(self, obj: Any) -> Any:
        if self._may_be_the_callers(obj):
            aliases.ask_to_keep_apart(aliases.identity_of(obj))
        return super().materialise(obj)

    def _may_be_the_callers(self, obj: Any) -> bool:
        """Whether `obj` may be something else that is changed in place, and that the caller has."""
        identity = aliases.known_identity(obj)
        if type(obj) is Value:
            if identity is None or obj.kind is not Kind.NUMPY or self.use is not Use.LEFT:
                return False
            self._left.add(identity)
            return any(alias in self._left for alias in identity.may_alias)
        if identity is None or identity.join_site.join is None:
            return False
        # Containers are replaced as often as JAX arrays are, so an old one counts only if it still has a name.
        is_plain = isinstance(handler_of(obj), handlers.Instance) and not handlers.is_pytree(type(obj))
        may_alias = aliases.known_aliases(obj)
        if is_plain and any(map(self._was_given, may_alias)):
            return True
        return self.use is Use.LEFT and any(id(alias) in self._still_held for alias in may_alias)

    @functools.cached_property
    def _left(self) -> set[Identity | None]:
        """Those of the NumPy arrays that the caller has, as far as they have been met."""
        return {box.identity for _, box in Boxes.current().values() if id(box) in self._originals}

    @functools.cached_property
    def _still_held(self) -> dict[int, Any]:
        """What the arguments lead to, now that the call is over."""
        arguments = Inputs.current().arguments
        assert arguments is not None
        return HeapSnapshot(*(arguments.seen[key] for key in arguments.names if key in arguments.seen)).seen

    def _is_the_callers(self, obj: Any) -> bool:
        if type(obj) is Value:
            return self.use is Use.LEFT and obj.kind is Kind.NUMPY and bool(obj.shape)
        if isinstance(obj, enum.IntEnum):
            return self.use is Use.LEFT
        is_mutable = getattr(handler_of(obj), "mutable", False) and not lifetimes.is_outer(obj)
        return self._was_given(obj) or (is_mutable and self.use is Use.LEFT)

    def _was_given(self, obj: Any) -> bool:
        arguments = Inputs.current().arguments
        return arguments is not None and id(obj) in arguments.snapshots and not lifetimes.is_outer(obj)

    def decide(self, obj: Any) -> Any:
        joined = super().decide(obj)
        options = choices.possible(obj)
        own = [part for option in options if self._is_the_callers(option[1]) for part in option]
        if len(options) < 2 or type(joined) is Choice:
            return joined
        orders = [(flag, tuple(option)) for flag, option in options if type(option) is dict]
        if len({keys for _, keys in orders}) > 1:
            joined = _Ordered(_Chosen([part for order in orders for part in order], None), joined)
        if not own:
            return joined
        if (identity := aliases.known_identity(joined)) is not None:
            identity.join_site = JoinSite()  # It is the last resort, and no cause to trace again.
        return _Chosen(own, joined)

    def undecided(self, obj: Any) -> Any:
        """What is left in an argument may differ between paths: the boundary can wait for the flags."""
        choice: Any = markers.as_choice(obj)
        refusal = choice._refusal(self.use)
        if self.use is not Use.LEFT or not isinstance(refusal, ConversionError):
            raise refusal
        self.unless_on_host = self.unless_on_host or refusal.args
        options = [(flag, self(option)) for flag, option in choices.possible(choice)]
        exported = Choice(options, choice.conflict)
        if obj is not choice:
            markers.unsettle(obj, exported)
            exported = obj
        self.done[id(exported)] = exported, exported
        return exported

    def inherited(self, own: Choice, default: Any) -> Any:
        unset = [part for option in choices.possible(own) if option[1] is UNBOUND for part in option]
        return _Chosen(unset, super().inherited(own, default))

    def part(self, part: Any) -> Any:
        if id(part) in self.done and self.done[id(part)][1] is part:
            return part
        if choices.may_be_unbound(part) and self.use is Use.LEFT:
            return self.undecided(part)
        return super().part(part)
