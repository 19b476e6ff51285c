"""`if`, and the expressions that choose: plain Python on a concrete condition, staged on a traced one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from autolax import _runtime as rt
from autolax._errors import Site, site_of_code
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.context import because, here, note
from autolax._runtime.core.stand_in import DEAD
from autolax._runtime.heap import forms
from autolax._runtime.heap.journal import Journal
from autolax._runtime.staging import jumps, merge, staging
from autolax._runtime.staging.jumps import Exit, Variables, Way
from autolax._runtime.values import choices, logic, values
from autolax._runtime.values.logic import Flag, truth

Block = Callable[[], Any]
_LONGEST_NESTED_CHAIN = 4
_NOWHERE = Site("", 0, "")


def branch(
    arms: Sequence[tuple[Flag, Block]],
    reach: Sequence[Any],
    variables: Variables | None = None,
    *,
    label: Any = None,
    earlier: Exit = None,
    noted: Site | bool = False,
) -> Any:
    """Run the arm whose flag is true, where exactly one is. `reach` leads to all that the arms can change.

    With `variables`, the arms are blocks and give exits.
    """
    arms = [arm for arm in arms if arm[0] is not False]
    sure = next((run for flag, run in arms if flag is True), arms[0][1] if len(arms) == 1 else None)
    if sure is not None:
        return sure()
    scope, journal = here.scope, rt.linen.journal_for(*reach)
    paths = []
    for flag, run in arms:
        guard = (
            logic.both(scope.guard if scope.guard is not None else True, flag)
            if flag.is_host
            else scope.guard
        )
        paths.append(
            staging.trace(
                run,
                scope.inner(journal, condition=flag, guard=guard, is_on_host=flag.is_host),
                variables or Variables(),
            )
        )
    merger = merge.Merger(paths, journal, [flag for flag, _ in arms])
    result = merger.merge_paths([path.result for path in paths], "the result" if variables else "this value")
    merger.merge_changes()
    raised = staging.merge_failures(merger)
    cells = {
        k: (s.obj, s.parts[0])
        for k, s in journal.snapshots.items()
        if any(k in p.changed for p in paths) and s.shape is shapes.CELL
    }
    cells |= {
        k: (cell, structure.contents(cell))
        for k, (cell, _, _) in getattr(earlier, "narrowed", {}).items()
        if k not in cells
    }
    became = staging.emit(merger)
    if type(result) is choices.Choice:
        if variables is not None:
            result.narrowed = jumps.narrowing(paths, cells, earlier)
        elif label is not None:
            result.refusal = label
    if noted and scope.root.notes is not None:
        flag = arms[0][0]
        why = "it depends on the index of a staged loop" if flag.is_host else because(flag.origins)
        stored = {c.name: values.describe_type(c.type) for c in merger.columns if c.is_a_variable}
        note(
            became,
            why,
            tuple((stored | _described(cells, journal)).items()),
            noted if isinstance(noted, Site) else None,
        )
    return staging.conclude(paths, raised, result)


def _described(cells: dict[int, Any], journal: Journal) -> dict[str, str]:
    now = {
        journal.snapshots[key].name: structure.contents(cell)
        for key, (cell, _) in cells.items()
        if key in journal.snapshots
    }
    return {name: forms.summary(value) for name, value in now.items() if value is not DEAD}


def either_way(flag: Flag, if_true: Block, if_false: Block, reach: Sequence[Any], **options: Any) -> Any:
    if type(flag) is bool:
        return if_true() if flag else if_false()
    return branch([(flag, if_true), (logic.negate(flag), if_false)], reach, **options)


def _nothing() -> None:
    return None


def if_(test: Any, body: Block, *rest: Any, carry: Collection[str] = (), site: Site | None = None) -> Exit:
    """`rest` has a (test, body) pair for each `elif`, and then the `else` block if there is one."""
    flag = truth(test)
    while type(flag) is bool:
        if here.scope.root.notes is not None and site is not _NOWHERE:
            note("Python", "the condition is static", site=site)
        if flag or not rest or type(rest[0]) is not tuple:
            return body() if flag else rest[0]() if rest else None
        (test, body), rest = rest[0], rest[1:]
        flag, site = truth(test()), site_of_code(test.__code__)
    blocks = [body, *(part[1] if type(part) is tuple else part for part in rest)]
    if len(rest) > _LONGEST_NESTED_CHAIN:
        return _flat_chain([(lambda: flag, body), *rest], carry)

    def otherwise() -> Exit:
        return if_(False, body, *rest, carry=carry, site=_NOWHERE)

    variables = Variables(blocks, carry)
    return either_way(flag, body, otherwise, [body, rest], variables=variables, noted=site or True)


def _flat_chain(clauses: Sequence[Any], carry: Collection[str]) -> Exit:
    """A long chain as one branch after another, each arm jumping to the end, so that nothing nests."""

    def chosen(body: Block) -> Exit:
        return then(body(), lambda: jumps.Jump(Way.ONWARD, carry), variables=Variables())

    def clause(test: Block, body: Block) -> Exit:
        taken = functools.partial(chosen, body)
        site = test.__globals__ is globals() or site_of_code(test.__code__)
        return either_way(truth(test()), taken, _nothing, [body], variables=Variables([body]), noted=site)

    exit = None
    for part in clauses:
        test, body = part if type(part) is tuple else (lambda: True, part)
        exit = then(exit, functools.partial(clause, test, body), variables=Variables([body]))
    return jumps.land(exit, Way.ONWARD)


def then(exit: Exit, block: Block, carry: Collection[str] = (), variables: Variables | None = None) -> Exit:
    """Run `block` on the paths that have not jumped."""
    if exit is None:
        return block()
    flag = jumps.running(exit)
    if flag is False:
        return jumps.jumped(exit)

    def rest() -> Exit:
        jumps.narrow(exit)
        return block()

    variables = variables or Variables([block], carry)
    reach = [block, variables.blocks, [cell for cell, _, _ in exit.narrowed.values()], jumps.jumped(exit)]
    return either_way(flag, rest, lambda: jumps.jumped(exit), reach, variables=variables, earlier=exit)


def if_else(test: Any, if_true: Block, if_false: Block) -> Any:
    return either_way(truth(test), if_true, if_false, [if_true, if_false], noted=True)


def _short_circuit(value: Any, operands: Sequence[Block], stop_at: bool, test: bool) -> Any:
    for position, operand in enumerate(operands, 1):
        flag = truth(value)
        if flag is stop_at:
            return flag if test else value
        if type(flag) is bool:
            value = operand()
            continue
        later = _truth_of(operand) if test else operand
        held = functools.partial(_decided, value, stop_at, test)
        arms = (held, later) if stop_at else (later, held)
        value = either_way(flag, arms[0], arms[1], [operand, value], noted=position == 1)
    return value


def _truth_of(operand: Block) -> Block:
    return lambda: truth(operand())


def _decided(value: Any, outcome: bool, test: bool) -> Any:
    is_flag = type(value) is values.Value and value.kind is values.Kind.PYTHON and value.dtype == bool
    return outcome if test or is_flag else value


def and_(first: Any, *rest: Block, test: bool = False) -> Any:
    """With `test`, only the truth of the result is used."""
    return _short_circuit(first, rest, False, test)


def or_(first: Any, *rest: Block, test: bool = False) -> Any:
    return _short_circuit(first, rest, True, test)


def not_(value: Any) -> Flag:
    return logic.negate(truth(value))


def chain(left: Any, symbol: str, right: Any, *rest: Any) -> Any:
    """`a < b < c`, as `chain(a, "<", b, "<", lambda: c)`."""
    first = rt.comparisons.compare(symbol, left, right)
    return and_(first, lambda: chain(right, rest[0], rest[1](), *rest[2:])) if rest else first


def assert_(test: Any, message: Block | None = None) -> None:
    def fail() -> None:
        raise AssertionError(*([message()] if message else []))

    either_way(truth(test), _nothing, fail, [message], noted=True)
