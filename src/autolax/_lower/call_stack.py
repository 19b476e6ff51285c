"""Run a recursive function as a loop over a program counter and a stack of frames.

The method is that of Radul et al., "Automatically Batching Control-Intensive Programs for Modern Accelerators". Each
iteration runs blocks, in the order of the program, up to a call, a return or the end of a loop's body. A frame holds
only what is read after the call, so an array that the calls hand on, or only read, is never stacked.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Literal, Primitive, Var, jaxprs_in_params

from autolax._lower import branch, inlining, wide_call
from autolax._lower.basic_blocks import Block, Blocks, Registers
from autolax._lower.edit import print_effects
from autolax._lower.types import filler
from autolax._lower.while_loop import while_loop
from autolax._optimize.arrays import Arrays, convert_all
from autolax._tracing import jaxpr_of

_RETURNED = -1
_COUNTER = ShapedArray((), np.int32)

_call_p: Any = Primitive("autolax_recursive_call")
_call_p.multiple_results = True
# With an effect, nothing moves it, drops it or batches the loop around it.
_call_p.def_effectful_abstract_eval(lambda _, *state, of: (state, print_effects(False)))


def call(of: object, go: Any, state: Arrays) -> Arrays:
    """Where `go` holds, the state after the function that `run` is given for `of` has been called on `state`."""
    return list(_call_p.bind(jnp.asarray(go), *state, of=of))


def run(
    of: object, function: Callable[..., Arrays], go: Any, state: Arrays, *, depth: int, optimize: bool
) -> Arrays:
    """Where `go` holds, `function(*state)`, which may `call` itself to this depth.

    It gives the next state, and may give more: a code, and details of a failure. A code other than 0 ends every call.
    """

    def is_call(eqn: JaxprEqn) -> bool:
        return eqn.primitive is _call_p and eqn.params["of"] is of

    def has_call(eqn: JaxprEqn) -> bool:
        inside = (each for jaxpr in jaxprs_in_params(eqn.params) for each in jaxpr.eqns)
        return bool(eqn.effects) and (is_call(eqn) or any(map(has_call, inside)))

    whole, open_calls = jaxpr_of(function, *state), partial(inlining.flattened, wanted=has_call)
    flat = jaxpr_of(lambda *state: inlining.evaluate(whole, state, open_calls), *state)
    machine = _Machine(Blocks(flat.jaxpr, is_call, has_call), flat, optimize)
    return convert_all(wide_call.lane_by_lane(partial(machine.run, depth), go, *state), flat.out_avals)


def _strong(of: Any) -> ShapedArray:
    return of.update(weak_type=False)  # type: ignore[no-any-return]


class _Machine:
    """Its registers are those of the variables, then the slots of one frame, the failure and the program counter."""

    def __init__(self, blocks: Blocks, flat: Any, optimize: bool) -> None:
        self.blocks, self.registers, self.optimize = blocks, Registers(blocks), optimize
        self.constants = dict(zip(flat.jaxpr.constvars, flat.consts, strict=True))
        self.types, self.size = list(map(_strong, self.registers.types)), len(flat.in_avals)
        self.slots: dict[tuple[ShapedArray, int], int] = {}
        self.resume_at = self._slots([Var(_COUNTER)], first=-1)[0]
        self.saved = {
            b: dict(zip(b.live, self._slots(list(b.live)), strict=True))
            for b in blocks[1:]
            if b in self.registers.entered
        }
        *self.failure, self.counter = self._new([*flat.out_avals[self.size :], _COUNTER])
        # The other registers are written before they are read, on every iteration.
        repeated = (t for n, b in enumerate(blocks) for t in b.targets if blocks.index(t) <= n)
        in_loops = (self.registers[var] for block in repeated for var in (*block.live, *block.params))
        self.carried = list(dict.fromkeys([*range(self.size), *self.failure, self.counter, *in_loops]))

    def _new(self, types: Sequence[ShapedArray]) -> range:
        self.types += map(_strong, types)
        return range(len(self.types) - len(types), len(self.types))

    def _slots(self, variables: Sequence[Var], first: int = 0) -> list[int]:
        """The calls share the slots of each type."""
        found, used = [], collections.Counter[ShapedArray]()
        for of in (_strong(var.aval) for var in variables):
            if (key := (of, first + used[of])) not in self.slots:
                (self.slots[key],) = self._new([of])
            used[of] += 1
            found.append(self.slots[key])
        return found

    def run(self, depth: int, go: jax.Array, *state: jax.Array) -> Arrays:
        first = [*state, *(filler(self.types[n]) for n in self.carried[self.size :])]
        first = convert_all(first, [self.types[n] for n in self.carried])
        stacks = [jnp.zeros((depth, *of.shape), of.dtype) for of, _ in self.slots]
        last = while_loop(self._iteration, go, [*first, *stacks, jnp.int32(0)])
        return last[: self.size + len(self.failure)]

    def _iteration(self, _: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        *stacks, top = carry[len(self.carried) :]
        held = dict(zip(self.carried, carry, strict=False))
        held |= {n: _row(stack, top) for n, stack in zip(self.slots.values(), stacks, strict=True)}
        held[self.counter] = jnp.where(
            held[self.counter] == _RETURNED, held[self.resume_at], held[self.counter]
        )
        for position, block in enumerate(self.blocks):
            held |= self._if_current(block, position, held)
        has_called, has_returned = held[self.counter] == 0, held[self.counter] == _RETURNED
        go = ~(has_returned & ((top == 0) | (held[self.failure[0]] != 0 if self.failure else False)))
        frames = zip(stacks, self.slots.values(), strict=True)
        stacks = [
            lax.dynamic_update_index_in_dim(x, held[n], top, 0, allow_negative_indices=False)
            for x, n in frames
        ]
        return go, [*map(held.__getitem__, self.carried), *stacks, top + has_called - has_returned]

    def _if_current(self, block: Block, position: int, held: dict[int, Any]) -> dict[int, Any]:
        """The registers that a block writes, as they are after its turn."""

        def get(n: int) -> Any:
            return held[n] if n in held else filler(self.types[n])

        written: list[int] = []

        def busy() -> Arrays:
            changes = {n: x for n, x in self._run(block, get).items() if x is not held.get(n)}
            written.extend(changes)
            return convert_all(changes.values(), [self.types[n] for n in changes])

        traced = jaxpr_of(busy)
        arms = [lambda: list(map(get, written)), lambda: inlining.evaluate(traced, (), inlining.bind)]
        outs, _ = branch.switch(held[self.counter] == position, arms, optimize=self.optimize)
        return dict(zip(written, outs, strict=True))

    def _run(self, block: Block, get: Callable[[int], Any]) -> dict[int, Any]:
        registers = self.registers
        if block in registers.entered:
            places = {var: n for n, var in enumerate(block.params)} | self.saved.get(block, {})
        else:
            places = {var: registers[var] for var in (*block.params, *block.live)}
        env = self.constants | {var: get(n) for var, n in places.items()}

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else env[atom]

        for eqn in block.eqns:
            env.update(zip(eqn.outvars, inlining.in_context(eqn, list(map(read, eqn.invars))), strict=True))
        operands, targets = list(map(read, block.operands)), list(map(self.blocks.index, block.targets))
        if not targets:
            return dict(zip([*range(self.size), *self.failure], operands, strict=True)) | {
                self.counter: _RETURNED
            }
        if block.is_call:
            changes = {n: env[var] for var, n in self.saved[block.targets[0]].items()} | dict(
                enumerate(operands)
            )
            return changes | {
                self.resume_at: targets[0],
                self.counter: jnp.where(read(block.index), 0, targets[0]),
            }
        changes = {registers[var]: env[var] for target in block.targets for var in target.live}
        changes |= dict(zip(map(registers.__getitem__, block.targets[0].params), operands, strict=True))
        picked = targets[0] if len(targets) == 1 else lax.select_n(read(block.index), *map(np.int32, targets))
        return changes | {self.counter: picked}


def _row(stack: jax.Array, top: jax.Array) -> Any:
    return lax.dynamic_index_in_dim(stack, top, 0, False, allow_negative_indices=False)
