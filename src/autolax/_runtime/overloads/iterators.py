"""`range`, `zip`, `enumerate` and their kin, which give sequences that a loop can be staged over."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch
from autolax._runtime.core.context import here, tick
from autolax._runtime.core.retrace import Refusal, RetraceHints
from autolax._runtime.core.stand_in import Indexed, StandIn
from autolax._runtime.heap import aliases, opaque, snapshots
from autolax._runtime.loops import lazy, sequences
from autolax._runtime.loops.generators import Generator
from autolax._runtime.loops.loop_options import NO_OPTIONS, Options, unhinted
from autolax._runtime.loops.sequences import Rows
from autolax._runtime.ops import conversions, packed_mappings
from autolax._runtime.ops.iterables import Live, can_change_size, iterate, len_, will_be_resized
from autolax._runtime.ops.ranges import Range, progression
from autolax._runtime.staging import branches
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.markers import is_open

_ARRANGEMENTS = (itertools.combinations, itertools.combinations_with_replacement, itertools.permutations)
_MOST_ARRANGEMENTS = 1_000_000
_REREADING = "reading each item of `pairwise` twice"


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


def _sources(iterables: Sequence[object], always: bool = False) -> tuple[list[Indexed], Options] | None:
    """Each iterable as an `Indexed`, with the options of `autolax.loop`. None if a loop should not be staged."""
    plain = list(map(unhinted, iterables))
    found = [
        sequences.indexed(value) for value, _ in plain if type(value) is not Rows or _is_temporary(value)
    ]
    sources = [source for source in found if source is not None]
    if len(sources) < len(plain) or not (always or all(source.worth_staging for source in sources)):
        return None
    for value, _ in plain:
        if type(value) is Rows:
            sequences.hand_over(value)
    return sources, next((options for _, options in plain if options is not NO_OPTIONS), NO_OPTIONS)


def _is_temporary(rows: Rows) -> bool:
    return rows.position == 0 and not snapshots.is_from_before_the_block(rows)


def _shortest(lengths: list[Any]) -> Any:
    finite = [length for length in lengths if length is not None]
    if any(jax.export.is_symbolic_dim(length) for length in finite):
        return finite[0] if len(finite) == 1 else jax.core.min_dim(finite[0], _shortest(finite[1:]))
    return dispatch.call(min)(finite) if finite else None


def _reach(sources: list[Indexed]) -> tuple[object, ...]:
    return tuple(obj for source in sources for obj in source.reach)


def _zipped(sources: list[Indexed]) -> Indexed:
    length = _shortest([source.length for source in sources])
    check = next((source.check for source in sources if source.length is not None), None)
    return Indexed(
        length, lambda i: tuple(source.item(i) for source in sources), _reach(sources), check=check
    )


def _differs(*iterables: Any) -> bool:
    """Whether one is a choice. An iterator cannot leave the arm that made it, so a generator has to stand for it."""
    return any(markers.as_choice(x) is not None for x in iterables)


def _has_generator(*iterables: Any) -> bool:
    return Generator in map(type, iterables)


def _lazily(function: Any, *args: Any) -> Any:
    return dispatch.convert(function)(*args)


def _picking(original: Any, function: Any, test: Any, items: Any, /) -> Any:
    """`filter`, `filterfalse`, `takewhile` or `dropwhile`."""
    if here.scope.root.staging and (_has_generator(items) or sequences.indexed(items) is not None):
        return _lazily(function, test, items)
    return original(test and dispatch.call(test), iterate(items))


def _not_converted(function: Any, *args: Any) -> Any:
    opaque.check_not_hidden(*args)
    return function(*(markers.spelled_out(values.boxed(x)) for x in args))


def islice(items: Any, /, *ends: Any) -> Any:
    if not (_has_generator(items) or any(map(values.is_dynamic, ends))):
        return itertools.islice(iterate(items), *ends)
    itertools.islice((), *map(values.dummy, ends))  # This raises for a static bound that is wrong.
    given = [conversions.index(x) if values.is_numeric(x) else x for x in ends]
    for x in filter(values.is_dynamic, given):
        fix = "Keep its bounds at 0 or more, and its step at 1 or more."
        raise_if(
            x < (len(given) == 3 and x is given[2]),
            ConversionError("`islice` gets a number that is too small", fix),
        )
    part = slice(*given)
    return _lazily(
        lazy.islice,
        items,
        0 if part.start is None else part.start,
        part.stop,
        1 if part.step is None else part.step,
    )


def chain(*iterables: Any) -> Any:
    if _has_generator(*iterables) or any(map(is_open, iterables)):
        return _lazily(lazy.chain, iterables)
    return _not_converted(itertools.chain, *iterables)


def compress(data: Any, selectors: Any) -> Any:
    if not here.scope.root.staging:
        return _not_converted(itertools.compress, data, selectors)
    return _lazily(lazy.compress, zip_(data, selectors))


def cycle(items: Any, /) -> Any:
    is_plain = type(items) in (list, tuple, range) and not is_open(items) and here.scope.root.staging
    if not (is_plain and items and all(map(values.is_number, items))):
        return _not_converted(itertools.cycle, items)
    saved = tuple(items)
    # The original would see a change that is made before it has been round once.
    aliases.freeze([items], Refusal("this changes a list that was given to `cycle`", "Give it a copy."))
    return Rows(Indexed(None, lambda i: dispatch.get_item(saved, i % len(saved))), NO_OPTIONS)


def _as_generator(items: Any) -> Any:
    if _has_generator(items):
        return items
    return _lazily(lazy.by_position if _differs(items) else lazy.each, items)


def iter_(items: Any, /, *sentinel: Any) -> Any:
    if sentinel or hasattr(type(items), "__next__"):
        return iter(items, *sentinel)
    if (is_open(items) and isinstance(markers.behind(items), dict)) or type(items) is packed_mappings.View:
        return _lazily(lazy.entries, items, len_(items))
    return _lazily(lazy.by_position, items) if type(items) is list and is_open(items) else iterate(items)


def zip_(*iterables: Any, strict: bool = False) -> Any:
    if _has_generator(*iterables) or _differs(*iterables):
        others = tuple(map(_as_generator, iterables[1:]))
        return _lazily(lazy.zip_, iterables[0], others, strict)
    iterators = [id(each) for each, _ in map(unhinted, iterables) if type(each) is Rows]
    if iterables and len(set(iterators)) == len(iterators) and (found := _sources(iterables)):
        sources, options = found
        if not strict or len({s.length if type(s.length) is int else id(s) for s in sources}) <= 1:
            return Rows(_zipped(sources), options)
    return zip(*map(iterate, iterables), strict=strict)


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    iterable = _lazily(lazy.by_position, iterable) if will_be_resized(iterable) else iterable
    if _has_generator(iterable) or _differs(iterable):
        return _lazily(lazy.enumerate_, iterable, conversions.index(start))
    if found := _sources([iterable]):
        (source,), options = found
        return Rows(replace(source, item=lambda i: (progression(start, 1, i), source.item(i))), options)
    if isinstance(start, StandIn):
        return zip((start + n for n in itertools.count()), iterate(iterable), strict=False)
    return enumerate(iterate(iterable), start)


def reversed_(sequence: Any) -> Any:
    if will_be_resized(sequence):
        return _lazily(lazy.reversed_, sequence)
    if type(sequence) is not Rows and (found := _sources([sequence])):
        (source,), options = found
        return Rows(replace(source, item=lambda i: source.item(source.length - 1 - i)), options)
    if is_open(sequence):
        # A tuple cannot change, so its items can be taken at once, and its length stays static.
        if all(type(x) is tuple for _, x in choices.options_of(sequence)):
            return resolve(lambda items: tuple(reversed_(items)), sequence)
        return _lazily(lazy.reversed_, sequence)
    aliases.will_read(sequence)
    iterator = reversed(markers.spelled_out(sequence))
    return Live(sequence, iterator) if can_change_size(sequence) else iterator


def count(start: Any = 0, step: Any = 1) -> Any:
    if any(isinstance(x, float) for x in (start, step)):
        return itertools.count(start, step)
    return Rows(Indexed(None, lambda i: progression(start, step, i)), NO_OPTIONS)


def map_(function: Any, *iterables: Any, **kwargs: Any) -> Any:
    if _has_generator(*iterables) or _differs(*iterables):
        return _lazily(lazy.starmap, function, zip_(*iterables, **kwargs))
    found = None if kwargs or not iterables else _sources(iterables, always=True)
    apply = dispatch.call(function)
    if found is None:
        return map(apply, *map(iterate, iterables), **kwargs)
    sources, options = found
    rows, pays = _zipped(sources), any(source.worth_staging for source in sources)
    return Rows(Indexed(rows.length, lambda i: apply(*rows.item(i)), (function, *rows.reach), pays), options)


def pairwise(iterable: Any) -> Any:
    if _has_generator(iterable) or is_open(iterable):
        return _lazily(lazy.pairwise, iterable)
    found = None if type(iterable) is Rows else _sources([iterable])
    if found is None or not here.scope.root.staging:
        return itertools.pairwise(iterate(iterable))
    (source,), options = found
    if type(source.length) is not int or not RetraceHints.current().may(_REREADING):
        return _lazily(lazy.pairwise, iterable)
    watch = Identity(tick())
    aliases.link(watch, map(aliases.identity_of, aliases.mutable_parts(source.reach)))

    def pair(i: Any) -> tuple[Any, Any]:
        if watch.refusal is not None:  # The original keeps the first of the pair from before the store.
            RetraceHints.current().give_up(_REREADING)
        return source.item(i), source.item(i + 1)

    return Rows(replace(source, length=max(source.length - 1, 0), item=pair), options)


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    if here.scope.root.staging and (_has_generator(iterable) or sequences.indexed(iterable) is not None):
        return _lazily(lazy.accumulate, iterable, func or operator.add, initial)
    return itertools.accumulate(iterate(iterable), func and dispatch.call(func), initial=initial)


def _as_of_now(iterable: Any) -> Any:
    """For a function that takes all its items at once, so that a later store does not show. Rows are views."""
    items = unhinted(iterable)[0]
    is_a_vector = values.has_axes(items) and items.ndim == 1
    return items.copy() if is_a_vector or type(items) is list else items


def product(*iterables: Any, repeat: int = 1) -> Any:
    found = None if Rows in map(type, iterables) else _sources(iterables)
    if found is None or any(type(source.length) is not int for source in found[0]):
        return itertools.product(*map(iterate, iterables), repeat=repeat)
    sources: list[Any] = [sequences.indexed(_as_of_now(items)) for items in iterables] * repeat
    *strides, length = itertools.accumulate([s.length for s in reversed(sources)], operator.mul, initial=1)

    def item(i: Any) -> tuple[Any, ...]:
        return tuple(s.item(i // stride % s.length) for s, stride in zip(sources, strides[::-1], strict=True))

    return Rows(Indexed(length, item, _reach(sources)), found[1])


def ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    is_plain = sizes and all(type(n) is int and n >= 0 for n in sizes) and here.scope.root.staging
    return product(*map(range, sizes)) if is_plain else _not_converted(np.ndindex, *shape)


def _arrangements(original: Any, iterable: Any, r: Any = None) -> Any:
    """`combinations` and its kin. The positions of the items are worked out ahead, unless they are too many."""
    found, r = None if type(iterable) is Rows else _sources([iterable]), r if r is None else operator.index(r)
    if found is not None and type(length := found[0][0].length) is int:
        rows = list(itertools.islice(original(range(length), r), _MOST_ARRANGEMENTS))
        if sequences.SHORT < len(rows) < _MOST_ARRANGEMENTS:
            items = _as_of_now(iterable)
            columns, item = list(zip(*rows, strict=True)), dispatch.get_item
            source = Indexed(len(rows), lambda i: tuple(item(items, item(at, i)) for at in columns), (items,))
            return Rows(source, found[1])
    return original(iterate(iterable), r)


OVERLOADS: dict[Any, Callable[..., Any]] = {
    iter: iter_, range: range_, zip: zip_, enumerate: enumerate_, reversed: reversed_, map: map_, itertools.count: count,
    itertools.pairwise: pairwise, itertools.product: product, itertools.islice: islice, np.ndindex: ndindex,
    filter: functools.partial(_picking, filter, lazy.filter_),
    itertools.takewhile: functools.partial(_picking, itertools.takewhile, lazy.takewhile),
    itertools.dropwhile: functools.partial(_picking, itertools.dropwhile, lazy.dropwhile),
    itertools.filterfalse: functools.partial(_picking, itertools.filterfalse, lazy.filterfalse),
    itertools.accumulate: accumulate, itertools.chain: chain, itertools.compress: compress, itertools.cycle: cycle,
    **{each: functools.partial(_arrangements, each) for each in _ARRANGEMENTS},
}  # fmt: skip
