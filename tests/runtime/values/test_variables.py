"""Scopes, closures, unbound names, and the kinds of number that variables hold."""

import datetime
import enum
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, TEN, agrees

import autolax

SCALE = 3.0


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Base:
    def step(self, x):
        return x + 1 if x > 0 else x - 1


class Derived(Base):
    def __init__(self):
        super().__init__()
        self.__calls = 0

    def step(self, x):
        __local = 2
        for _ in range(10):
            if x < 20:
                self.__calls += 1
                x = super().step(x) * __local
        return x, self.__calls


@agrees(1.0, 30.0)
def test_private_names_and_bare_super_in_an_arm(x):
    return Derived().step(x)


@agrees(1.0, -1.0)
def test_objects_are_built_in_an_arm(x):
    model = Derived() if x > 0 else None
    return model.step(x) if model else (0.0, 0)


@agrees(1.0, -1.0, raises=UnboundLocalError)
def test_an_unbound_name_raises_on_its_path_only(x):
    if x > 0:
        y = x
    y += 1
    return y


@agrees(0, 2, raises=UnboundLocalError)
def test_the_target_of_a_loop_with_no_iterations_is_unbound(n):
    for i in range(n):
        pass
    return i


@agrees(1.0, -1.0, raises=UnboundLocalError)
def test_deleting_twice_raises(x):
    y = 1
    if x > 0:
        del y
    del y
    return x


@agrees(1.0, -1.0)
def test_a_closure_reads_an_unbound_name(x):
    def read():
        return y

    if x > 0:
        y = 2.0
    try:
        return read()
    except NameError:
        return -5.0


@agrees(1, 3)
def test_a_name_from_the_previous_iteration_is_read_under_a_guard(n):
    total = 0
    for i in range(n):
        if i > 0:
            total += previous
        previous = i + 10
    return total


@agrees(1.0, -1.0, raises=UnboundLocalError)
def test_the_name_of_an_exception_is_deleted_after_its_handler(x):
    error = 1.0
    try:
        if x < 0:
            raise ValueError
    except ValueError as error:
        pass
    return error


@agrees(3)
def test_closures_from_a_traced_loop_bind_late(n):
    last = lambda: -1
    for i in range(n):
        last = lambda: i
    i = 50
    return last()


@agrees(TEN)
def test_closures_from_a_comprehension_share_its_target(xs):
    late = [lambda: v for v in xs]
    early = [functools.partial(lambda v: v, v) for v in xs]
    return late[0](), early[0]()


@agrees(1.0, -1.0)
def test_each_closure_has_its_own_cell(x):
    def counter(n):
        def bump():
            nonlocal n
            n += 1
            return n

        return bump

    a, b = counter(0), counter(10)
    (a if x > 0 else b)()
    return a(), b()


@agrees(1.0, -1.0)
def test_two_closures_made_in_an_arm_share_a_cell(x):
    def pair(n):
        def bump():
            nonlocal n
            n += 1

        return bump, lambda: n

    bump, read = pair(x) if x > 0 else pair(10.0)
    bump()
    return read()


@agrees(1.0, -1.0)
def test_an_operand_is_read_before_a_callee_rebinds_it(x):
    n = 1

    def bump():
        nonlocal n
        if x > 0:
            n += 10
        return 0

    n += bump()
    return n + bump() + n


@agrees(TEN)
def test_comprehension_scopes_nest(xs):
    v = "outer"
    table = [[v + k for v in (v, -v) for k in range(2)] for v in xs]
    named = {f"k{k}": (peak := xs[k]) for k in range(2)}
    return v, table[1], named, peak


@agrees(1.0, -1.0)
def test_a_walrus_binds_only_if_it_is_reached(x):
    y = z = 0
    if x > 0 and (y := x * 2) > 5 or (z := 3):
        pass
    return y, z


@agrees(1.0, -1.0)
def test_defs_classes_imports_and_annotations_bind_in_an_arm(x):
    if x > 0:
        from math import floor as rounded

        class Config:
            size = 2

        k: int = 1
    else:

        def rounded(v):
            return 7

        class Config:
            size = 3

        k: float = 2.5
    return rounded(1.5) + Config.size + k


