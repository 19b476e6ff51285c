"""A function's jaxpr as basic blocks, cut at its recursive calls, and the registers that hold its variables.

A branch or a loop with no such call inside stays one equation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params

from autolax._lower import inlining
from autolax._lower.jaxprs import remembered, type_of


@dataclass(eq=False)
class Block:
    """It ends by handing `operands` to the one of `targets` that `index` picks, or with no target by returning them.

    If `is_call`, the function is called on the operands first, provided that `index` is true, and the target gets
    the results.
    """

    params: list[Var]
    eqns: list[JaxprEqn] = field(default_factory=list)
    targets: list[Block] = field(default_factory=list)
    index: Any = None
    operands: list[Any] = field(default_factory=list)
    is_call: bool = False
    live: dict[Var, None] = field(default_factory=dict)
    """The variables of earlier blocks that are read from here on, in a fixed order."""


class Blocks(list[Block]):
    """The blocks of a flattened jaxpr, in the order of the program. Its `constvars` are in scope everywhere."""

    def __init__(
        self, jaxpr: Jaxpr, is_call: Callable[[JaxprEqn], bool], has_call: Callable[[JaxprEqn], bool]
    ):
        super().__init__([Block(list(jaxpr.invars))])
        self._is_call, self._has_call = is_call, has_call
        results = self._add(jaxpr, [*jaxpr.constvars, *jaxpr.invars])
        self[-1].operands = results
        self._find_live(set(jaxpr.constvars))

    def _add(self, jaxpr: Any, args: Sequence[Any]) -> list[Any]:
        """Add the equations, with variables of their own, since one jaxpr may be used in two places."""
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        names = dict(zip((*jaxpr.constvars, *jaxpr.invars), args, strict=True))

        def renamed(atoms: Iterable[Any]) -> list[Any]:
            return [names[atom] if isinstance(atom, Var) else atom for atom in atoms]

        for eqn in jaxpr.eqns:
            operands, results = renamed(eqn.invars), [Var(var.aval) for var in eqn.outvars]
            names.update(zip(eqn.outvars, results, strict=True))
            if self._is_call(eqn):
                self[-1].is_call, self[-1].index = True, operands[0]
                self._go_on(Block(results), operands[1:])
            elif not self._has_call(eqn):
                self[-1].eqns.append(eqn.replace(invars=operands, outvars=results))
            elif eqn.primitive.name == "cond":
                self._add_branch(eqn.params["branches"], operands, Block(results))
            else:
                self._add_loop(*inlining.parts_of_while(eqn.params, operands, self._add), results)
        return renamed(jaxpr.outvars)

    def _go_on(self, block: Block, operands: Sequence[Any]) -> None:
        self._jump(block, operands)
        self.append(block)

    def _jump(self, block: Block, operands: Sequence[Any]) -> None:
        self[-1].targets, self[-1].operands = [block], list(operands)

    def _add_branch(self, arms: Sequence[Any], operands: Sequence[Any], after: Block) -> None:
        fork = self[-1]
        fork.index = operands[0]
        for arm in arms:
            fork.targets.append(start := Block([]))
            self.append(start)
            self._jump(after, self._add(arm, operands[1:]))
        self.append(after)

    def _add_loop(self, test: Any, body: Any, first: Sequence[Any], state: list[Var]) -> None:
        self._go_on(header := Block(state), first)
        goes_on = test(state)
        self[-1].index, self[-1].targets = goes_on, [after := Block([]), start := Block([])]
        self.append(start)
        self._jump(header, body(state))
        self.append(after)

    def _find_live(self, everywhere: set[Var]) -> None:
        has_changed = True
        while has_changed:
            has_changed = False
            for block in reversed(self):
                read = [*(x for eqn in block.eqns for x in eqn.invars), block.index, *block.operands]
                own = everywhere.union(block.params, *(eqn.outvars for eqn in block.eqns))
                later = (var for target in block.targets for var in target.live)
                live = dict.fromkeys(x for x in (*read, *later) if isinstance(x, Var) and x not in own)
                has_changed |= len(live) > len(block.live)
                block.live = live


class Registers(dict[Var, int]):
    """The register of each variable that goes from one block to another. The first ones pass arguments and results.

    An array takes the register of the one that it is an update of, so that XLA can store into it in place.
    """

    def __init__(self, blocks: Blocks) -> None:
        super().__init__()
        self.types = [var.aval for var in blocks[0].params]
        self.entered = {blocks[0], *(block.targets[0] for block in blocks if block.is_call)}
        """The blocks whose parameters arrive in the first registers."""
        self._wanted: dict[Any, int | None] = {}
        for block in blocks:
            self._add(block)

    def _add(self, block: Block) -> None:
        if block in self.entered:
            self._wanted.update((var, n) for n, var in enumerate(block.params))
        for eqn in block.eqns:
            self._wanted |= {
                var: self._home(_updated_operand(eqn, var)) for var in eqn.outvars if type_of(var).shape
            }
        if block.is_call:
            return
        needed = [var for target in block.targets for var in target.live]
        for target in block.targets:
            for var, operand in zip(target.params, block.operands, strict=True):
                self._wanted.setdefault(var, self._home(operand) if type_of(var).shape else None)
            needed += target.params
        for var in needed:
            if var not in self:
                register = self._wanted.get(var)
                if register is None or register in map(self.get, needed):
                    register = len(self.types)
                    self.types.append(var.aval)
                self[var] = register

    def _home(self, atom: Any) -> int | None:
        return self.get(atom, self._wanted.get(atom)) if isinstance(atom, Var) else None


def _updated_operand(eqn: JaxprEqn, var: Var) -> Any:
    """The operand that a result is likely to be an update of, or None."""
    alike = [x for x in eqn.invars if type_of(x).strip_weak_type() == type_of(var).strip_weak_type()]
    for inner in jaxprs_in_params(eqn.params) if len(alike) > 1 else ():
        is_aligned = len(inner.outvars) == len(eqn.outvars)
        if is_aligned and (n := updated_input(inner, eqn.outvars.index(var))) is not None:
            return next((x for x in alike if x is eqn.invars[n - len(inner.invars)]), None)
    return next(iter(alike), None)


@remembered
def updated_input(jaxpr: Jaxpr, output: int) -> int | None:
    """The position of the input that an output is likely to be an update of."""
    makers, var = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}, jaxpr.outvars[output]
    while isinstance(var, Var) and var in makers:
        var = _updated_operand(makers[var], var)
    return next((n for n, each in enumerate(jaxpr.invars) if each is var), None)
