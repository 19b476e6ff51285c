"""The first trace of a loop's body is a draft: it serves to find the types of what is carried, and never runs.

The branches and loops in it need not be compiled, and only stand for their results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jax.core import ShapedArray
from jax.extend.core import Primitive

from autolax._lower.types import filler
from autolax._runtime.core.context import CallState

_results: Any = Primitive("autolax_draft")
_results.multiple_results = True
_results.def_abstract_eval(lambda *, types: types)
_results.def_impl(lambda *, types: list(map(filler, types)))  # For `jax.ensure_compile_time_eval`.


class Omissions(CallState):
    count = 0
    """How many branches and loops drafts have left out."""


def results(types: Sequence[ShapedArray]) -> list[Any]:
    Omissions.current().count += 1
    return list(_results.bind(types=tuple(types)))
