"""What rewritten code calls. Never imports `ast` or `gast`.

The modules are listed in the order in which they build on each other. Stand-ins branch when they are
used, and branches make stand-ins, so a module reaches one that comes later as `rt.<module>`, at call time.
"""

# ruff: noqa: I001
from autolax._runtime.state import remedies as remedies
from autolax._runtime.state import context as context
from autolax._runtime.state import stand_in as stand_in
from autolax._runtime.state import structure as structure
from autolax._runtime.state import shapes as shapes
from autolax._runtime.state import values as values
from autolax._runtime.state import cusps as cusps
from autolax._runtime.state import aliases as aliases
from autolax._runtime.state import exact as exact
from autolax._runtime.state import host_program as host_program
from autolax._runtime.state import arithmetic as arithmetic
from autolax._runtime.state import journal as journal
from autolax._runtime.state import hidden_state as hidden_state
from autolax._runtime.state import forms as forms
from autolax._runtime.state import views as views
from autolax._runtime.state import sources as sources
from autolax._runtime.state import markers as markers
from autolax._runtime.state import choices as choices
from autolax._runtime.state import logic as logic
from autolax._runtime.state import runs as runs
from autolax._runtime.state import text as text
from autolax._runtime.state import forcing as forcing
from autolax._runtime.state import entries as entries
from autolax._runtime.state import grouping as grouping
from autolax._runtime.state import copies as copies
from autolax._runtime.state import merge as merge
from autolax._runtime.control import jumps as jumps
from autolax._runtime.control import failures as failures
from autolax._runtime.control import outer_state as outer_state
from autolax._runtime.control import staging as staging
from autolax._runtime.control import branches as branches
from autolax._runtime.control import handlers as handlers
from autolax._runtime.control import printing as printing
from autolax._runtime.control import patterns as patterns
from autolax._runtime.items import masks as masks
from autolax._runtime.items import subscripts as subscripts
from autolax._runtime.items import moving_slices as moving_slices
from autolax._runtime.items import indexing as indexing
from autolax._runtime.items import stores as stores
from autolax._runtime.items import containers as containers
from autolax._runtime.items import keys as keys
from autolax._runtime.items import operators as operators
from autolax._runtime.items import comparisons as comparisons
from autolax._runtime.items import container_methods as container_methods
from autolax._runtime.items import variables as variables
from autolax._runtime.items import access as access
from autolax._runtime.looping import hints as hints
from autolax._runtime.looping import sequences as sequences
from autolax._runtime.looping import sequence_twins as sequence_twins
from autolax._runtime.looping import loop_statement as loop_statement
from autolax._runtime.looping import counters as counters
from autolax._runtime.looping import growth as growth
from autolax._runtime.looping import carry as carry
from autolax._runtime.looping import staged_loop as staged_loop
from autolax._runtime.looping import unrolling as unrolling
from autolax._runtime.looping import loops as loops
from autolax._runtime.looping import folds as folds
from autolax._runtime.callees import builtin_twins as builtin_twins
from autolax._runtime.callees import math_twins as math_twins
from autolax._runtime.callees import twin_table as twin_table
from autolax._runtime.callees import twins as twins
from autolax._runtime.callees import numpy_forms as numpy_forms
from autolax._runtime.callees import array_methods as array_methods
from autolax._runtime.callees import calls as calls
from autolax._runtime.callees import construction as construction
from autolax._runtime.callees import caches as caches
from autolax._runtime.callees import unconverted as unconverted
from autolax._runtime.callees import library_calls as library_calls
from autolax._runtime.callees import adapters as adapters
from autolax._runtime.callees import exporting as exporting
from autolax._runtime.callees import roots as roots
