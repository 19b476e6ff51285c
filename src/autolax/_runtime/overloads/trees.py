"""JAX's functions of pytrees, to which a box is a leaf like any other."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from autolax._runtime.calls import library_calls
from autolax._runtime.core import dispatch, handlers
from autolax._runtime.core.stand_in import Use
from autolax._runtime.heap import hooks
from autolax._runtime.loops import folds
from autolax._runtime.ops import iterables
from autolax._runtime.staging import materialising, stacks, static_sizes
from autolax._runtime.values import markers, values


def tree_map(original: Any, /, f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Any = None) -> Any:
    trees = tree, *rest
    nodes = [each for each in trees if handlers.is_pytree(type(each))]
    if any(integration.needs_real_arrays(nodes) for integration in hooks.active()):
        return library_calls.call(original, f, *trees, is_leaf=is_leaf)
    try:
        trees = materialising.Materialiser(lambda box: box)(trees)
    except materialising.Undecided as undecided:
        return undecided.split(functools.partial(tree_map, original, is_leaf=is_leaf), f, *trees)
    apply, test = dispatch.call(f), is_leaf and dispatch.call(is_leaf)
    with_paths = original.__name__.endswith("with_path")
    paths, treedef = jax.tree.flatten_with_path(trees[0], is_leaf=test)
    try:
        others = [treedef.flatten_up_to(other) for other in trees[1:]]  # type: ignore[attr-defined]
    except ValueError:
        return original(apply, *trees, is_leaf=test)  # Its message says where they differ.
    rows = zip(paths, *others, strict=True)
    results = [apply(*[path] * with_paths, *map(values.boxed, (leaf, *rest))) for (path, leaf), *rest in rows]
    try:
        return jax.tree.unflatten(treedef, results)
    except (TypeError, ValueError, AssertionError):  # A constructor of the user's needs real arrays.
        return library_calls.materialised_call(jax.tree.unflatten, (treedef, results), {})


def tree_all(tree: Any, **options: Any) -> Any:
    return folds.all_(library_calls.call(jax.tree.leaves, tree, **options))


def transposed(function: Any, *args: Any, **kwargs: Any) -> Any:
    """`zip(*rows)` or `jax.tree.map(f, *rows)`, without spelling out a list that a staged loop built."""
    *first, rows = args
    if (packed := markers.packed_in(rows)) is not None:
        rows = static_sizes.static(rows, packed._refusal(Use.SEQUENCE))
    if markers.is_stacked(rows) and function in (zip, jax.tree.map, jax.tree_util.tree_map):
        try:
            stack = stacks.as_stack(rows)
        except stacks.Unlike:
            pass
        else:
            tree = stack.template.item(stack.columns.__getitem__)
            if function is not zip:
                return jax.tree.map(lambda xs: dispatch.call(*first)(*stacks.of_array(xs)), tree, **kwargs)
            if isinstance(tree, (list, tuple)) and not markers.has_span(tree):
                return iter([tuple(stacks.of_tree(column, stack.count)) for column in tree])
    return dispatch.call(function)(*first, *iterables.unpack(rows), **kwargs)


_MAPS: Any = jax.tree.map, jax.tree.map_with_path, jax.tree_util.tree_map, jax.tree_util.tree_map_with_path
OVERLOADS: dict[Any, Callable[..., Any]] = {each: functools.partial(tree_map, each) for each in _MAPS}
OVERLOADS |= dict.fromkeys((jax.tree.all, jax.tree_util.tree_all), tree_all)
