"""Constant folding of JAX operations, so that `int(jnp.ceil(1 / 0.3))` can be a size.

Inside a trace JAX stages an operation even if no operand is traced. That is best as a rule, since `jnp.zeros(10**8)`
would be a constant of the compiled program. So a call folds only after it has been refused without.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import jax

from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.values import values


def around(operands: Sequence[object]) -> contextlib.AbstractContextManager[None]:
    """Around a pure operation on `operands`. If this trace folds constants, all of it runs at once that can."""
    hints = RetraceHints.current()
    if hints.folds_constants:
        return jax.ensure_compile_time_eval()
    hints.has_constants = (
        hints.has_constants
        or not any(map(values.is_dynamic, operands))
        or any(values.is_on_device(x) and not values.is_dynamic(x) for x in operands)
    )
    return contextlib.nullcontext()