@agrees(1.0, -1.0)
def test_a_class_body_reads_a_joined_variable(x):
    k = 1
    if x > 0:
        k = 5

    class Holder:
        value = k * 2

    return Holder.value


@agrees(1.0, -1.0)
def test_locals_and_eval_see_a_joined_variable(x):
    k = 1
    if x > 0:
        k = 5
    return locals()["k"], eval("k + 1")


@agrees(4)
def test_builtins_may_be_shadowed(n):
    range, len, print = (lambda k: [k, k]), abs, max
    total = 0
    for i in range(n):
        total += print(len(-i), 1)
    return total


@agrees(2)
def test_names_may_look_generated(_al):
    if_1 = else_1 = for_1 = while_1 = _al_ = exit = 1
    for _ in range(_al):
        if _al > 1:
            if_1 += else_1 + for_1 + while_1 + _al_ + exit
    return if_1


@agrees(3, 0)
def test_a_mutable_default_is_made_once(n):
    def tally(counts=[0]):
        counts[0] += 1
        return counts[0]

    for _ in range(n):
        tally()
    return tally()


@agrees(3)
def test_a_default_in_a_loop_is_evaluated_on_each_iteration(n):
    total = 0
    for i in range(n):

        def add(v, k=i * SCALE):
            return v + k

        i = 100
        total = add(total)
    return total


@agrees(0, 3)
def test_a_value_restored_on_every_path_stays_static(n):
    size = 2
    for _ in range(n):
        size += 1
        size -= 1
    if n > 1:
        size = 1 + 1
    return jnp.zeros(size)


@agrees(1.0, -1.0)
def test_int_enums_are_chosen_and_keep_their_names(x):
    level = Level.HIGH if x > 0 else Level.LOW
    return level, level is Level.HIGH, len(level.name), level + 1, Level(3 - level) == Level.LOW


@agrees(DIGITS.astype(np.uint8))
def test_narrow_integers_wrap_as_they_do_eagerly(octets):
    checksum = 0
    for i, octet in enumerate(octets):
        checksum = checksum * 31 + octet + i
    return checksum, checksum.dtype.name


@agrees(jnp.asarray(TEN, jnp.bfloat16))
def test_narrow_floats_stay_narrow_beside_python_numbers(xs):
    total = 0.0
    for i, v in enumerate(xs):
        total += v * (0.5 if v > 0 else i) + float(v > 1)
    return total, total.dtype.name


@agrees(jnp.asarray(TEN))
def test_array_bools_add_as_or_and_python_bools_count(xs):
    a, b = xs[0] > 0, xs[2] > 0
    return a + b, bool(a) + bool(b), (not a) - (not not b), ~a, sum(v > 0 for v in xs)


@agrees(np.int8(100))
def test_int_widens_a_narrow_value(n):
    return int(n) * 3, float(n) * 3


@agrees(0, 2)
def test_a_python_zero_is_not_broadcast_before_it_is_used(n):
    total = 1
    for _ in range(n):
        total = total + jnp.ones(3)
    return jnp.sum(total), jnp.size(total)


@agrees(3)
def test_a_key_is_split_in_a_traced_loop(n):
    key, total = jax.random.key(0), 0
    for i in range(n):
        if i != 1:
            key, sub = jax.random.split(key)
            total += jax.random.uniform(sub)
    return total


@agrees(1.0, -1.0)
def test_a_generator_reads_a_variable_late(x):
    k = 1
    lazy = (k * i for i in range(3))
    if x > 0:
        k = 10
    return sum(lazy)


@agrees(1.0, -1.0)
def test_a_generator_function_branches_between_its_yields(x):
    def steps(v):
        for _ in range(3):
            if v > 0:
                v = v - 3
            else:
                v = v + 1
            yield v

    return list(steps(x))


@agrees(1.0, -1.0)
def test_a_chosen_range_and_dtype(x):
    xs = jnp.arange(6.0)
    steps, dtype = (range(2), jnp.int32) if x > 0 else (range(4), jnp.float32)
    return sum(steps), (xs / 4).astype(dtype).sum()


