"""Variables that a block cannot simply name: those that may be unbound, and those of another frame."""

from __future__ import annotations

from typing import Any

from autolax._runtime.core import nodes
from autolax._runtime.core.context import CallState
from autolax._runtime.core.stand_in import UNBOUND
from autolax._runtime.staging import branches
from autolax._runtime.values import choices, logic
from autolax._runtime.values.choices import Choice


class Frames(CallState, list[Any]):
    """The calls of converted functions that have not returned, outermost first."""


def read(thunk: Any, *, free: bool = False) -> Any:
    """A variable that may be unbound, given as a lambda that reads it. If `free`, it is an outer function's."""
    value = nodes.contents(thunk.__closure__[0])
    if value is not UNBOUND and type(value) is not Choice:
        return value
    problem = f"variable '{thunk.__code__.co_freevars[0]}' where it is not associated with a value"
    if free:
        return bound_part(value, NameError(f"cannot access free {problem} in enclosing scope"))
    return bound_part(value, UnboundLocalError(f"cannot access local {problem}"))


def bound_part(value: Any, error: Exception) -> Any:
    """`value` where it is bound. On the other paths `error` is raised."""
    options = choices.possible(value)
    bound = [option for option in options if option[1] is not UNBOUND]
    unbound = logic.any_of(flag for flag, option in options if option is UNBOUND) if bound else True
    branches.either_way(unbound, lambda: branches.throw(error), lambda: None, [])
    return bound[0][1] if len(bound) == 1 else Choice(bound, value.conflict)


def assign(thunk: Any, value: object) -> Any:
    """`name := value` from inside a lambda, given a lambda that reads the name."""
    if thunk.__closure__:
        thunk.__closure__[0].cell_contents = value
    else:
        thunk.__globals__[thunk.__code__.co_names[0]] = value
    return value


def in_frame(function: Any, variables: Any, *args: Any) -> Any:
    """`locals()`, `eval(text)` and their kin, given a lambda that reads all the function's variables."""
    cells = zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
    visible = {name: value for name, cell in cells if (value := nodes.contents(cell)) is not UNBOUND}
    if function in (eval, exec):
        return function(*args, variables.__globals__, visible)
    return sorted(visible) if function is dir else visible
