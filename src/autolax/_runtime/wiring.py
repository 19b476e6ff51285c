"""Fills the tables through which the lower layers reach the higher ones. Every upward call goes through these."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable

from autolax._runtime.calls import calls, construction, library_calls
from autolax._runtime.core import dispatch, handlers, width
from autolax._runtime.heap import hooks
from autolax._runtime.integrations import (
    caches,
    interpreters,
    layers,
    linen,
    nnx,
    progress,
    reports,
    streams,
    type_checks,
)
from autolax._runtime.loops import folds
from autolax._runtime.ops import access, arithmetic, indexing, packing, stores
from autolax._runtime.overloads import (
    array_methods,
    builtin_functions,
    callbacks,
    heaps,
    iterators,
    numeric,
    selection_functions,
    sorting,
    trees,
)
from autolax._runtime.staging import conditions, effects, lanes, narrowing, splitting, static_sizes


def connect(rewrite: Callable[..., types.FunctionType]) -> None:
    dispatch.rewrite = rewrite
    dispatch.convert = calls.converted
    dispatch.call = calls.call
    dispatch.call_library = library_calls.call
    dispatch.call_numeric = width.widened(numeric.call)
    dispatch.call_on_selection = selection_functions.call
    dispatch.hand_over = effects.hand_over
    dispatch.get_attribute = access.get_attribute
    dispatch.get_item = access.get_item
    dispatch.each = folds.each
    dispatch.split = splitting.resolve
    dispatch.with_static_sizes = width.widened(static_sizes.static)
    dispatch.pack_on_every_path = packing.settle
    dispatch.operate = width.widened(arithmetic.operate)
    dispatch.array_attribute = width.widened(array_methods.attribute)
    dispatch.array_truth = width.widened(conditions.truth_of_array)
    dispatch.read_array = width.widened(static_sizes.if_refused(indexing.read))
    dispatch.write_array = width.widened(static_sizes.if_refused(stores.write))
    dispatch.shield = lanes.shielded
    dispatch.for_jax = width.widened(narrowing.for_jax)

    overloads = builtin_functions.table() | {dataclasses.replace: construction.replace}
    overloads |= sorting.OVERLOADS | callbacks.OVERLOADS | trees.OVERLOADS | heaps.OVERLOADS
    overloads |= selection_functions.OVERLOADS | iterators.OVERLOADS
    calls.OVERLOADS.update({id(function): overload for function, overload in overloads.items()})

    handlers.HANDLER_FACTORIES += [nnx.handler_of_class, linen.handler_of_class, streams.handler_of_class]
    hooks.INTEGRATIONS += [
        caches.Caches("functools"),
        reports.Logging("logging"),
        reports.Warnings("warnings"),
        streams.Generators("random"),
        type_checks.TypeChecks("builtins"),
        interpreters.Haiku("haiku"),
        interpreters.Numpyro("numpyro"),
        nnx.Nnx("flax.nnx"),
        linen.Linen("flax.linen"),
        layers.Sequential("flax.nnx"),
        layers.Equinox("equinox.nn"),
        progress.ProgressBars("tqdm"),
        progress.ProgressBars("rich.progress"),
    ]
