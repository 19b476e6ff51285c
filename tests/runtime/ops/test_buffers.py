"""Lists and deques whose length is traced, and the room that they get."""

import contextlib
from collections import deque
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, Traces, agrees, check, close, plain

import autolax
from autolax._runtime.core import capacities

SOME, NONE = (DIGITS, 7), (DIGITS, 0)
CASES = SOME, (DIGITS, 2), NONE


def first(xs, n, make=list):
    """Its length comes from the data, so that making `n` static cannot stand in for a buffer."""
    items = make()
    for i in range(n * (xs[0] > 0)):
        items.append(int(xs[i]))
    return items


def stored(items):
    items[0], items[-1] = items[-1], items[0]
    del items[1]
    items += [7, 8]


USES = {
    "index": lambda items: (len(items), items == [], items[-1], items[2], items[items[0]]),
    "slice": lambda items: (items[1:-1:2], items[::-1], items[-3:]),
    "search": lambda items: (9 in items, items.count(1), items.index(4)),
    "pop": lambda items: (items.pop(), items.pop(0), items.pop(2)),
    "insert": lambda items: (items.insert(len(items) - 3, 7), items.remove(4)),
    "store": stored,
    "join": lambda items: ([0] + items + items, items.extend(items)),  # noqa: RUF005
    "fold": lambda items: (sum(items), min(items)),
    "order": lambda items: items.sort(reverse=True),
    "iteration": lambda items: [a * b for a, b in zip(items, reversed(items), strict=False) if a > 1],
    "copy": lambda items: (items.copy(), np.array(items) * 2, print(items), items.clear(), items.append(1)),
}


@pytest.mark.parametrize("use", USES)
def test_a_use_of_a_list_and_its_errors(use):
    def program(xs, n):
        items = first(xs, n)
        return USES[use](items), items

    check(program, *CASES, raises=(IndexError, ValueError))


@dataclass
class Sample:
    time: float
    state: dict


@agrees((GRID, 3), (GRID, 0))
def test_the_items_are_objects_that_hold_arrays(rows, n):
    samples = []
    while len(samples) < n:
        samples.append(Sample(len(samples) / 2, {"row": rows[len(samples)], "pair": (n, True)}))
    return samples, sum(each.state["row"].sum() for each in samples)


@agrees(*CASES)
def test_constants_are_among_the_items(xs, n):
    return [x if x > 3 else "odd" if x % 2 else None for x in first(xs, n)]


@agrees(TEN, -abs(TEN))
def test_an_alias_sees_the_change(xs):
    holder = {"kept": (kept := [])}
    for x in xs:
        if x > 0:
            kept.append(x)
        elif holder["kept"]:
            holder["kept"].pop()
    return holder, kept is holder["kept"]


@agrees(*CASES)
def test_a_list_is_repeated_a_traced_number_of_times(xs, n):
    counts = [0, 1] * (n - xs[1])
    for i in range(len(counts)):
        counts[i] += i
    return counts


@agrees(*CASES, raises=IndexError)
def test_a_deque_changes_at_both_ends(xs, n):
    queue = first(xs, n, deque)
    queue.appendleft(queue.pop())
    queue.append(queue.popleft() + queue[0])
    return queue


@agrees(*CASES)
def test_a_full_deque_drops_its_oldest_item(xs, n):
    window = first(xs, n, lambda: deque(maxlen=3))
    window.appendleft(-1)
    return window, window.maxlen


# Room


def countdown(n):
    print("from", n)
    left = []
    while n > 0:
        if n % 100 == 0:
            print("at", n)
        left.append(n := n - 1)
    return left


def test_growth_repeats_no_print():
    check(countdown, 128, 129, 2)


@agrees(([7], 300))
def test_growth_repeats_no_change_to_an_argument(log, n):
    log[0] += 1
    with contextlib.suppress(Exception):  # This must not see that the room has run out.
        for i in range(n):
            log.append(i)


