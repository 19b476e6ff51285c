"""Check that a converted function gives what the undecorated one gives."""

try:
    import hypothesis as _hypothesis  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("autolax.testing needs Hypothesis: pip install hypothesis") from error

from autolax.testing._check import NotCompared, assert_equivalent
from autolax.testing._fuzz import Report, fuzz
from autolax.testing._programs import Program, programs

__all__ = ["NotCompared", "Program", "Report", "assert_equivalent", "fuzz", "programs"]
