"""Every stand-in answers each question as the eager run's value would, or refuses it."""

import contextlib
import types
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from oracle import DIGITS, agrees, check, traced

import autolax
from autolax._runtime.core import dispatch
from autolax._runtime.core.stand_in import StandIn

# Each program hands `ask` one value. In the converted run that value is, or holds, the stand-in that it is named for.


def array(ask, xs, n):
    return ask(xs[:3] * 2)


def numpy_scalar(ask, xs, n):
    return ask(xs[n])


def number(ask, xs, n):
    return ask(int(n) + 1)


def choice(ask, xs, n):
    return ask((2, xs[0]) if n > 2 else (xs[1],))


def selection(ask, xs, n):
    return ask(xs[:n])


def traced_range(ask, xs, n):
    return ask(range(n))


def text(ask, xs, n):
    return ask(f"n = {n}")


def stacked_items(ask, xs, n):
    return ask([x + n for x in xs])


def unsettled(ask, xs, n):
    items = [xs[0]]
    if n > 2:
        items.append(2)
    return ask(items)


def earlier_items(ask, xs, n):
    items, answer = [], None
    for x in xs:
        items.append(x)
        answer = ask(items)
    return answer


def packed_list(ask, xs, n):
    items = []
    for i in range(n):
        items.append(xs[i] + 1)
    return ask(items)


def packed_dict(ask, xs, n):
    table = {}
    for i in range(n):
        table[i] = xs[i]
    return ask(table)


def dict_view(ask, xs, n):
    return packed_dict(lambda table: ask(table.keys()), xs, n)


def absent(ask, xs, n):
    if n > 2:
        value = (xs[0], 2)
    return ask(value)


def generator(ask, xs, n):
    def larger():
        for x in xs:
            if x > n:
                yield x

    answer = ask(larger())
    return list(answer) if isinstance(answer, types.GeneratorType) else answer


def row_of_a_grid(ask, xs, n, length=9):
    grid, answer = [[i + k for k in range(length)] for i in range(10)], None
    for i in range(n):
        answer = ask(grid[i])
    return answer


def record(ask, xs, n):
    return row_of_a_grid(ask, xs, n, 3)


def appender(ask, xs, n):
    groups, answer = [[] for _ in range(10)], None
    for i in range(n):
        answer = ask(groups[i])
    return answer


def read_only_row(ask, xs, n):
    return ask({node: [node, 2][: 1 + node % 2] for node in range(10)}[n])


def reference(ask, xs, n):
    groups = {}
    for i in range(n + 2):
        groups.setdefault(i % 2, []).append(xs[i])
    return ask(groups[0])


def forward(ask, xs, n):
    rows = [[] for _ in range(n)]
    rows.append(row := [xs[0]])
    rows[-1].append(xs[1])
    return ask(row)


def pooled_record(ask, xs, n):
    rows = [[i, 0.5] for i in range(n)]
    rows[-1][0] += 1
    return ask(rows[-1])


PROGRAMS = {
    "PooledRecord": [pooled_record],
    "ReadOnlyRow": [read_only_row],
    "Reference": [reference],
    "Forward": [forward],
    "Row": [row_of_a_grid],
    "Record": [record],
    "Appender": [appender],
    "Generator": [generator],
    "Value": [array, numpy_scalar, number],
    "Choice": [choice],
    "Selection": [selection],
    "Range": [traced_range],
    "Text": [text],
    "StackedItems": [stacked_items],
    "Unsettled": [unsettled],
    "EarlierItems": [earlier_items],
    "Buffer": [packed_list],
    "Sequence": [packed_list],
    "Table": [packed_dict],
    "Mapping": [packed_dict],
    "View": [dict_view],
    "_PackedKey": [packed_dict],
    "_Absent": [absent],
}


def total(value):
    result = 0
    for item in value:
        result = result + (item == 2)
    return result


def joined(value):
    pair = (value, 1) if jax.numpy.ones(()) > 0 else (value, 2)
    return len(pair[0]), pair[1]


QUESTIONS = {
    "type": lambda value: [isinstance(value, cls) for cls in (int, str, tuple, list, range, np.ndarray)],
    "attribute": lambda value: [hasattr(value, name) for name in ("shape", "append", "upper", "start")],
    "truth": lambda value: 1 if value else 0,
    "length": lambda value: len(value),
    "item": lambda value: value[0],
    "membership": lambda value: 2 in value,
    "iteration": total,
    "operator": lambda value: value + value,
    "join": joined,
    "return": lambda value: value,
    "print": lambda value: print(value),
}
REFUSED = {
    generator: "operator",
    array: "truth",
    selection: "truth",
    traced_range: "truth item operator",
    text: "length item membership iteration join",
    packed_dict: "operator",
    dict_view: "item operator",
}


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize(
    "program", dict.fromkeys(each for group in PROGRAMS.values() for each in group).keys()
)
def test_a_stand_in_answers_as_the_eager_value_does(program, question):
    if (program, question) == (generator, "print"):
        pytest.skip("it prints its address")

    def run(xs, n):
        return program(QUESTIONS[question], xs, n)

    is_refused = question in REFUSED.get(program, "").split()
    with pytest.raises(autolax.ConversionError) if is_refused else contextlib.nullcontext():
        check(run, (DIGITS, 1), (DIGITS, 4), raises=(TypeError, IndexError, ValueError, UnboundLocalError))


def subclasses(cls):
    return [each for child in cls.__subclasses__() for each in (child, *subclasses(child))]


def test_every_stand_in_has_a_program():
    own = [
        cls
        for cls in subclasses(StandIn)
        if cls.__module__.startswith("autolax.") and not cls.__subclasses__()
    ]
    # A callback gets `_Withheld` in place of a large array. That is plain Python, which asks no questions.
    # `Moved` refuses every use, after which its grid is not flattened.
    # The boundary makes `Unread` and `Stream` of the caller's objects, and each has a file of tests.
    assert {cls.__qualname__ for cls in own} == {*PROGRAMS, "_Withheld", "Unread", "Stream", "Moved"} - {
        "Row"
    }


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if name not in ("_Absent", "_PackedKey")]
)  # Those are made on import.
def test_each_program_makes_its_stand_in(name, monkeypatch):
    made = []
    (cls,) = (each for each in subclasses(StandIn) if each.__qualname__ == name)
    monkeypatch.setattr(cls, "__init__", lambda *args, init=cls.__init__: made.append(init(*args)))
    for program in PROGRAMS[name]:
        autolax.explain(program, lambda value: 0, *traced((DIGITS, 4)))
    assert made


def test_every_dispatch_slot_is_filled():
    assert [name for name in dispatch.__annotations__ if not callable(getattr(dispatch, name, None))] == []


class Span:
    pass


class Text:
    pass


@agrees(2.0)
def test_a_users_class_may_have_the_name_of_a_stand_in(x):
    try:
        size = len(Text())
    except TypeError:
        size = 3
    return getattr(Span(), "width", size) * x


@dataclass
class Reading:
    value: object


class WithUnit(Reading):
    unit = " m"

    def __repr__(self):
        return super().__repr__() + self.unit


@agrees((DIGITS, 1), (DIGITS, 4))
def test_the_placeholder_of_a_stand_in_is_never_printed(xs, n):
    for value in (f"n = {n}", "high" if n > 2 else "low", xs[:n]):
        print(WithUnit(value))


@agrees(3)
def test_none_is_not_in_a_traced_range(n):
    return None in range(n)
