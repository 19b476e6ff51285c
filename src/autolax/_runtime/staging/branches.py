"""Stage a branch: trace each arm once, join the paths, and go on from the joined state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from autolax._errors import Site
from autolax._runtime.core import dispatch, handlers, nodes, width
from autolax._runtime.core.context import Scope, because, here, note
from autolax._runtime.core.stand_in import DEAD, Flag
from autolax._runtime.heap import abstraction, hooks
from autolax._runtime.heap.lifetimes import TryBlocks
from autolax._runtime.heap.snapshots import EnclosingBlock, HeapSnapshot
from autolax._runtime.staging import emission, joins, jumps, sources, tracing
from autolax._runtime.staging.effects import Deferred
from autolax._runtime.staging.jumps import Exit, Variables
from autolax._runtime.staging.paths import Path
from autolax._runtime.values import logic, markers
from autolax._runtime.values.choices import Choice, Conflict
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.logic import PathCondition
from autolax._runtime.values.values import Value

Block = Callable[[], Any]
Arm = tuple[Flag, Block]


@width.widened
def branch(
    arms: Sequence[Arm],
    reach: Sequence[Any],
    variables: Variables | None = None,
    *,
    conflict: Conflict | None = None,
    earlier: Exit = None,
    noted: Site | bool = False,
) -> Any:
    """Run the one arm whose flag is true. If the flags are traced, trace every arm and join them.

    `reach` leads to all that the arms can change. With `variables`, the arms are blocks of statements and give
    exits, and `earlier` is the exit that the flags come from. `noted` asks for a line in `explain`.
    """
    arms = [arm for arm in arms if arm[0] is not False]
    for flag, block in arms:
        if flag is True or len(arms) == 1:
            return block()
    heap = hooks.snapshot_for(*reach)
    paths = [tracing.trace(arm, _scope_of_arm(flag, heap), variables or Variables()) for flag, arm in arms]
    _forget_unseen(paths, heap)
    join = joins.Join(paths, heap, [flag for flag, _ in arms])
    result = join.join_paths([path.result for path in paths], "the result" if variables else "this value")
    join.join_changes()
    raised, deferred = join.join_failures(), join.join_deferred()
    changed = (each for key, each in heap.snapshots.items() if any(key in path.changed for path in paths))
    cells = {id(each.obj): (each.obj, each.children[0]) for each in changed if each.handler is handlers.CELL}
    for key, narrowed in jumps.narrowed_by(earlier).items():
        cells.setdefault(key, (narrowed.cell, nodes.contents(narrowed.cell)))
    became = emission.emit(join)
    if type(result) is Choice:
        if variables is not None:
            result.narrowed = jumps.narrowing(paths, cells, earlier)
        elif conflict is not None:
            result.conflict = conflict
    if noted and here.scope.root.notes is not None:
        flag = arms[0][0]
        why = "it depends on the index of a staged loop" if flag.is_host else because(flag.origins)
        snapshots = (heap.snapshots[key] for key in cells if key in heap.snapshots)
        now = {snapshot.name: nodes.contents(snapshot.obj) for snapshot in snapshots}
        carried = sources.described(join.phis)
        carried |= {name: abstraction.summary(value) for name, value in now.items() if value is not DEAD}
        note(became, why, tuple(carried.items()), noted if isinstance(noted, Site) else None, flag.origins)
    Deferred.current().extend(deferred)
    for obj in join.unsettled:
        dispatch.pack_on_every_path(obj)
    return tracing.conclude(raised, result)


def _forget_unseen(paths: Sequence[Path], heap: HeapSnapshot) -> None:
    """Settle a list that a `try` has filled in part only on paths that raise again, if no one can see that."""
    raising = [path for path in paths if abstraction.is_dead(path.result)]
    if not 0 < len(raising) < len(paths):
        return
    unsettled = {key: each.obj for key, each in heap.snapshots.items() if markers.is_unsettled(each.obj)}
    if not unsettled:
        return
    left = [
        x for path in raising for x in (*path.contents.values(), *(error for _, error, _ in path.failures))
    ]
    kept = (part.obj for x in left for part in abstraction.walk(x) if type(part) is abstraction.Keep)
    observed = (obj for observer in TryBlocks.current().observers for obj in observer.seen.values())
    for key in unsettled.keys() - hooks.snapshot_for(*kept, *observed).seen.keys():
        for path in raising:
            path.unseen.add(key)
            path.changed[key] = unsettled[key]


def _scope_of_arm(flag: Value, heap: HeapSnapshot) -> Scope:
    block, loops = replace(EnclosingBlock.current(), heap=heap), EnclosingLoops.current()
    if flag.is_host:
        loops = replace(loops, guard=logic.both(loops.guard, flag))
    else:
        loops = replace(loops, is_static=False)
    return here.scope.inner(block, PathCondition.current().narrowed(flag), loops)


def either_way(flag: Flag, if_true: Block, if_false: Block, reach: Sequence[Any], **options: Any) -> Any:
    if type(flag) is bool:
        return if_true() if flag else if_false()
    return branch([(flag, if_true), (logic.negate(flag), if_false)], reach, **options)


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
    reach = [block, variables.blocks, [each.cell for each in exit.narrowed.values()], jumps.jumped(exit)]
    return either_way(flag, rest, lambda: jumps.jumped(exit), reach, variables=variables, earlier=exit)


def throw(error: BaseException) -> None:
    raise error


def fail_unless(flag: Flag, error: Exception) -> None:
    either_way(flag, lambda: None, lambda: throw(error), [])
