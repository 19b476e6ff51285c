"""Write `overloads.md` from the runtime's tables: python docs/make_overloads.py"""

import collections
import textwrap
from pathlib import Path

from autolax._runtime.overloads import builtin_functions, heaps, iterators, numpy_table, sorting

HEAD = """# Overloads

These functions are compiled when an argument is traced, as are all those of `math` and `cmath`, and NumPy's scalar types.
[Supported Python](supported.md) says what happens to the others. `python docs/make_overloads.py` writes this page.
"""


def page():
    names = collections.defaultdict(set)
    for table in (
        builtin_functions.table(),
        heaps.OVERLOADS,
        iterators.OVERLOADS,
        sorting.OVERLOADS,
    ):
        for function in table:
            names[(function.__module__ or "itertools").lstrip("_")].add(function.__name__)
    for module, (_, listed) in numpy_table.NAMESPACES.items():
        names[module.replace(":", ".")].update(listed.split())
    items = (
        f"- **`{module}`**: {', '.join(f'`{name}`' for name in sorted(found) if not name.startswith('_'))}"
        for module, found in sorted(names.items())
    )
    return "\n".join([HEAD, *(textwrap.fill(item, 160, subsequent_indent="  ") for item in items), ""])


if __name__ == "__main__":
    Path(__file__).with_name("overloads.md").write_text(page(), encoding="utf-8")
