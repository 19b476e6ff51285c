"""Each refusal names the user's file and line, what is in conflict, and what to write instead."""

import contextlib
import functools
import heapq
import inspect
import io
import itertools
import math
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, TEN, check, traced

import autolax

TICKETS = itertools.count()
BUFFER = np.zeros(4, np.float32)


def refused(case, *, says, fix, under_jit=False):
    """Turn a program into the test that it is refused at its line marked `# here`.

    With `under_jit` it is refused only there, and a direct call agrees with the eager run.
    """

    def make_test(program):
        def test():
            converted = autolax.convert(program)
            if under_jit:
                check(program, case)
            with pytest.raises(autolax.ConversionError) as caught:
                (jax.jit(converted) if under_jit else converted)(*traced(case))
            lines, first = inspect.getsourcelines(program)
            (line,) = (n for n, text in enumerate(lines, first) if text.endswith("# here\n"))
            problem, place, quoted, *advice = str(caught.value).splitlines()
            assert place.startswith(f'  File "{__file__}", line {line}, in ')
            assert quoted.strip() == lines[line - first].strip()
            assert says in problem
            assert fix in " ".join(map(str.strip, advice))

        test.__name__ = program.__name__
        return test

    return make_test


# Conditions and choices


@refused(TEN, says="an array bool[10]", fix="`.any()` or `.all()`")
def test_a_condition_is_not_a_scalar(xs):
    if xs > 0:  # here
        return xs
    return -xs


@refused(
    1.0,
    says="`label` is 'positive' on one path and 'negative' on the other",
    fix="argument `x`",
    under_jit=True,
)
def test_a_chosen_string_is_returned(x):
    if x > 0:  # here
        label = "positive"
    else:
        label = "negative"
    return label


@refused(
    TEN, says="`y` is an array float32[2] on one path and an array float32[3]", fix="shape", under_jit=True
)
def test_arms_disagree_in_shape(xs):
    if xs[0] > 0:  # here
        y = xs[:2]
    else:
        y = xs[:3]
    return y


@refused(
    1.0,
    says="`pair` is a tuple of 2 items on one path and a tuple of 3 items",
    fix="structure",
    under_jit=True,
)
def test_arms_disagree_in_structure(x):
    if x > 0:  # here
        pair = (x, x)
    else:
        pair = (x, x, x)
    return pair


@refused(1.0, says="None", fix="make the last `elif` an `else`", under_jit=True)
def test_one_path_falls_off_the_end(x):
    if x > 0:  # here
        return x


@refused(
    1.0, says="`out` is a list of 1 item on one path and a list of 0 items", fix="fixed size", under_jit=True
)
def test_a_list_of_traced_length_is_returned(x):
    out = []
    if x > 0:  # here
        out.append(x)
    return out


@refused(TEN, says="list whose length is traced", fix="fixed size", under_jit=True)
def test_a_filtered_list_is_returned(xs):  # here
    kept = []
    for v in xs:
        if v > 0:
            kept.append(v)
    return kept


@refused(1.0, says="a Python bool on one path and a boolean array", fix="`bool(...)`")
def test_two_kinds_of_bool_are_added(x):
    flag = True if x > 0 else x < -5
    return flag + flag  # here


@refused(1.0, says="a string made from a traced value is returned", fix="format it last", under_jit=True)
def test_a_formatted_string_is_returned(x):
    text = f"{x}"  # here
    return text


@refused(DIGITS, says="limit of 512 alternatives", fix="fixed size")
def test_a_choice_has_too_many_alternatives(ns):
    names = [str(k) for k in range(600)]
    return len(names[ns[0]])  # here


# Traced values where Python needs its own


@refused(3, says="Shapes must be", fix="allocate the largest size", under_jit=True)
def test_a_shape_is_traced(n):
    return jnp.eye(n)  # here


@refused(3, says="cannot be traced", fix="allocate the largest size", under_jit=True)
def test_a_handler_does_not_catch_a_failure_to_trace(n):
    try:
        return jnp.eye(n).sum()  # here
    except Exception:
        return 0.0


@refused(1.0, says="cannot be traced: TypeError", fix="even if it will not run")
def test_an_arm_that_is_not_taken_does_not_trace(x):
    if x < 0:
        x = jnp.ones(2) * x + jnp.ones(3)  # here
    return x


@refused((TEN, 3), says="length of this slice", fix="argument `n`", under_jit=True)
def test_the_length_of_a_slice_is_traced(xs, n):
    return xs[:n]  # here


@refused(TEN, says="boolean mask", fix="`jnp.where(mask, x, 0)`", under_jit=True)
def test_a_selection_is_returned(xs):
    positive = xs[xs > 0]  # here
    return positive


