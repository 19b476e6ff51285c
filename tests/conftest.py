import gc

import jax

# Before any array is made: the tests of sharding need several devices.
jax.config.update("jax_num_cpu_devices", 4)


def pytest_collection_finish():
    """Tracing makes many objects, and each full collection would walk JAX's modules and caches again."""
    gc.freeze()
    gc.set_threshold(50_000)
