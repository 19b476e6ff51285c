"""What the code is tuned for: the back end, the version of JAX, and the thresholds measured on them.

Work is in the unit of `cost`, which is one addition on one element.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import lax

T = TypeVar("T")


class Target:
    #: From JAX 0.12, XLA's CPU back end compiles loops differently, and other forms of them are fastest.
    has_old_loops = jax.__version_info__ < (0, 12)
    #: Whether the library to which XLA hands a maximum on a CPU ignores NaN.
    max_loses_nan = jax.__version_info__ < (0, 12, 1)
    #: Whether `checkify` opens any primitive with a parameter `call_jaxpr`. Later versions refuse one.
    checkify_opens_calls = jax.__version_info__ < (0, 12, 2)

    #: Work, or elements to copy, too little to mind if it is done twice or when it is not needed.
    negligible = 64
    #: The work that a plain loop spends on an iteration, or on waiting for a few transcendental functions.
    iteration_work = 200
    #: The most work in the arms of a branch for all of them to run in a batched loop.
    batched_arms = 400
    #: From this much work for each element moved through memory, batching pays for the move.
    dense_work = 8
    #: Work beside which it is no matter that an argmax or a scatter takes one element at a time.
    scalar_pass = 32
    #: The least work in a masked batch. Inside a loop, a batch has the fixed cost of several calls.
    least_masked_work = 2000
    #: The work in a chunk of a loop of traced length, and its iterations. Much less would not pay for its calls.
    chunk_work, shortest_chunk, longest_chunk = 32_768, 16, 1024

    #: The most bytes that batched values may take, beyond one copy of the rows. On a CPU, a buffer of over
    #: 32 MiB is mapped afresh on every call, which can take longer than the work.
    most_bytes = 24 << 20
    #: What they take in one chunk of a loop that is over that limit: little enough to stay in the cache.
    chunk_bytes = 6 << 20
    #: The widest sliding window that is batched as shifted slices, and the widest as a gather.
    widest_shifted, widest_gathered = 64, 512
    #: How many times the size of a read its array must be, for a copy to cost more than a fusion barrier.
    barrier_ratio = 8
    #: From JAX 0.12, XLA may run two kernels of a loop side by side if each touches a buffer of this many bytes.
    concurrent_bytes = 256 << 10
    #: The most work in one operation of a loop that is compiled as one kernel, and in a matrix product there.
    native_work, native_product = 4096, 512
    #: The longest rows on which XLA's own loops beat its library, if they are reduced and if they are kept.
    short_reduced, short_kept = 32, 8
    #: The fewest rows that pay for being reduced several abreast, and the fewest elements for a two-pass argmax.
    fewest_to_widen, fewest_to_search = 1024, 8192

    @property
    def is_cpu(self) -> bool:
        """A guess, since JAX traces before it knows the platform. It follows the mesh and `jax.default_device`."""
        device = jax.sharding.get_abstract_mesh().abstract_device or jax.config.jax_default_device
        return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"

    @property
    def cheap_arms(self) -> int:
        """The most work to spend on running every arm. An accelerator has to send a condition to the host."""
        return 32 if self.is_cpu else 20_000

    def serial_work(self, primitive: str) -> int:
        """The work for each float in a function that XLA does not vectorise, and 0 for any other."""
        rate = _SERIAL.get(primitive, 0) or self.has_old_loops * _SERIAL_IF_OLD.get(primitive, 0)
        return rate if rate and self.is_cpu else 0

    def on_cpu(self, tuned: Callable[..., T], portable: Callable[..., T], *args: object) -> T:
        """`tuned(*args)` on a CPU, and elsewhere `portable(*args)`, which has the same value.

        Unlike `is_cpu` alone, this keeps what is tuned for a CPU out of a program that is exported for a GPU.
        """
        return lax.platform_dependent(*args, cpu=tuned, default=portable) if self.is_cpu else portable(*args)


_SERIAL = {"pow": 240} | dict.fromkeys(["atan2", "cbrt", "digamma", "lgamma", "rem", "tan"], 600)
_SERIAL_IF_OLD = {"cos": 160, "sin": 160, "acos": 600, "asin": 600, "atan": 600}

TARGET = Target()