@refused(3, says="list whose length is traced", fix="fixed size", under_jit=True)
def test_a_list_of_a_traced_number_of_repeats_is_returned(n):  # here
    return [0] * n


@refused(DIGITS, says="order of a set", fix="`sorted(...)`")
def test_the_order_of_a_set_would_show(ns):
    seen = set(ns)
    return list(seen)  # here


@refused(3, says="a traced key is added to a dict", fix="all its keys first")
def test_a_traced_key_is_new_among_unlike_values(n):
    table = {0: np.zeros(2), 1: np.zeros(3)}
    table[n] = 2.0  # here
    return table


@refused(1.0, says="used as a condition", fix="argument `x`")
def test_a_built_in_compares_traced_values(x):
    return list(heapq.merge([0.0, 2.0], [x]))  # here


@refused(1.0, says="used as a condition", fix="and not to `*`")
def test_a_generator_of_traced_length_is_starred(x):
    def maybe():
        if x > 0:  # here
            yield x

    return max(0, 1, *maybe())


@refused(3, says="length is traced", fix="Loop over it directly")
def test_a_traced_range_is_unpacked(n):
    return [*range(n)]  # here


@refused(21, says="`math.factorial`", fix="`math.gamma`")
def test_a_factorial_overflows(n):
    return math.factorial(n)  # here


@refused(TEN, says="masked_less` has no JAX overload", fix="`jax.numpy`")
def test_a_numpy_function_has_no_overload(xs):
    return np.ma.masked_less(xs, 0)  # here


@refused(TEN, says="`.strides`", fix="`jax.numpy`")
def test_an_array_attribute_has_no_overload(xs):
    return xs.strides  # here


@refused(TEN, says="`.shape`", fix="`reshape`")
def test_the_shape_of_an_array_is_assigned(xs):
    ys = xs * 2
    ys.shape = (2, 5)  # here
    return ys


# Loops


@refused(3, says="`xs` is an array float32[1] before an iteration", fix="`out[i] = value`")
def test_an_array_gains_axes_under_a_traced_bound(n):
    xs = jnp.zeros(1)
    for _ in range(n):  # here
        xs = jnp.stack([xs, xs])
    return xs


@refused(3, says="list whose length is traced", fix="a count", under_jit=True)
def test_a_list_grows_under_a_traced_bound(n):  # here
    out = []
    for i in range(n):
        out.append(i)
    return out


@refused(1.0, says="not alike", fix="Pad arrays to one shape")
def test_a_list_of_unlike_items_grows_under_a_traced_test(x):
    out = [np.zeros(2)]
    while x > 0.1:  # here
        x = x / 2
        out.append(np.full(3, x))
    return out


@refused(3, says="list whose length is traced", fix="a count", under_jit=True)
def test_a_comprehension_has_a_traced_length(n):  # here
    return [i * i for i in range(n)]


@refused(TEN, says="list whose length is traced", fix="count", under_jit=True)
def test_a_list_grows_until_a_traced_break(xs):  # here
    path = []
    for v in xs:
        if v > 5:
            break
        path.append(v)
    return path


@refused(1.0, says="length of this slice", fix="mask", under_jit=True)
def test_a_list_grows_until_a_traced_break_in_a_long_loop(x):
    path = []
    for _ in range(1000):
        x = x / 2
        path.append(x)
        if x < 1e-3:
            break
    return jnp.stack(path)  # here


@refused(1.0, says="cannot be staged", fix="Remove `stage=True`")
def test_a_loop_that_must_be_staged_needs_its_index(x):
    for i in autolax.loop(range(3), stage=True):  # here
        x = x + {0: 1, 1: 5, 2: 7}[i]
    return x


@refused(3, says="iterator is used again", fix="Index an array")
def test_an_iterator_is_used_after_a_traced_break(n):
    items = iter([1, 2, 3, 4])
    for item in items:
        if item == n:
            break
    return next(items)  # here


@refused(1, says="its iterator has effects", fix="Make a `list`")
def test_a_generator_with_effects_is_left_on_a_traced_condition(n):
    def noisy():
        with contextlib.nullcontext():
            for k in range(3):
                print(k)
                yield k

    for k in noisy():  # here
        if k == n:
            break
    return k


# Aliases


@refused(3, says="`b`", fix="Copy the object")
def test_arrays_that_a_traced_loop_made_may_be_one_and_are_changed(n):
    a = b = np.zeros(2)
    for i in range(n):
        a = a + 1
        b = a.copy() if i % 2 else a
    b[0] = n  # here
    return a


