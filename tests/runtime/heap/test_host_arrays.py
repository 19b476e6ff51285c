"""NumPy arrays that JAX cannot hold work while nothing traced decides their contents, and are refused after."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.sparse
from oracle import TEN, agrees, check

import autolax

FIELDS = [("mass", "f4"), ("hits", "i4")]
KINDS = {
    "records": lambda: np.zeros(2, FIELDS),
    "recarray": lambda: np.zeros(2, FIELDS).view(np.recarray),
    "with an object": lambda: np.zeros(2, [*FIELDS, ("tag", object)]),
}


def through_a_field(a, v):
    a["mass"][0] = v


def through_a_record(a, v):
    a[0]["mass"] = v


def whole_field(a, v):
    a["mass"] += v


def whole_record(a, v):
    a[0] = (v, 1, None)[: len(a.dtype)]


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("store", [through_a_field, through_a_record, whole_field, whole_record])
def test_a_store_into_records_is_static_or_refused(make, store):
    def on_every_iteration(xs):
        a, total = make(), 0
        for i, x in enumerate(xs):
            store(a, i)
            total += x * a["mass"].sum()
        return a["mass"], total

    def in_an_arm(a, xs):
        if xs[0] < 0:
            store(a, 1)

    def of_a_traced_value(a, xs):
        store(a, xs[0])

    check(on_every_iteration, TEN)
    for program in (in_an_arm, of_a_traced_value):
        given = make()
        with pytest.raises(autolax.ConversionError, match="which JAX cannot hold"):
            autolax.convert(program)(given, TEN)
        assert not given["mass"].any()


def test_a_static_store_into_an_argument_happens_on_every_call():
    @autolax.convert
    def hit(a, x):
        a["hits"] += 1
        return x

    for make in KINDS.values():
        a = make()
        for _ in range(2):
            a["hits"] = 0
            hit(a, TEN)
            assert a["hits"].tolist() == [1, 1]


@agrees(TEN, staged_as="scan")
def test_records_and_dates_are_read_in_a_staged_loop(xs):
    a, days = np.ones(2, FIELDS), np.arange("2024-01-01", "2024-01-05", dtype="M8[D]")
    total = 0
    for x in xs:
        if x > 0:
            total += x * a["mass"].sum() + len(days.copy())
    return total


@agrees(TEN, -TEN)
def test_objects_in_an_array_change_on_the_path_taken(xs):
    agents = np.array([SimpleNamespace(hits=0), SimpleNamespace(hits=0)])
    for x in xs:
        agents[1].hits += 1
        if x > 0:
            agents[0].hits += 1
    return agents[0].hits, agents[1].hits


@pytest.mark.parametrize("new", [np.ma.masked, 7.0])
@pytest.mark.parametrize("mask", [np.ma.nomask, [0, 1, 0]])
def test_a_masked_array_is_left_as_it_was(mask, new):
    def program(a, xs):
        if xs[0] < 0:
            a[0] = new

    a = np.ma.array([1.0, 2, 3], mask=mask)
    before = a.tolist()
    with pytest.raises(autolax.ConversionError, match="class MaskedArray"):
        autolax.convert(program)(a, TEN)
    assert a.tolist() == before


def test_a_traced_store_into_the_data_of_a_sparse_matrix_is_refused():
    def program(xs):
        matrix = scipy.sparse.eye(2).tocsr()
        if xs[0] > 0:
            matrix.data[0] = 5
        return matrix.toarray()

    with pytest.raises(autolax.ConversionError, match="shares its memory with a csr_matrix"):
        autolax.convert(program)(TEN)


@agrees(TEN)
def test_a_copy_of_a_field_takes_traced_stores(xs):
    mass, data = np.ones(2, FIELDS)["mass"].copy(), scipy.sparse.eye(2).tocsr().data.copy()
    mass[0] = data[1] = xs[0]
    return mass, data


@pytest.mark.parametrize(
    "wrap",
    [
        np.ma.array,
        lambda a: a.view(complex),
        lambda a: np.meshgrid(a, a, copy=False),
        lambda a: scipy.interpolate.RegularGridInterpolator(([0.0, 1.0],), a),
    ],
)
def test_an_array_that_something_else_still_uses_takes_no_traced_store(wrap):
    def program(xs, keep):
        a = np.zeros(2)
        wrapper = wrap(a) if keep else type(wrap(a))
        a[0] = xs[0]
        return a, wrapper is None

    assert autolax.convert(program)(TEN, False)[0].tolist() == [3, 0]
    with pytest.raises(autolax.ConversionError, match="shares its memory with"):
        autolax.convert(program)(TEN, True)


@pytest.mark.parametrize(
    "view", [lambda a: next(np.nditer(a, op_flags=["readwrite"])), lambda a: np.frombuffer(bytearray(8))]
)
def test_a_view_of_a_buffer_takes_no_traced_store(view):
    def program(xs):
        view(np.zeros(2))[...] = xs[0]

    with pytest.raises(autolax.ConversionError, match="shares its memory with"):
        autolax.convert(program)(TEN)


class Counted(np.ndarray):
    pass


@agrees(TEN, -TEN)
def test_attributes_of_a_subclass_follow_the_path(xs):
    a = np.ones(3).view(Counted)
    a.count = 0
    for x in xs:
        a.count += 2 if x > 0 else 1
    return a.count


@agrees(TEN)
def test_changes_that_only_python_can_follow_unroll_the_loop(xs):
    big, b, total = np.zeros(200_000, FIELDS), np.ones(2), 0
    masked = np.ma.array([1.0, 2, 3], mask=[0, 1, 0], hard_mask=True)
    for x in xs:
        big["hits"][0] += 1
        total += x
    for x in xs:
        scipy.linalg.blas.daxpy(np.ones(2), b)
        total += x
    for i, x in enumerate(xs):
        if i == 7:
            masked[0] = np.ma.masked
        total += x * masked.count()
    for i, x in enumerate(xs):
        masked.fill_value += 1
        total += x * (([False, 0.5] * 5)[i] is False)
    return big["hits"][0], b, total


@agrees(TEN, raises=ValueError)
def test_a_read_only_array_takes_no_store(xs):
    a = np.zeros(3)
    a.flags.writeable = False
    a[0] = xs[0]


@agrees(TEN)
def test_views_that_numpy_makes_of_a_static_array_still_follow_it(xs):
    a, turned = np.zeros(6), np.zeros((2, 3)).T.copy(order="F")
    (left, right), flipped = np.split(a, 2), np.flip(turned)
    a[0] = right[1] = turned[0, 1] = flipped[0, 1] = xs[0]
    return a, left, turned, flipped
