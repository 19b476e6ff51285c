"""Logging, warnings and progress bars happen as they do eagerly."""

import contextlib
import io
import logging
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import primitives, scenario
from tqdm import tqdm, trange

import autolax


def logger(level=logging.INFO):
    log, seen = logging.getLogger(f"tests.{object()}"), []
    log.setLevel(level)
    log.handle = lambda r: seen.append(
        (r.levelname, r.getMessage(), r.lineno, r.funcName, r.filename, r.exc_info and str(r.exc_info[1]))
    )
    return log, seen


@scenario
def test_logging_follows_paths_and_loops(convert):
    log, seen = logger()

    def report(x):
        log.log(logging.WARNING, f"ends at {x:.2f}", stacklevel=2)

    def descend(x):
        if np.isnan(x):
            log.error("bad input: %s", x)
            return
        steps = 0
        while x > 1:
            x, steps = x / 2, steps + 1
            log.debug("hidden %d", steps)
            logging.LoggerAdapter(log).info("step %(n)d", {"n": steps})
        report(x)

    fn = convert(descend)
    for x in (5, np.nan, 0.5):
        fn(np.float64(x))
    return seen


@scenario
def test_a_change_of_level_is_seen(convert):
    log, seen = logger()

    def show(x):
        log.debug("x = %r", x)
        return log.isEnabledFor(logging.DEBUG)

    fn = convert(show)
    return [log.setLevel(level) or fn(np.arange(2)) for level in (20, 10, 20)], seen


@scenario
def test_an_exception_is_logged(convert):
    log, seen = logger()

    def inverse(x):
        try:
            return 1 / float(x)
        except ZeroDivisionError:
            log.exception("failed")
            return 0.0

    return list(map(convert(inverse), np.arange(2.0))), seen


def test_a_level_that_is_off_costs_a_loop_nothing():
    log, _ = logger()

    def descend(x):
        while x > 1:
            x /= 2
            log.debug("%s", x)

    assert not [name for name in primitives(descend, 9.0) if "callback" in name]


def test_only_the_lanes_that_get_there_log():
    log, seen = logger()

    def check(x):
        if x < 0:
            log.info("%.0f", x)
        return x

    jax.jit(jax.vmap(autolax.convert(check)))(jnp.array([1.0, -2.0, 3.0]))
    jax.effects_barrier()
    assert [record[1] for record in seen] == ["-2"]


@scenario
def test_effects_of_all_kinds_keep_their_order(convert):
    out, log = io.StringIO(), logging.Logger("ordered")
    log.addHandler(logging.StreamHandler(out))

    def noisy(x):
        log.warning("first")
        if x > 0:
            print("second", x)
        while x > 1:
            x /= 2
            log.warning("%s", x)
        print("last")

    with contextlib.redirect_stdout(out):
        list(map(convert(noisy), np.array([4.0, -1.0])))
    return out.getvalue()


def solve(x):
    state = x * 2
    if x > 1:
        warnings.warn(f"did not converge: {x:.1f}", RuntimeWarning, stacklevel=2)
    return state


@scenario
def test_a_warning_names_the_caller(convert):
    fn = convert(solve)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in (0.0, 2.0, 3.0):
            fn(np.float64(x))
    return [(str(w.message), w.category.__name__, w.lineno, w.filename) for w in caught]


@scenario
def test_a_warning_is_an_error_that_can_be_caught(convert):
    def careful(x):
        try:
            return solve(x)
        except RuntimeWarning:
            return -1.0

    fn, seen = convert(careful), []
    for action in ("ignore", "error", "ignore"):
        with warnings.catch_warnings(action=action):
            seen += map(fn, np.array([0.0, 2.0]))
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="converge: 2.0"):
        convert(solve)(np.float64(2))
    return seen


@scenario
def test_a_filter_inside_the_function(convert):
    def quiet(x):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "did not")
            return solve(x)

    with warnings.catch_warnings(record=True, action="always") as caught:
        return convert(quiet)(np.float64(2)), len(caught)


def last_count(out):
    return re.findall(r"(\w+: )?.*?(\d+/\d+|\d+it)", out.getvalue().split("\r")[-1])[0]


def over_a_range(x, n, out):
    for _ in tqdm(range(1000), desc="fit", file=out):
        x = np.sin(x)
    return x


def until_a_break(x, n, out):
    for i, _ in enumerate(trange(50, file=out)):
        if i == n:
            break
        x = x + i
    return x


def of_traced_length(x, n, out):
    bar = tqdm(range(n), file=out)
    for _ in bar:
        x = x * 2
        bar.set_description(f"x{x:.0f}")
    return x


def by_hand(x, n, out):
    with tqdm(total=9, file=out) as bar:
        while x < 9:
            x += 2
            bar.update(2)
    return x


def in_a_comprehension(x, n, out):
    return [x * len(word) for word in tqdm(["a", "bc"], file=out)], sum(
        x * i for i in tqdm(range(20), file=out)
    )


@pytest.mark.parametrize(
    "program", [over_a_range, until_a_break, of_traced_length, by_hand, in_a_comprehension]
)
def test_a_bar_follows_its_loop_on_every_call(program):
    fn, out = autolax.convert(program), io.StringIO()
    for n in (7, 3):
        args = np.float64(1), np.int64(n), out
        want = program(*args), last_count(out)
        out.truncate(out.seek(0))
        assert (pytest.approx(fn(*args)) if program is over_a_range else fn(*args), last_count(out)) == want
