"""Whatever an argument leads to is current on each call, and what a call does to it reaches the caller."""

import array
import csv
import dataclasses
import enum
import functools
import gc
import io
import logging
import operator
import queue
import threading
import types
import unittest.mock
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from oracle import TEN, Traces, agrees

import autolax

ONE = np.float32(1)
TRACES = Traces()


class Node:
    def __init__(self, weight):
        self.weight = weight


def scenario(story):
    """Turn a function of the decorator into the test that it gives the same with `convert` as with none."""

    def test():
        np.testing.assert_equal(np.array(story(autolax.convert)), np.array(story(lambda fn: fn)))

    return test


@scenario
def test_a_class_attribute_is_changed_between_calls(convert):
    class Base:
        gain, table = 2, np.ones(2)

    class Model(Base):
        @convert
        def apply(self, x):
            return x * self.gain * self.table[0]

        @classmethod
        @convert
        def shared(cls, x):
            return x * cls.gain

    seen = [Model().apply(ONE), Model.shared(ONE)]
    Base.gain = 3
    seen += [Model().apply(ONE), Model.shared(ONE)]
    Base.table[0] = 5
    return [*seen, Model().apply(ONE)]


@scenario
def test_a_list_on_the_class_and_a_default_grow_on_each_call(convert):
    class Model:
        seen = []

        @convert
        def count(self, x, log=[]):
            self.seen.append(1)
            log.append(1)
            return x + len(self.seen) + len(log)

    return [Model().count(ONE) for _ in range(3)]


@scenario
def test_what_is_behind_a_view_a_set_or_a_module_is_changed(convert):
    table, node, module = {"a": 1}, Node(1), types.ModuleType("settings")
    module.k = 1
    calls = [
        (convert(lambda x, c: x * sum(c)), table.values()),
        (convert(lambda x, c: x * c["a"]), types.MappingProxyType(table)),
        (convert(lambda x, c: x * c().weight), weakref.ref(node)),
        (convert(lambda x, c: x * sum(n.weight for n in c)), {node}),
        (convert(lambda x, c: x * sum(n.weight for n in c)), frozenset({node})),
        (convert(lambda x, c: x * c.k), module),
    ]
    before = [f(ONE, c) for f, c in calls]
    table["a"] = node.weight = module.k = 4
    return before + [f(ONE, c) for f, c in calls]


def test_an_unchanged_class_is_not_traced_again():
    traces = Traces()

    class Model:
        gain = 2

        @autolax.convert
        def apply(self, x):
            traces.append(1)
            return x * self.gain

    assert [Model().apply(ONE) for _ in range(3)] == [2, 2, 2]
    assert len(traces) == 1


@scenario
def test_objects_are_keys_and_members(convert):
    @convert
    def step(nodes, rates, x):
        for node in nodes:
            node.weight += rates[node] * x
        return {node: node.weight for node in nodes}

    node = Node(ONE)
    return step({node}, {node: 3}, ONE)[node], node.weight


@scenario
def test_a_file_and_an_array_are_changed_on_each_call(convert):
    @convert
    def record(x, counts, out):
        counts[0] += 1
        out.write("a")

    counts, out = array.array("i", [0]), io.StringIO()
    record(ONE, counts, out), record(ONE, counts, out)
    return counts[0], len(out.getvalue())


def test_a_queue_is_refused():
    with pytest.raises(autolax.ConversionError, match="`jobs` is a queue"):
        autolax.convert(lambda x, jobs: jobs.put(1))(ONE, queue.Queue())


@scenario
def test_a_numpy_attribute_stays_one(convert):
    class Model:
        def __init__(self):
            self.w = np.zeros(2)

        @convert
        def step(self, g):
            self.w = self.w - g

        @convert
        def update(self, g):
            for p in [self.w]:
                p -= g

    model = Model()
    model.step(np.ones(2)), model.update(np.ones(2))
    return model.w