@refused(3, says="one object", fix="Compare their contents")
def test_arrays_that_a_traced_loop_made_are_compared_by_identity(n):
    a = b = np.zeros(2)
    for i in range(n):
        a = a + 1
        b = a.copy() if i % 2 else a
    return a is b  # here


# Effects


@refused(1.0, says="`items`", fix="Put the items in an array")
def test_an_iterator_is_advanced_in_an_arm(x):
    items = iter([1, 2])
    if x > 0:
        x = x + next(items)  # here
    return x


@refused(1.0, says="`getvalue` has to come after", fix="after the converted function")
def test_a_local_file_is_written_in_an_arm(x):
    buffer = io.StringIO()
    if x > 0:
        buffer.write("positive")
    return x, buffer.getvalue()  # here


@refused(1.0, says="iterator that outlives the call", fix="Take the items out")
def test_a_global_iterator_is_advanced(x):
    return x + next(TICKETS)  # here


@refused(1.0, says="exception on a traced condition", fix="`try`")
def test_a_generator_manager_would_have_to_catch(x):
    @contextlib.contextmanager
    def ignoring():
        try:
            yield
        except ValueError:
            pass

    with ignoring():  # here
        if x < 0:
            raise ValueError
    return x


# The boundary


@refused(jnp.zeros(2), says="`xs`", fix="Return the array")
def test_a_store_into_a_jax_argument_would_be_lost(xs):  # here
    xs[0] = 1


@refused((BUFFER[:3], BUFFER.view(np.int32)), says="shares memory", fix="`.copy()`")
def test_a_store_into_overlapping_arguments(a, b):  # here
    a[1] = 1
    return b


@refused(1.0, says="generator is returned", fix="Return a list")
def test_a_generator_is_returned(x):  # here
    return (x + k for k in range(3))


def test_a_function_has_no_source():
    namespace = {}
    exec("def hidden(x):\n    return x", namespace)
    with pytest.raises(autolax.ConversionError, match="`hidden` cannot be converted(?s:.*)a .py file"):
        autolax.convert(namespace["hidden"])


def test_a_built_in_has_no_source():
    with pytest.raises(autolax.ConversionError, match="`abs` is built in(?s:.*)a function that calls it"):
        autolax.convert(abs)


def test_an_ordinary_mistake_keeps_its_type_and_line():
    @autolax.convert
    def misspelt(x):
        return {"rate": x}["rat"]

    with pytest.raises(KeyError) as caught:
        misspelt(jnp.float32(1))
    assert '["rat"]' in str(caught.traceback[-1].statement)


@refused(1.0, says="`stack`", fix="whichever path")
def test_an_exit_stack_is_added_to_in_an_arm(x):
    with contextlib.ExitStack() as stack:
        if x > 0:
            stack.callback(print, "b")  # here


@functools.cache
def cached_table():
    return np.zeros(3)


@refused(1.0, says="the result of cached_table", fix="Return the value")
def test_a_cached_array_is_stored_into(x):
    cached_table()[0] = x  # here


@refused((1.0, 2.0), says="whether these are one object", fix="Compare their contents")
def test_is_on_a_number_that_a_traced_branch_chose(a, b):
    best = a if a > b else b
    return best is a  # here


@refused(TEN, says="whether these are one object", fix="Compare their contents")
def test_is_on_a_tuple_that_a_traced_branch_chose(xs):
    points = [(xs[0], xs[1]), (xs[2], xs[3])]
    best = points[0] if xs[0] > xs[2] else points[1]
    return sum(point[0] for point in points if point is not best)  # here


@refused(np.float32([1, np.nan, 0]), says="no consistent order", fix="`np.sort`")
def test_nan_is_sorted(xs):
    return sorted(xs)  # here


@refused(np.float32([1, np.nan, 0]), says="no consistent order", fix="`np.sort`")
def test_objects_are_sorted_by_nan(xs):
    class Item:
        def __init__(self, key):
            self.key = key

        def __lt__(self, other):
            return self.key < other.key

    return sorted(map(Item, xs))[0].key  # here


@refused(np.float32([np.nan, 1, 0]), says="NaN is looked for", fix="`np.argmax`")
def test_nan_is_found_by_its_identity(xs):
    items = list(xs)
    return items.index(max(items))  # here


@refused(np.float32([np.nan, *[0] * 11]), says="NaN is looked for", fix="`np.argmax`")
def test_nan_is_found_in_a_list_that_a_loop_built(xs):
    items = [2 * x for x in xs]
    return items[int(xs[1])] in items  # here


@refused(1.0, says="`state` is a _local", fix="an array or a dict")
def test_an_object_that_no_heap_snapshot_sees_into_is_changed_in_an_arm(x):
    state = threading.local()
    if x > 0:
        state.scale = 2  # here