def test_growth_takes_few_traces_and_is_kept():
    traces = Traces()

    @autolax.convert
    def length(n):
        traces.append()
        return len([i for i in range(n)])  # noqa: C416

    assert length(np.int32(5000)) == 5000
    assert (count := len(traces)) <= 3
    assert [length(np.int32(n)) for n in (3, 8000)] == [3, 8000] and len(traces) == count


def test_a_queue_reuses_its_room():
    def rotate(n):
        queue = deque([0, 1, 2])
        for i in range(n):
            queue.append(queue.popleft() + i)
        return queue[0], len(queue)

    assert plain(jax.jit(autolax.convert(rotate))(3000)) == plain(rotate(3000))


def test_a_list_that_grows_for_ever_meets_the_limit(monkeypatch):
    @autolax.convert
    def endless(x, log):
        while x > 0:
            log.append(x)

    monkeypatch.setattr(capacities, "MOST_ITEMS", 512)
    log = []
    with pytest.raises(autolax.ConversionError, match=r"(?s)limit of 512 items.*log\.append"):
        endless(np.float32(1), log)
    assert log == []


def test_explain_shows_the_room():
    assert "buffer: it has room for 128 items" in str(autolax.explain(first, DIGITS, np.int32(3)))


# Transformations


def decay(x):
    path = [x]
    while path[-1] > 1:
        path.append(path[-1] * 0.7)
    return path[len(path) // 2] * path[-1]


def test_a_list_is_used_under_jit_vmap_and_grad():
    xs = np.float32([0.5, 3.0])
    got = jax.jit(jax.vmap(jax.grad(autolax.convert(decay))))(xs)
    assert close(plain(got), [plain(jax.grad(decay)(x)) for x in xs])


def count_up(n, most=None):
    items = []
    while autolax.loop(len(items) < n, max_steps=most):
        items.append(len(items))
    return sum(items)


def test_the_room_is_fixed_under_jit_and_max_steps_sets_it():
    run = jax.jit(autolax.convert(count_up), static_argnums=1)
    assert run(1024) == count_up(1024)
    assert run(1500, 2000) == count_up(1500)
    with pytest.raises(Exception, match="more than 1,024 items"):
        run(1025).block_until_ready()


def test_padding_gives_a_length_that_jit_can_return():
    def padded(xs, n):
        items = first(xs, n)
        return jnp.array(items + [-1] * (10 - len(items)))

    assert plain(jax.jit(autolax.convert(padded))(*SOME)) == plain(padded(*SOME))


# Refusals


def changed_in_place(xs, n):
    pairs = [(x, {1, 2}) for x in first(xs, n)]
    pairs[0][1].add(5)
    return pairs


def grown_while_looped_over(xs, n):
    for item, _ in zip(items := first(xs, n), xs, strict=False):
        if item > 4:
            items.append(item - 3)


@pytest.mark.parametrize(
    "program, why",
    [
        (lambda xs, n: first(xs, n).append(xs), "not alike"),
        (lambda xs, n: [set(first(xs, x)) for x in first(xs, n)], "not alike"),
        (lambda xs, n: first(xs, n, deque).extendleft([1]), "`.extendleft` is used on a deque"),
        (changed_in_place, "changes an object in place"),
        (grown_while_looped_over, "changes its length while a loop runs over it"),
    ],
)
def test_what_a_buffer_cannot_do_is_refused(program, why):
    with pytest.raises(autolax.ConversionError, match=why):
        autolax.convert(program)(DIGITS, np.int32(7))


@agrees(DIGITS, DIGITS[::-1].copy())
def test_a_slice_is_replaced_or_deleted(xs):
    kept = [x for x in xs if x > 1]
    del kept[-2:]
    kept[1:3] = [7, 8, 9]
    kept[xs[0] : 2] = [1]
    kept[:1] = kept
    return kept