@scenario
def test_a_dict_that_is_its_own_attributes(convert):
    class Config(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self

    def bump(config, x):
        config.n += x
        return config["n"]

    config = Config(n=0)
    return convert(bump)(config, ONE), config.n, config["n"]


def test_a_store_into_an_argument_that_is_also_a_global_is_refused():
    weights = np.zeros(2)

    def update(x, w):
        w += x
        return weights.sum()

    with pytest.raises(autolax.ConversionError, match="shares memory"):
        autolax.convert(update)(ONE, weights)
    assert not weights.any()


def test_a_finaliser_waits_for_the_original():
    closed = []

    class Resource:
        def __del__(self):
            closed.append(1)

    resource = Resource()
    autolax.convert(lambda r, x: x)(resource, ONE)
    gc.collect()
    assert not closed


@scenario
def test_an_attribute_that_the_path_taken_leaves_alone_is_the_same_object(convert):
    @convert
    def reset(model, x):
        if x > 0:
            model.node, model.weight = Node(0.0), model.weight + x

    model = Node(np.zeros(2, np.float32))
    node = model.node = Node(1.0)
    weight = model.weight
    reset(model, -ONE)
    kept = model.node is node, model.weight is weight
    reset(model, ONE)
    return *kept, model.node is node, model.weight is weight, model.weight[0]


@scenario
def test_a_chosen_argument_comes_back_as_itself(convert):
    first, second, pick = [1.0], [2.0], convert(lambda a, b, x: a if x > 0 else b)
    return pick(first, second, ONE) is first, pick(first, second, -ONE) is second


def test_a_chosen_argument_is_a_copy_under_an_outer_trace():
    pick = autolax.convert(lambda a, b, x: a if x > 0 else b)
    assert jax.vmap(lambda x: pick([1.0], [2.0], x)[0])(np.array([1.0, -1.0])).tolist() == [1, 2]


@scenario
def test_buffers_are_swapped_from_call_to_call(convert):
    @convert
    def step(model, x):
        model.back[:] = model.front + x
        if x > 0:
            model.front, model.back = model.back, model.front

    mine = np.zeros(2)
    model = types.SimpleNamespace(front=mine, back=np.ones(2))
    step(model, ONE), step(model, ONE)
    return mine


@scenario
def test_a_class_is_written_to_and_patched(convert):
    class Model:
        dirty, table = False, np.zeros(20_000)

        def inner(self, x):
            return x + self.table[0]

        @convert
        def apply(self, x):
            return self.inner(x)

        @convert
        def touch(self, x):
            type(self).dirty = True

    seen = [Model().apply(ONE)]
    Model.table[0] = 1
    seen.append(Model().apply(ONE))
    Model.inner = lambda self, x: -x
    seen.append(Model().apply(ONE))
    for _ in range(2):
        Model.dirty = False
        Model().touch(ONE)
    return *seen, Model.dirty


def test_a_list_on_the_class_is_not_added_to_under_a_traced_condition():
    class Model:
        errors = []

        @autolax.convert
        def apply(self, x):
            if x > 0:
                self.errors.append("positive")

    with pytest.raises(autolax.ConversionError, match="`Model.errors`"):
        Model().apply(-ONE)
    assert Model.errors == []


def test_a_store_into_an_argument_keeps_its_large_ints():
    def clear(a):
        a[0] = 0

    autolax.convert(clear)(a := np.array([2**32, 2**33]))
    assert a.tolist() == [0, 2**33]


Mode = enum.Enum("Mode", "on off")


@scenario
def test_what_is_left_in_an_argument_differs_in_kind_between_paths(convert):
    class Tracker:
        def __init__(self):
            self.mode, self.best, self.history, self.w = Mode.off, None, [], np.ones(2)

        @functools.cached_property
        def size(self):
            return self.w.sum()

        @convert
        def see(self, x):
            if x > 0:
                self.mode, self.best = Mode.on, x * self.size
                self.history.append(x)
            return self

    tracker, seen = Tracker(), []
    history = tracker.history
    for x in (-ONE, ONE, -ONE, 2 * ONE):
        assert tracker.see(x) is tracker
        seen += [
            tracker.mode is Mode.on,
            tracker.best or 0,
            len(history),
            sum(history),
            "size" in vars(tracker),
        ]
    return seen


def test_under_an_outer_trace_that_is_refused_and_nothing_changes():
    @autolax.convert
    def see(log, x):
        log["calls"] = 1
        if x > 0:
            log["history"].append(x)

    log = {"history": []}
    with pytest.raises(autolax.ConversionError, match="left in an argument"):
        jax.jit(lambda x: see(log, x))(ONE)
    assert log == {"history": []}


def test_a_read_only_argument_objects_only_to_a_store_that_happens():
    @autolax.convert
    def clip(a):
        if a.min() < 0:
            a[a < 0] = 0
        return a[0]

    assert clip(np.broadcast_to(ONE, 3)) == 1
    with pytest.raises(ValueError, match="read-only"):
        clip(np.broadcast_to(-ONE, 3))


@agrees(({}, 1.0), ({}, -1.0))
def test_a_new_list_of_either_length_is_left_in_an_argument(state, x):
    found = [x]
    if x > 0:
        found.append(2 * x)
    state["found"] = found


@scenario
def test_python_numbers_left_in_an_argument_keep_their_arithmetic(convert):
    @convert
    def step(state, x):
        seen = x * 2**-state.count, state.is_on + state.is_on, state.is_on is True
        if x > 0:
            state.count, state.is_on = state.count + 1, True
        return seen

    state = types.SimpleNamespace(count=0, is_on=False)
    return [step(state, ONE) for _ in range(3)]


@scenario
def test_an_int_enum_left_in_an_argument_is_still_the_member(convert):
    Phase = enum.IntEnum("Phase", "START RUN END")

    @convert
    def step(state, x):
        if state["phase"] is Phase.START and x > 0:
            state["phase"] = Phase.RUN
        elif state["phase"] is Phase.RUN:
            state["phase"] = Phase.END

    state = {"phase": Phase.START}
    return [step(state, x) or state["phase"].name for x in (-ONE, ONE, ONE)]


@scenario
def test_arguments_are_compared_with_globals_by_identity(convert):
    sun, moon = Node(100 * ONE), Node(ONE)
    frozen, extra = [sun], {sun: 7}

    @convert
    def f(body):
        return body.weight, body is sun, body not in frozen, body != sun, extra.get(body, 0)

    return [f(body) for body in (moon, sun, moon)]


@scenario
def test_state_is_keyed_by_the_id_of_an_argument(convert):
    @convert
    def step(weights, momentum):
        momentum[id(weights)] = momentum[id(weights)] * 2 + weights[0]

    first, second = np.ones(1), np.ones(1)
    momentum = {id(first): 0.0, id(second): 5.0}
    for weights in (first, second, first):
        step(weights, momentum)
    return list(momentum.values())


@scenario
def test_one_array_is_passed_twice(convert):
    f, a = convert(lambda a, b: (a is b, len({id(a), id(b)}))), jax.numpy.ones(2)
    return [f(a, a + 1), f(a, a), f(a + 1, a)]


@scenario
def test_objects_of_library_classes_are_changed_between_calls(convert):
    matrix, local = scipy.sparse.lil_matrix(np.eye(2)), threading.local()
    f = convert(lambda x, matrix, local: x * matrix.toarray().sum() * local.gain)
    seen = []
    for local.gain, matrix[0, 1] in (1, 0), (2, 0), (2, 5):
        seen.append(f(ONE, matrix, local))
    return seen


@scenario
def test_a_file_and_a_writer_are_used_on_every_call(convert):
    @convert
    def copy_line(x, source, writer):
        writer.writerow([line := source.readline().strip()])
        return x + int(line)

    source, writer = io.StringIO("1\n2\n"), csv.writer(out := io.StringIO())
    return [*(copy_line(ONE, source, writer) for _ in range(2)), len(out.getvalue())]


@scenario
def test_a_mock_is_called_on_every_call(convert):
    f, callback = convert(lambda x, callback: callback("start") and x), unittest.mock.Mock()
    return f(ONE, callback), f(ONE, callback), callback.call_count


@scenario
def test_equal_ranges_with_different_ends(convert):
    f = convert(lambda x, steps: x + steps.stop)
    return f(ONE, range(0, 5, 2)), f(ONE, range(0, 6, 2))


@scenario
def test_stores_into_a_bare_array_a_static_array_and_a_zero(convert):
    def f(bare, zeros, static):
        bare += 1
        zeros *= -1
        static[0] += 1

    f = f if convert is not autolax.convert else convert(f, static_argnames="static")
    bare, zeros, static = np.array(1.0), np.zeros(1), np.zeros(1)
    f(bare, zeros, static)
    return bare, np.signbit(zeros[0]), static[0]


@scenario
def test_a_default_of_a_callee_grows_on_each_call(convert):
    def count(calls=[]):
        calls.append(1)
        return len(calls)

    f = convert(lambda x: x + count())
    return f(ONE), f(ONE)


@scenario
def test_id_of_a_jax_array(convert):
    w = jax.numpy.ones(())
    return convert(lambda p, rates: p * rates.get(id(p), 0.0))(w, {id(w): 0.1})


@scenario
def test_arguments_in_tuple_keys_and_in_sets(convert):
    a, b = Node(ONE), Node(2 * ONE)
    springs, frozen = {(a, b): 5, frozenset([a, b]): 6}, {b}

    @convert
    def f(p, q):
        free = sum(node.weight for node in {p, q} - frozen)
        return springs.get((p, q), 0), springs[frozenset([p, q])], free, frozen.isdisjoint([q]), {q} == frozen

    return f(a, b), f(b, a)


def test_ids_that_only_find_repeats_and_a_queue_that_is_not_used_cause_no_trace():
    @autolax.convert
    def total(arrays, batches):
        TRACES.append(None)
        return sum(array.sum() for array in {id(array): array for array in arrays}.values())

    batches = queue.Queue()
    total([np.ones(2), np.ones(2)], batches)
    batches.put(1)
    before = len(TRACES)
    assert total([np.ones(2), np.ones(2)], batches) == 4 and len(TRACES) == before


def test_the_id_of_a_new_array_is_not_kept_as_a_key():
    def step(state, x):
        state["weights"] = weights = x + 1
        state[id(weights)] = 0

    with pytest.raises(autolax.ConversionError, match="`id` of an object that this call makes"):
        autolax.convert(step)({}, np.ones(2))


def test_a_writer_is_not_handed_a_traced_value():
    out = io.StringIO()
    with pytest.raises(autolax.ConversionError, match="`writerow` is handed a traced value"):
        autolax.convert(lambda x, writer: writer.writerow([x]))(ONE, csv.writer(out))
    assert not out.getvalue()


@scenario
def test_a_memoryview_is_changed_between_calls(convert):
    f, view = convert(lambda x, view: x * view[0]), memoryview(bytearray(b"a"))
    before, view[0] = f(ONE, view), 3
    return before, f(ONE, view)


@scenario
def test_an_attribute_that_one_path_sets_is_still_the_classs_on_the_other(convert):
    class Employee:
        rate = 1.5

        @convert
        def review(self, score):
            if score > 0:
                self.rate = 2 * score
            return self.rate

    seen = []
    for score in (ONE, -ONE):
        employee = Employee()
        seen += [employee.review(score), "rate" in vars(employee)]
        Employee.rate += 1
        seen += [employee.rate, employee.review(score)]
    return seen


@scenario
def test_an_object_with_such_attributes_is_returned(convert):
    class Tally:
        large, best = 0.5, None

    def count(xs):
        tally = Tally()
        for x in xs:
            if x > 5:
                tally.large += x
            if tally.best is None or x > tally.best:
                tally.best = x
        return tally

    inside_jit = jax.jit(lambda xs: autolax.convert(count)(xs).large)
    tallies = [(convert(count)(xs), xs) for xs in (TEN, -abs(TEN))]
    return [[t.large, t.best, "large" in vars(t), inside_jit(xs)] for t, xs in tallies]


@agrees(1.0, -1.0)
def test_the_standard_library_reads_such_an_attribute(x):
    @dataclasses.dataclass
    class Options:
        rate: float = dataclasses.field(default=2.0, init=False)

    options = Options()
    if x > 0:
        options.rate = x
    print(options)
    return options == Options(), operator.attrgetter("rate")(options) + 1, dataclasses.asdict(options)


@scenario
def test_an_object_that_is_the_callers_on_one_path_comes_back_as_itself(convert):
    def chosen(node, x):
        return node if x > 0 else Node(x)

    def doubled(node, x):
        while node.weight < x:
            node = Node(2 * node.weight)
        return node

    node = Node(ONE)
    results = [fn(node, x) for fn in map(convert, (chosen, doubled)) for x in (ONE, -ONE, 9 * ONE)]
    return [[result is node, result.weight] for result in results]


@scenario
def test_the_level_of_a_logger_is_changed_between_calls(convert):
    logger, seen = logging.getLogger(__name__), []
    is_verbose = convert(lambda logger, x: x + logger.isEnabledFor(logging.DEBUG))
    for level in (logging.DEBUG, logging.ERROR):
        logger.setLevel(level)
        seen.append(is_verbose(logger, ONE))
    return seen


@scenario
def test_weak_containers_know_the_callers_objects(convert):
    known, other = Node(ONE), Node(ONE)
    bonus, members = weakref.WeakKeyDictionary({known: 3}), weakref.WeakSet([known])
    score = convert(lambda node, x: x + bonus.get(node, 0) + 10 * (node in bonus) + 100 * (node in members))
    return score(known, ONE), score(other, ONE)


def test_a_weak_reference_to_an_argument_may_not_outlive_the_call():
    @autolax.convert
    def adopt(parent, child):
        child.parent = weakref.ref(parent)

    with pytest.raises(autolax.ConversionError, match="a weak reference outlives the call"):
        adopt(Node(ONE), Node(ONE))


class Named:
    def __init__(self, name, mass):
        self.name, self.mass = name, mass

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        return self.name == other.name


@pytest.mark.parametrize("hold", [set, frozenset, dict.fromkeys])
def test_a_key_with_its_own_hash_never_goes_stale(hold):
    @autolax.convert
    def weigh(x, bodies):
        for body in bodies:
            x, body.mass = x * body.mass, body.mass + 1
        return x

    body, one = Named("a", 1), np.float32(1)
    assert [weigh(one, hold([body])) for _ in range(2)] == [1, 2]
    body.mass = 1
    assert weigh(one, hold([body])) == 1 and body.mass == 2
    assert weigh(one, hold([Named("a", 7)])) == 7


def test_an_attribute_of_an_enum_member_never_goes_stale():
    member, scale = enum.Enum("Mode", "FAST").FAST, autolax.convert(lambda x, mode: x * mode.weight)
    for member.weight in (1, 2):
        assert scale(np.float32(1), member) == member.weight


def test_a_key_is_one_object_with_its_other_names_and_an_equal_one_is_not_compiled_again():
    traces = Traces()

    @autolax.convert
    def grow(x, weights, body):
        traces.append(1)
        body.mass = body.mass * x
        return sum(each.mass * weight for each, weight in weights.items())

    for _ in range(2):
        body = Named("a", 3)
        assert grow(np.float32(2), {body: 10}, body) == 60 and body.mass == 6
    assert len(traces) == 1


def test_what_is_inside_a_key_that_is_not_copied_never_goes_stale():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        sizes: list = dataclasses.field(compare=False)

    member, frozen, node = enum.Enum("Mode", {"FAST": {"rate": 1}}).FAST, Frozen([1]), Named("a", 1)
    node.neighbours = {node}

    @autolax.convert
    def total(x, table):
        mode, holder, (inner,) = table
        return x * mode.value["rate"] * holder.sizes[0] * inner.mass

    found = []
    for change in [
        lambda: 0,
        lambda: member.value.update(rate=2),
        lambda: frozen.sizes.insert(0, 3),
        lambda: setattr(node, "mass", 5),
    ]:
        change()
        found.append(total(np.float32(1), dict.fromkeys([member, frozen, frozenset([node])])))
    assert found == [1, 2, 6, 30]


@pytest.mark.parametrize("route", ["weak reference", "frozenset", "class attribute"])
def test_a_module_that_an_argument_leads_to_is_guarded(route):
    settings = types.ModuleType("settings")
    argument, module_of = {
        "weak reference": (weakref.ref(settings), lambda holder: holder()),
        "frozenset": (frozenset([settings]), lambda holder: next(iter(holder))),
        "class attribute": (type("Holder", (), {"module": settings})(), lambda holder: holder.module),
    }[route]
    scaled = autolax.convert(lambda holder, x: x * module_of(holder).scale)
    for settings.scale in (2, 3):
        assert scaled(argument, jnp.ones(())) == settings.scale


def test_a_file_is_not_read_twice_by_a_call_that_is_traced_twice():
    def load(a, b, source):
        a[0] = int(source.readline())
        return b[0]

    with pytest.raises(autolax.ConversionError, match="has already used a file"):
        autolax.convert(load)(same := np.zeros(1), same, io.StringIO("1\n2\n"))
