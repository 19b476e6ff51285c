"""`range`, `zip`, `enumerate` and their kin, which give sequences that a loop can be staged over."""

from __future__ import annotations

import builtins
import itertools
import operator
from dataclasses import replace
from typing import Any

import jax

from autolax._runtime.core import dispatch
from autolax._runtime.core.stand_in import Indexed, StandIn
from autolax._runtime.heap import aliases, snapshots
from autolax._runtime.loops import loop_options, sequences
from autolax._runtime.ops import conversions, ranges
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.ops.ranges import Range
from autolax._runtime.staging import branches
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import markers
from autolax._runtime.values.markers import is_open


def range_(*args: Any) -> Any:
    if not any(isinstance(arg, StandIn) or jax.export.is_symbolic_dim(arg) for arg in args) or len(args) > 3:
        return range(*args)
    return _traced_range(*args)


@operation(operands=None)
def _traced_range(*args: Any) -> Any:
    bounds = [conversions.index(arg) for arg in args]
    if all(type(bound) is int for bound in bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    branches.either_way(truth(step == 0), lambda: range(0, 0, 0), lambda: None, [])
    return Range(start, stop, step)


def _sources(iterables: Any, always: bool = False) -> tuple[list[Indexed], loop_options.Options] | None:
    """The iterables as sources, if they all can be and it may pay."""
    plain = [loop_options.unhinted(iterable) for iterable in iterables]
    found = [
        sequences.indexed(value)
        for value, _ in plain
        if type(value) is not sequences.Rows or _is_temporary(value)
    ]
    sources = [source for source in found if source is not None]
    options = next((o for _, o in plain if o is not loop_options.NO_OPTIONS), loop_options.NO_OPTIONS)
    if len(sources) < len(plain) or not (always or all(source.worth_staging for source in sources)):
        return None
    for value, _ in plain:
        if type(value) is sequences.Rows:
            sequences.hand_over(value)
    return sources, options


def _is_temporary(rows: sequences.Rows) -> bool:
    return rows.position == 0 and not snapshots.is_from_before_the_block(rows)


def _shortest(lengths: list[Any]) -> Any:
    finite = [length for length in lengths if length is not None]
    if any(jax.export.is_symbolic_dim(length) for length in finite):
        return finite[0] if len(finite) == 1 else jax.core.min_dim(finite[0], _shortest(finite[1:]))
    return dispatch.call(min)(finite) if finite else None


def zip_(*iterables: Any, strict: bool = False) -> Any:
    if any(map(is_open, iterables)):
        return resolve(lambda *each: tuple(zip_(*each, strict=strict)), *iterables)
    found = _sources(iterables) if len(set(map(id, iterables))) == len(iterables) else None
    if found is None or (
        strict and len({s.length if type(s.length) is int else id(s) for s in found[0]}) > 1
    ):
        return zip(*map(iterate, iterables), strict=strict)
    sources, options = found
    reach = tuple(part for source in sources for part in source.reach)
    length = _shortest([source.length for source in sources])
    return sequences.Rows(
        Indexed(length, lambda iteration: tuple(source.item(iteration) for source in sources), reach), options
    )


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if is_open(iterable):
        return resolve(lambda items: tuple(enumerate_(items, start)), iterable)
    found = _sources([iterable])
    if found is None:
        counter = (start + n for n in itertools.count()) if isinstance(start, StandIn) else None
        return (
            zip(counter, iterate(iterable), strict=False) if counter else enumerate(iterate(iterable), start)
        )
    (source,), options = found
    return sequences.Rows(
        replace(
            source, item=lambda iteration: (ranges.progression(start, 1, iteration), source.item(iteration))
        ),
        options,
    )


def reversed_(sequence: Any) -> Any:
    found = None if type(sequence) is sequences.Rows else _sources([sequence])
    if found is None:
        if is_open(sequence):
            return resolve(lambda items: tuple(reversed_(items)), sequence)
        aliases.will_read(sequence)
        return reversed(markers.spelled_out(sequence))
    (source,), options = found
    return sequences.Rows(
        replace(source, item=lambda iteration: source.item(source.length - 1 - iteration)), options
    )


def count(start: Any = 0, step: Any = 1) -> Any:
    if any(isinstance(x, float) for x in (start, step)):
        return itertools.count(start, step)
    return sequences.Rows(
        Indexed(None, lambda iteration: ranges.progression(start, step, iteration)), loop_options.NO_OPTIONS
    )


def map_(function: Any, *iterables: Any, **options: Any) -> Any:
    found = None if options or not iterables else _sources(iterables, always=True)
    apply = dispatch.call(function)
    if found is None:
        return builtins.map(apply, *map(iterate, iterables), **options)
    sources, hints = found
    reach = (function, *(part for source in sources for part in source.reach))
    length = _shortest([source.length for source in sources])
    return sequences.Rows(
        Indexed(
            length,
            lambda iteration: apply(*(source.item(iteration) for source in sources)),
            reach,
            any(s.worth_staging for s in sources),
        ),
        hints,
    )


def pairwise(iterable: Any) -> Any:
    found = None if type(iterable) is sequences.Rows else _sources([iterable])
    if found is None or type(found[0][0].length) is not int:
        return itertools.pairwise(iterate(iterable))
    (source,), options = found
    pairs = replace(
        source, length=max(source.length - 1, 0), item=lambda t: (source.item(t), source.item(t + 1))
    )
    return sequences.Rows(pairs, options)


def product(*iterables: Any, repeat: int = 1) -> Any:
    found = None if any(type(x) is sequences.Rows for x in iterables) else _sources(iterables)
    if found is None or any(type(source.length) is not int for source in found[0]):
        return itertools.product(*map(iterate, iterables), repeat=repeat)
    sources = found[0] * repeat
    strides = list(itertools.accumulate([s.length for s in reversed(sources)], operator.mul, initial=1))

    def item(iteration: Any) -> Any:
        return tuple(
            s.item(iteration // stride % s.length) for s, stride in zip(sources, strides[-2::-1], strict=True)
        )

    return sequences.Rows(
        Indexed(strides[-1], item, tuple(part for s in sources for part in s.reach)), found[1]
    )
