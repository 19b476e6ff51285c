"""`if`, conditional expressions, boolean operators and `match` on traced values."""

import enum
from collections import namedtuple
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from oracle import TEN, agrees, vec

Point = namedtuple("Point", "x y")


@dataclass
class Circle:
    radius: float


@dataclass
class Square:
    side: float


class Mode(enum.Enum):
    UP = "up"
    DOWN = "down"


@agrees(2.0, -2.0, 0.0, staged_as="cond")
def test_elif_chain_becomes_cond(x):
    if x > 0:
        y = jnp.sin(x)
    elif x < 0:
        y = jnp.cos(x)
    else:
        y = 7
    return y


@agrees(0.0, 2.0, float("nan"), -0.0)
def test_a_number_is_true_unless_zero(x):
    return (1 if x else 2), (not x), bool(x)


@agrees(float("nan"), 1.0)
def test_nan_fails_a_comparison_and_its_opposite(x):
    n = 0
    if x > 0:
        n += 1
    if x <= 0:
        n += 10
    if not x > 0:
        n += 100
    return n


@agrees(vec(1.0), vec(-1.0))
def test_an_array_of_one_element_is_a_condition(x):
    return x * 2 if x > 0 else x


@agrees(0, 3, 9)
def test_chained_comparison_evaluates_the_middle_once(n):
    calls = 0

    def seen(v):
        nonlocal calls
        calls += 1
        return v

    inside = 1 < seen(n) < seen(5) < seen(6)
    return inside, calls


@agrees((0, 0), (0, 3), (2, 0), (2, 3))
def test_boolean_operators_mix_static_and_traced_operands(a, b):
    return (a or None or b), (a and [] or b), (a and 5 and b), not (a or b)


@agrees(1, 2, 5)
def test_membership_in_tuples_sets_ranges_and_dicts(n):
    return n in (1, 3), n not in {2, 3}, n in range(1, 9, 4), n in {5: "five"}, n in [n + 1, 2]


@agrees(0, 1, 2, 3, 9)
def test_match_on_literals_alternatives_and_captures(n):
    match n:
        case 0:
            return -1
        case 1 | 2 as small:
            return small * 10
        case other if other % 2 and other > 5:
            return other
    return 99


@agrees((0, 0), (0, 1), (2, 0), (2, 3))
def test_match_on_a_tuple_of_traced_values(a, b):
    match a, b:
        case 0, 0:
            r = 1
        case (0, y) | (y, 0):
            r = y + 10
        case first, *rest:
            r = first * rest[0]
    return r


@agrees(1.0, -2.0)
def test_match_on_the_class_of_a_chosen_object(x):
    shape = Circle(x) if x > 0 else Square(x)
    match shape:
        case Circle(r):
            return 3 * r * r
        case Square(side=s):
            return s * s


@agrees(1.0, -2.0)
def test_match_on_a_chosen_enum_and_mapping(x):
    match {"mode": Mode.UP if x > 0 else Mode.DOWN, "by": x}:
        case {"mode": Mode.UP, "by": by}:
            return by + 1
        case {"mode": mode, **rest}:
            return rest["by"] * len(mode.value)


@agrees(1.0, -1.0)
def test_namedtuples_join_field_by_field(x):
    p = Point(x, 0)
    if x > 0:
        p = p._replace(y=x * 2)
    return p


@agrees(1.0, -1.0)
def test_none_or_a_value_is_resolved_by_is(x):
    found = x if x > 0 else None
    return (0 if found is None else found + 1), found is not None, found == None  # noqa: E711


@agrees(1.0, -1.0)
def test_isinstance_sees_the_type_on_the_path_taken(x):
    v = "one" if x > 0 else 2.5
    w = (x, x) if x > 0 else [x, x]
    return isinstance(v, float), isinstance(w, tuple)


@agrees(1.0, -1.0)
def test_chosen_strings_concatenate_compare_and_index(x):
    s = "left" if x > 0 else "r"
    s += "!"
    return len(s), s == "r!", s.startswith("l"), {"left!": 1, "r!": 2}[s], ord(s[0]), "e" in s


@agrees(1.0, -1.0)
def test_tuples_of_different_lengths_may_be_consumed(x):
    t = (x, 2.0) if x > 0 else (x, 3.0, 4.0)
    total = 0
    for v in t:
        total += v
    return total, len(t), sum(t), t[-1]


@agrees(1.0, -1.0)
def test_a_chosen_empty_container_is_false(x):
    items = [] if x > 0 else [x]
    return 1 if items else 2


