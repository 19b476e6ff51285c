"""Files, clocks and queues are used on every call."""

import csv
import datetime
import io
import json
import pathlib
import queue
import tempfile
import time

import numpy as np
import pytest
from oracle import scenario

import autolax


def test_a_clock_is_read_before_and_after_the_work():
    @autolax.convert
    def timed(x, n):
        start = time.perf_counter()
        for _ in range(n):
            x = np.sin(x) + 1
        return x, time.perf_counter() - start, time.time_ns()

    timed(np.float64(1), np.int64(1))
    before = time.perf_counter(), time.time_ns()
    _, inside, stamp = timed(np.float64(1), np.int64(5_000_000))
    assert type(inside) is float and before[1] <= stamp <= time.time_ns()
    assert (time.perf_counter() - before[0]) / 20 < inside


def test_a_loop_ends_when_its_time_is_up():
    @autolax.convert
    def anytime(x):
        start = time.monotonic()
        while time.monotonic() - start < 0.02:
            time.sleep(0.001)
            x += 1
        return x

    anytime(np.int64(0))
    assert anytime(np.int64(0)) <= 20


@scenario
def test_rows_and_queue_items_are_written_in_a_traced_loop(convert):
    def halve(x, writer, jobs):
        while x > 1:
            x /= 2
            writer.writerow({"x": x})
            jobs.put(x)

    out, jobs, fn = io.StringIO(), queue.Queue(), convert(halve)
    writer = csv.DictWriter(out, ["x"])
    fn(np.float64(5), writer, jobs), fn(np.float64(2), writer, jobs)
    return out.getvalue(), list(jobs.queue)


@scenario
def test_files_are_read_and_saved_on_every_call(convert):
    def scaled(x, folder):
        with open(folder / "gain.json") as file:
            y = x * json.load(file) + np.load(folder / "offset.npy")
        np.save(folder / "result.npy", y)
        return y

    fn, seen = convert(scaled), []
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        for n in range(2):
            (folder / "gain.json").write_text(str(n + 2))
            np.save(folder / "offset.npy", np.full(2, n))
            seen += [fn(np.float64(1), folder), np.load(folder / "result.npy")]
    return seen


def test_the_date_is_not_frozen():
    fn = autolax.convert(lambda x: (x, datetime.datetime.now()))
    assert fn(np.float64(1))[1] < fn(np.float64(1))[1]


def test_a_result_from_the_world_is_refused_in_a_traced_loop():
    def wait(x):
        while x > 0:
            x -= len(pathlib.Path(__file__).read_text())
        return x

    with pytest.raises(autolax.ConversionError, match="`read_text` may have an effect"):
        autolax.convert(wait)(np.float64(1))
