"""Write `if`, `while` and `for` on traced values in JAX, and get `cond`, `while_loop` and `scan`."""

from autolax._api import convert, do_not_convert, loop, to_source
from autolax._errors import ConversionError
from autolax._explain.explanation import explain
from autolax._to_lax.module import to_lax

__version__ = "0.1.0"
__all__ = ["ConversionError", "convert", "do_not_convert", "explain", "loop", "to_lax", "to_source"]