@agrees(1.0, -1.0)
def test_big_integers_stay_exact_in_an_arm(x):
    big = 2**70
    if x > 0:
        return x + (big + 3) % 7
    return x + big // 2**68


@agrees(1.0, -1.0)
def test_chosen_big_integers_are_not_wrapped(x):
    big = 2**40 if x > 0 else 3
    return big > 5


@agrees(1.0, -1.0)
def test_python_bools_invert_and_negate_as_integers(x):
    flag = True if x > 0 else False
    return -flag, flag + flag, flag - True, abs(flag), flag * 2.5, flag & True, flag << 2


@agrees(TEN, -np.abs(TEN))
def test_builtin_reductions_give_python_bools(xs):
    return any(v > 8 for v in xs) + all(v < 0 for v in xs) + any(xs > 0) + (not xs[0] > 0)


@agrees(-7.5, 2.5, 3.5)
def test_int_truncates_and_round_goes_to_even(x):
    return int(x), round(x), int(x) // 2, int(x) % 3, divmod(int(x), -2), float(int(x)) / 2


@agrees((1.0, float("nan")), (float("nan"), 1.0), (1.0, 2.0))
def test_min_and_max_keep_the_first_when_nan_is_compared(a, b):
    return min(a, b), max(a, b), max([a, b], key=lambda v: -v)


@agrees(1.0, -1.0)
def test_negative_power_of_a_joined_python_int_is_a_float(x):
    n = 2 if x > 0 else 4
    return n**-1


@agrees(1.0, -1.0)
def test_zero_and_negative_zero_are_different_values(x):
    zero = 0.0 if x > 0 else -0.0
    return jnp.copysign(1.0, zero)


@agrees(1.0, -1.0)
def test_is_true_tells_a_python_bool(x):
    flag = False
    if x > 0:
        flag = True
    return 1 if flag is True else 2


@agrees(1.0, -1.0, or_refused=True)
def test_a_chosen_key_reads_and_removes(x):
    d = {"a": 1.0, "b": 2.0}
    k = "a" if x > 0 else "b"
    v = d.pop(k)
    return v, sum(d.values()), k in d, {k: 1}.get("a", 0), k in {"a"}, (k, 1) in {("a", 1)}


@agrees(1.0, -1.0)
def test_a_chosen_class_is_tested_and_built(x):
    kind = int if x > 0 else float
    return kind(2.5), isinstance(1, kind), issubclass(kind, int), kind is int, kind.__name__ == "int"


@agrees(1.0, -1.0)
def test_a_chosen_value_is_the_second_argument_of_a_builtin(x):
    sep = "," if x > 0 else "b"
    return (
        len("a,b,c".split(sep)),
        "abc".find(sep),
        len(sep.join(["x", "y"])),
        round(1.26, 1 if x > 0 else None),
        "a,".endswith(sep),
    )


@agrees(1.0, -1.0)
def test_a_chosen_none_is_a_slice_bound_or_an_axis(x):
    stop = None if x > 0 else 2
    return sum([1, 2, 3][:stop]), jnp.sum(jnp.ones((2, 2)) * x, axis=None if x > 0 else (0, 1))


@agrees(1.0, -1.0, or_refused=True)
def test_a_chosen_flag_reverses_a_sort(x):
    return sorted([2.0, 1.0, 3.0], reverse=bool(x > 0))


@agrees(1.0, -1.0)
def test_a_joined_python_float_equals_its_literal(x):
    rate = 0.1 if x > 0 else 0.2
    return rate == 0.1, rate in (0.1, 0.3), {0.1: 1, 0.2: 2}[rate]


@agrees(1.0, -1.0)
def test_a_default_replaces_none(x):
    v = None if x > 0 else x
    if v is None:
        v = 2.0
    return v


@agrees(1.0, -1.0)
def test_a_default_list_is_made_in_an_arm(x):
    items = None if x > 0 else [1.0]
    if items is None:
        items = [2.0]
    items.append(x)
    items[0] += 1
    return items


@agrees(1.0, -1.0)
def test_a_sentinel_object_is_chosen(x):
    missing = object()
    v = missing if x > 0 else x
    return 0.0 if v is missing else v


class Scales:
    def double(self, x):
        return 2 * x

    def halve(self, x):
        return x / 2


@agrees(3.0, -3.0)
def test_a_method_that_a_condition_has_picked_is_called(x):
    scales = Scales()
    method = scales.double if x > 0 else scales.halve
    return method(x)
