"""Loops assembled at random from the patterns that the optimiser rewrites give NumPy's answers."""

import os
import random
import runpy

import numpy as np
import pytest

import autolax

HEAD = """
import numpy as np

def loop(xs, rows, w):
    total, top, best, at, level = np.float32(0), xs[0], np.float32(-9), -1, np.float32(0)
    out, counts, sums = np.zeros(len(xs), np.float32), np.zeros(5, np.float32), np.zeros((5, 6), np.float32)
    for i in {iterations}:
"""
TAIL = "    return total, top, best, at, level, out, counts, sums\n"
RANGES = ["range(60)", "range(3, 50)", "range(59, -1, -1)", "range(0, 60, 2)", "range(int(xs[1]) + 40)"]
# The inputs are small integers, so that no rounding can flip a comparison, and ties are common.
VALUES = [
    "xs[i]",
    "xs[62 - i] - xs[i + 1]",
    "xs[i : i + 6].sum()",
    "xs[i : i + 6] @ w",
    "(abs(xs[i : i + 6] - xs[i + 2]) * rows[i]).sum()",
    "(rows[i : i + 2, 1:4] * w.reshape(2, 3)).sum()",
    "xs[i : i + 3].max()",
    "(rows[i] * w).min()",
    "rows[i] @ rows[i + 1]",
    "((rows[i] - w) ** 2).sum()",
    "sum(rows[i, j] * w[j] for j in range(6))",
    "xs[(i + 9) % 66] - xs[i - 2] + rows[min(i + 20, 65), 1]",
    "sum(xs[i - j] * xs[j] for j in range(10))",
]
TESTS = ["{value} > 0", "i % 3 and {value} <= 2", "level > {value}", "top < {value}"]
STATEMENTS = [
    "total += {value}",
    "top = max(top, {value})",
    "top = np.minimum(top, {value})",
    "v = {value}\nif v > best:\n    best, at = v, i",
    "v = {value}\nif v >= best:\n    best, at = v, i",
    "out[i] = {value}",
    "out[i + 1] = out[i] % 7 + {value}",
    "counts[int({value}) % 5] += {value}",
    "sums[int({value}) % 5] += rows[i]",
    "level = level % 5 * 2 + {value}",
    "j = i\nwhile j > 0 and out[j - 1] < {value}:\n    out[j] = out[j - 1] + 1\n    j -= 1",
    "if {value} > 6:\n    break",
    "total += level * {value}\nlevel = xs[i]",
    "if xs[i] > xs[at]:\n    at = i",
    "sums += np.outer(rows[i, :5], rows[i + 1])",
    "for j in range(i + 1, 62):\n    if xs[j] < xs[at]:\n        at = j",
    "for j in range(i, 62):\n    total += xs[j] * {value}",
    "for j in range(i):\n    total += xs[i - j] * xs[j] + (rows[j] * w).sum()",
    "for j in range(61, i, -1):\n    out[j] = out[j] % 9 + (rows[j] * rows[i]).max() + {value}",
    "out[i + 2] = (out[i] + out[i + 1] * out[i + 3]) % 7 + {value}",
    "k = int({value}) % 66\ntotal += out[k]\nout[k] = xs[i]\nout[i] += out[k]",
    "counts[i % 5] += {value}\ncounts[int(xs[i])] -= 1",
    "if out[i - 5] + {value} > out[i % 7]:\n    out[i % 7] = out[i - 5] % 5 + 1",
    "for j in range(20):\n    if xs[i - j] > {value}:\n        break\n    out[i] += j",
    "j, k = 0, 9\nwhile j < k:\n    if xs[j - 3] < {value}:\n        j += 1\n    else:\n        k -= 2\nout[i] = xs[k]",
]


def program(seed):
    rng = random.Random(seed)

    def filled(text):
        while "{value}" in text:
            text = text.replace("{value}", f"({rng.choice(VALUES)})", 1)
        return text.splitlines()

    lines = []
    for _ in range(rng.randint(1, 3)):
        statement = filled(rng.choice(STATEMENTS))
        guard = filled(f"if {rng.choice(TESTS)}:") if rng.random() < 0.4 else []
        lines += guard + ["    " * len(guard) + line for line in statement]
    return HEAD.format(iterations=rng.choice(RANGES)) + "".join(f"        {line}\n" for line in lines) + TAIL


@pytest.mark.parametrize("seed", range(int(os.environ.get("AUTOLAX_LOOPS", "12"))))
def test_a_generated_loop_agrees_with_the_optimiser_on_and_off(seed, tmp_path):
    (path := tmp_path / "loop.py").write_text(program(seed))
    loop, rng = runpy.run_path(str(path))["loop"], np.random.default_rng(seed)
    args = [rng.integers(-3, 4, shape).astype(np.float32) for shape in (66, (66, 6), 6)]
    for optimize in (True, False):
        for got, want in zip(autolax.convert(loop, optimize=optimize)(*args), loop(*args), strict=True):
            np.testing.assert_array_equal(got, want, err_msg=program(seed))
