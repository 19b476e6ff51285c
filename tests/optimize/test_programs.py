"""The benchmark's kernels give NumPy's answers, and their independent iterations reach the optimiser intact."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import autolax

KERNELS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "kernels.py"))["SIZES"]
LOOPS_LEFT = {"huber_loss": 0, "nearest": 0, "gram_matrix": 0, "histogram": 0, "classify": 0, "diffuse": 1}


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_kernel_agrees_with_numpy_and_is_batched_where_it_can_be(kernel):
    args, converted = KERNELS[kernel][1](100), autolax.convert(kernel)
    np.testing.assert_allclose(converted(*args), kernel(*args), rtol=1e-3, atol=1e-4)
    if kernel.__name__ in LOOPS_LEFT:
        assert str(converted.trace(*args).jaxpr).count("scan[") == LOOPS_LEFT[kernel.__name__]
