"""Carry the exceptions of a loop in as few values as possible, since XLA runs a kernel for each on every iteration.

An iteration raises at most one. So there is one *code*, which is 0 or says which it was, and what the
exceptions hold shares *slots*.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from autolax._lower import types
from autolax._runtime.staging.effects import Raised
from autolax._runtime.staging.sources import Phi

Arrays = list[Any]


class FirstFailure:
    """`phis` are those of the joined failures `raised`: for each, its flag and then what it holds."""

    def __init__(self, phis: Sequence[Phi], raised: Sequence[Raised]) -> None:
        self.flags = [phi for phi in phis if any(phi.value is flag for flag, _, _ in raised)]
        self.types: list[ShapedArray] = []
        """Those of the code and the slots, if there is any failure."""
        self._slot: dict[Phi, int] = {}
        self._flag: dict[Phi, Phi] = {}
        if phis:
            self.types.append(types.join([flag.type for flag in self.flags], np.dtype(np.int32), False))
        slots: dict[Hashable, int] = {}
        for phi in phis:
            if phi in self.flags:
                flag, used = phi, collections.Counter[ShapedArray]()
                continue
            of = types.join([phi.type], phi.type.dtype, False)
            used[of] += 1
            self._flag[phi], self._slot[phi] = flag, slots.setdefault((of, used[of]), len(self.types))
            self.types += [of] if self._slot[phi] == len(self.types) else []

    def packed(self, outputs: Sequence[Any]) -> Arrays:
        """The code and the slots for an iteration that has these outputs."""
        raised = {flag: flag.on_path(1, outputs) for flag in self.flags}
        found: dict[int, Any] = {0: np.int32(0)}
        for code, flag in enumerate(self.flags, 1):
            found[0] = jnp.where(raised[flag], np.int32(code), found[0])
        for phi, n in self._slot.items():
            held = types.cast(phi.on_path(1, outputs), self.types[n])
            found[n] = jnp.where(raised[self._flag[phi]], held, found[n]) if n in found else held
        return [types.cast(found[n], of) for n, of in enumerate(self.types)]

    def earlier(self, old: Arrays, new: Arrays) -> Arrays:
        """`old`, unless `new` is the first failure. The optimiser knows this form as a reduction."""
        is_first = (new[0] != 0) & (old[0] == 0)
        return [
            types.cast(jnp.where(is_first, *each), of) for *each, of in zip(new, old, self.types, strict=True)
        ]

    def unpacked(self, packed: Arrays) -> dict[Phi, Any]:
        found = {flag: packed[0] == code for code, flag in enumerate(self.flags, 1)}
        found |= {phi: packed[n] for phi, n in self._slot.items()}
        return {phi: types.cast(data, phi.type) for phi, data in found.items()}