@agrees(1.0, -1.0)
def test_chosen_keywords_are_unpacked(x):
    def affine(v, scale=1.0, shift=0.0):
        return v * scale + shift

    options = {"scale": 2.0} if x > 0 else {"scale": 3.0}
    return affine(*((x,) if x > 0 else (-x,)), **options)


@agrees(TEN, or_refused=True)
def test_an_index_that_starts_as_infinity_is_an_int_later(xs):
    first = math.inf
    for i, v in enumerate(xs):
        if v > 4:
            first = min(first, i)
    return xs[first]


@agrees(1.0, -1.0, or_refused=True)
def test_an_index_or_nan_is_used_on_its_path(x):
    at = 1 if x > 0 else math.nan
    return [5.0, 6.0][at] if x > 0 else 0.0


@agrees(jnp.float32(2.7))
def test_python_ints_from_traced_values_keep_their_type(x):
    return (
        isinstance(int(x), int),
        isinstance(x.item(), float),
        isinstance(x > 0, bool),
        isinstance(not x, bool),
        isinstance(len(range(int(x))), int),
        type(sum([int(x), 1])) is int,
        type(max(int(x), 1)) is int,
    )


@agrees(1.0, -1.0)
def test_a_returned_dict_has_the_order_of_the_path_taken(x):
    return {"a": x, "b": 2 * x} if x > 0 else {"b": x, "a": 3 * x}


@agrees(TEN, abs(TEN))
def test_or_rules_out_none_for_both_of_its_operands(xs):
    low = next((i for i in range(4) if xs[i] < 0), None)
    high = next((i for i in range(4) if xs[i] > 3), None)
    if low is not None and high is not None:
        xs[low] = high
    if low is None or high is None:
        return xs
    xs[high] = low
    return xs


def test_a_sentinel_that_has_met_other_values_is_not_taken_for_one_of_them():
    def pair(xs):
        best = missing = (-1, 0.0)
        for i, x in enumerate(xs):
            if x > 0:
                best = i, x
        return best is missing

    def index_or_false(xs):
        found = False
        for i, x in enumerate(xs):
            if x > 8:
                found = i
        return -1 if found is False else found

    with pytest.raises(autolax.ConversionError, match="whether these are one object"):
        autolax.convert(pair)(-abs(TEN))
    assert autolax.convert(index_or_false)(TEN) == 5
    with pytest.raises(autolax.ConversionError, match="`False` has become 0"):
        autolax.convert(lambda i: [False, 0][i] is False)(np.int32(0))
    assert autolax.convert(index_or_false)(-TEN) == -1


@agrees(TEN)
def test_a_bool_that_the_index_replaces_is_still_told_from_zero(xs):
    last, total = False, 0
    for i, x in enumerate(xs):
        total += x * (last is False)
        last = i
    return total


@agrees(TEN, TEN.astype(float))
def test_a_dtype_compares_as_it_does_eagerly(xs):
    counts = np.zeros(2, int)
    counts[0] = xs[2]
    of_jax = jnp.zeros(2, xs.astype(np.float32).dtype) + xs[0]
    assert np.asarray(xs, "f4").dtype != float and np.issubdtype(counts.dtype, int)
    np.asarray(xs, xs.dtype)[0] = 7
    same = counts.dtype == (counts + 1).dtype, of_jax.dtype == np.float32
    return counts.dtype == int, xs.dtype != float, (2 * xs).dtype in (float, "f2"), same


@agrees(TEN, -TEN)
def test_a_chosen_string_is_part_of_a_key(xs):
    table = {("a", True): "b", ("a", False): "a", ("b", True): "c", ("b", False): "a", ("c", True): "a"}
    state, count = "a", 0
    for x in xs:
        state = table.get((state, bool(x > 0)), "b")
        count += table[state, True] == "c"
    return count


@agrees(3, 0)
def test_a_date_is_computed_in_an_arm(n):
    day = datetime.date(2024, 1, 30)
    if n > 2:
        day = (day + datetime.timedelta(3)).replace(year=2025)
    return day.day, day.year
