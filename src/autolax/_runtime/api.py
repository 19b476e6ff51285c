"""The names that rewritten code uses, as `_al.<name>`."""

from autolax._runtime.calls.calls import call
from autolax._runtime.core.stand_in import DEAD
from autolax._runtime.heap.outer_state import outer, variable, writes
from autolax._runtime.loops.folds import collect, delegate, exhausted, start
from autolax._runtime.loops.generators import advance, cursor, generator
from autolax._runtime.loops.loops import for_, produce, while_
from autolax._runtime.ops.access import at, updating
from autolax._runtime.ops.comparisons import chain, compare, in_, is_, is_not, not_in
from autolax._runtime.ops.iterables import unpack, unpack_mapping
from autolax._runtime.ops.operators import op
from autolax._runtime.ops.patterns import bound, matches
from autolax._runtime.ops.text import field, text
from autolax._runtime.overloads.builtin_functions import dict_of, set_of
from autolax._runtime.overloads.trees import transposed
from autolax._runtime.staging.branches import then
from autolax._runtime.staging.conditions import and_, assert_, if_, if_else, not_, or_
from autolax._runtime.staging.exceptions import not_ours, one_exception, plain_try, try_, with_
from autolax._runtime.staging.jumps import break_, continue_, result, return_
from autolax._runtime.staging.variables import assign, in_frame, read

__all__ = [
    "DEAD",
    "advance",
    "and_",
    "assert_",
    "assign",
    "at",
    "bound",
    "break_",
    "call",
    "chain",
    "collect",
    "compare",
    "continue_",
    "cursor",
    "delegate",
    "dict_of",
    "exhausted",
    "field",
    "for_",
    "generator",
    "if_",
    "if_else",
    "in_",
    "in_frame",
    "is_",
    "is_not",
    "matches",
    "not_",
    "not_in",
    "not_ours",
    "one_exception",
    "op",
    "or_",
    "outer",
    "plain_try",
    "produce",
    "read",
    "result",
    "return_",
    "set_of",
    "start",
    "text",
    "then",
    "transposed",
    "try_",
    "unpack",
    "unpack_mapping",
    "updating",
    "variable",
    "while_",
    "with_",
    "writes",
]  # fmt: skip
