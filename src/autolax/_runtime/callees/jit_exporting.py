"""What leaves a call that `jax.jit` traces on copies of its arguments.

The boundary takes it up again after each call, on the host. So a list may stay stacked until then, and a
choice may be left open.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.callees.exporting import IN_AN_ARGUMENT, Exporter
from autolax._runtime.control import outer_state
from autolax._runtime.state import aliases, choices, markers, shapes, structure, values
from autolax._runtime.state.context import OUTSIDE, here


class _Chosen(structure.Composite):
    """One of the caller's own objects if its flag is true. Otherwise, or under an outer trace, it is `copy`."""

    __slots__ = ("copy", "options")

    def __init__(self, options: Sequence[Any], copy: Any) -> None:
        self.options, self.copy = options, copy
        """Each flag, followed by its object."""

    def take_apart(self) -> tuple[Hashable, structure.Parts]:
        return None, [*self.options, self.copy]

    @classmethod
    def put_together(cls, layout: Any, parts: structure.Parts) -> Any:
        *options, copy = parts
        if here.scope is not OUTSIDE:
            return cls(options, copy)
        pairs = zip(options[::2], options[1::2], strict=True)
        return next((obj for flag, obj in pairs if not values.is_abstract(flag) and flag), copy)


class JitExporter(Exporter):
    def items(self, obj: Any) -> Any:
        return obj

    def _array(self, box: values.Value) -> Any:
        is_computed = id(box) not in self._originals and not box.is_host
        if is_computed and self.use == IN_AN_ARGUMENT and box.kind is values.Kind.NUMPY and box.shape:
            return box  # The boundary makes it a NumPy array again, which the next `+=` will change in place.
        return super()._array(box)

    def force(self, obj: Any) -> Any:
        if self.use == IN_AN_ARGUMENT and self._may_be_the_callers(obj):
            aliases.ask_to_keep_apart(aliases.identity_of(obj))
        return super().force(obj)

    def _may_be_the_callers(self, obj: Any) -> bool:
        """Whether `obj` is a merged copy of something that is changed in place, and that the caller has."""
        identity = aliases.known_identity(obj)
        if identity is None or identity.maker.merge is None:
            return False
        if type(obj) is values.Value:
            given = (box for _, box in here.scope.boxes.values() if id(box) in self._originals)
            return obj.kind is values.Kind.NUMPY and any(box.identity in identity.peers for box in given)
        is_plain = isinstance(shapes.shape_of(obj), shapes.Instance) and not shapes.is_pytree(type(obj))
        return is_plain and any(map(self._is_the_callers, aliases.known_peers(obj)))

    def _is_the_callers(self, obj: Any) -> bool:
        arguments = here.scope.root.arguments
        if type(obj) is values.Value:
            return self.use == IN_AN_ARGUMENT and id(obj) in self._originals and bool(obj.shape)
        return arguments is not None and id(obj) in arguments.snapshots and not outer_state.is_outer(obj)

    def decide(self, obj: Any) -> Any:
        merged = super().decide(obj)
        options = choices.possible(obj) if type(obj) is choices.Choice else []
        own = [part for option in options if self._is_the_callers(option[1]) for part in option]
        if not own or len(options) == 1 or type(merged) is choices.Choice:
            return merged
        if (identity := aliases.known_identity(merged)) is not None:
            identity.maker = aliases.Maker()  # It is the last resort, and no cause to trace again.
        return _Chosen(own, merged)

    def undecided(self, obj: Any) -> Any:
        """What is left in an argument may differ between paths: the boundary can wait for the flags."""
        choice: Any = obj if type(obj) is choices.Choice else markers.alternatives(obj)
        refusal = choice._refusal(self.use)
        if self.use != IN_AN_ARGUMENT or not isinstance(refusal, ConversionError):
            raise refusal
        self.unless_on_host = self.unless_on_host or refusal.args
        options = [(flag, self(option)) for flag, option in choices.possible(choice)]
        exported = choices.Choice(options, choice.refusal)
        if obj is not choice:
            markers.unsettle(obj, exported)
            exported = obj
        self.done[id(exported)] = exported, exported
        return exported

    def part(self, part: Any) -> Any:
        if id(part) in self.done and self.done[id(part)][1] is part:
            return part
        if choices.may_be_unbound(part) and self.use == IN_AN_ARGUMENT:
            return self.undecided(part)
        return super().part(part)
