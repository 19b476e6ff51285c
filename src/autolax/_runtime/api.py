"""The names that rewritten code uses, as `_al.<name>`."""

import dataclasses

from autolax._runtime.callees import builtin_twins, callbacks, calls, construction, trees
from autolax._runtime.callees.calls import call
from autolax._runtime.callees.trees import transposed
from autolax._runtime.control.branches import and_, assert_, chain, if_, if_else, not_, or_, then
from autolax._runtime.control.handlers import not_ours, one_exception, plain_try, try_, with_
from autolax._runtime.control.jumps import break_, continue_, result, return_
from autolax._runtime.control.outer_state import outer, writes
from autolax._runtime.control.patterns import bound, matches
from autolax._runtime.items.access import at, unpack, unpack_mapping, updating
from autolax._runtime.items.comparisons import compare, in_, is_, is_not, not_in
from autolax._runtime.items.operators import op
from autolax._runtime.items.variables import assign, in_frame, read
from autolax._runtime.looping import folds, sorting
from autolax._runtime.looping.folds import collect, delegate, exhausted, start
from autolax._runtime.looping.loops import for_, while_
from autolax._runtime.state.text import field, text

_TWINS = builtin_twins.table() | folds.TWINS | sorting.TWINS | callbacks.TWINS | trees.TWINS
_TWINS |= {dataclasses.replace: construction.replace}
calls.TWINS.update({id(function): twin for function, twin in _TWINS.items()})

__all__ = [
    "and_", "assert_", "assign", "at", "bound", "break_", "call", "chain", "collect", "compare", "continue_",
    "delegate", "exhausted", "field", "for_", "if_", "if_else", "in_", "in_frame", "is_", "is_not", "matches",
    "not_", "not_in", "not_ours", "one_exception", "op", "or_", "outer", "plain_try", "read", "result",
    "return_", "start", "text", "then", "transposed", "try_", "unpack", "unpack_mapping", "updating", "while_",
    "with_", "writes",
]  # fmt: skip
