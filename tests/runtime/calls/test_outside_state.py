"""State that belongs to a library or to the system, read or changed by converted code."""

import json
import os
import queue
import sys

import numpy as np
import pytest
from absl import flags
from oracle import agrees, scenario
from scipy.interpolate import CubicSpline

import autolax

ONE = np.float64(1)


@scenario
def test_a_flag_that_changes(convert):
    settings = flags.FlagValues()
    flags.DEFINE_float("rate", 0.1, "", flag_values=settings)
    settings(["program"])
    scaled = convert(lambda x: x * settings.rate)
    first, settings.rate = scaled(ONE), 0.5
    return first, scaled(ONE)


def test_the_environment_and_the_command_line(monkeypatch):
    scaled = autolax.convert(lambda x: x * float(os.environ.get("SOME_SCALE", "1")) + ("--more" in sys.argv))
    monkeypatch.setattr(sys, "argv", ["program"])
    assert scaled(ONE) == 1
    monkeypatch.setenv("SOME_SCALE", "3")
    assert scaled(ONE) == 3
    sys.argv.append("--more")
    assert scaled(ONE) == 4


@scenario
def test_a_spline_that_is_changed_in_place(convert):
    spline = CubicSpline([0, 1, 2], [0, 1, 4])
    scaled = convert(lambda x: x * float(spline(0.5)))
    first = scaled(ONE)
    spline.c *= 2
    return first, scaled(ONE)


def test_a_file_that_comes_to_exist(tmp_path):
    stop = str(tmp_path / "stop")
    step = autolax.convert(lambda x: x * 0 if os.path.exists(stop) else x)
    assert step(ONE) == 1
    (tmp_path / "stop").touch()
    assert step(ONE) == 0


def test_a_file_that_is_opened_inside(tmp_path):
    def record(x):
        with open(tmp_path / "log", "a") as file:
            file.write(json.dumps({"loss": float(x)}) + "\n")

    for x in (ONE, 2 * ONE):
        autolax.convert(record)(x)
    assert (tmp_path / "log").read_text() == '{"loss": 1.0}\n{"loss": 2.0}\n'


def test_a_handler_that_would_miss_the_error_of_an_effect():
    results = queue.Queue(1)

    @autolax.convert
    def offer(x):
        try:
            results.put_nowait(x)
        except queue.Full:
            return -x
        return x

    assert offer(ONE) == 1
    with pytest.raises(autolax.ConversionError, match="raised Full"):
        offer(ONE)


@scenario
def test_draws_from_a_selection_and_with_a_traced_scale(convert):
    def act(values):
        return np.random.choice(np.flatnonzero(values == values.max())), np.random.exponential(values.max())

    np.random.seed(0)
    return [convert(act)(np.array([1.0, 3, 3, 0, 3])) for _ in range(4)], np.random.rand()


@agrees(np.arange(6.0).reshape(2, 3))
def test_arithmetic_keeps_the_order_in_memory(a):
    by_columns, by_rows = np.exp(a.T * 2), a * 2
    by_columns.ravel()[0] = by_rows.ravel()[0] = 7
    return by_columns, by_rows
