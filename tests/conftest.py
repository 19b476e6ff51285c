import jax

# Before any array is made: the tests of sharding need several devices.
jax.config.update("jax_num_cpu_devices", 4)
