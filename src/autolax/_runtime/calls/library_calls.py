"""Call JAX and the libraries built on it: real arrays go in, and boxed ones come out."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._libraries import Owner, owner_of, package_of
from autolax._runtime.calls import calls
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.context import Halt, here
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.ops import access, masks
from autolax._runtime.staging import branches, failures, forcing, runs
from autolax._runtime.values import choices, cusps, logic, markers, promotion, values

TAKE_ARRAYS_FOR_LISTS = frozenset(
    "array asarray stack concatenate concat vstack hstack dstack column_stack asanyarray ascontiguousarray".split()
)
_TRANSFORMATIONS = frozenset(
    """vmap pmap grad value_and_grad jacfwd jacrev jacobian hessian jvp vjp linearize jit checkpoint remat scan map
    eval_shape make_jaxpr shard_map filter_vmap filter_grad filter_value_and_grad filter_jit filter_checkpoint""".split()
)


class _ForLibrary(forcing.Forcer):
    """Also hands over the user's functions, converted."""

    def __init__(self, function: Any, keeps_boxes: bool) -> None:
        super().__init__((lambda box: box) if keeps_boxes else values.on_device)
        self.keeps_boxes = keeps_boxes
        self.name = getattr(function, "__name__", "")

    def force(self, obj: Any) -> Any:
        is_function = isinstance(obj, (types.FunctionType, types.MethodType, functools.partial))
        if is_function or (calls.is_converted(obj) and not isinstance(obj, rt.roots.Handed)):
            if calls.holds_user_code(obj) and self.keeps_boxes:
                return calls.call(obj)
            if calls.holds_user_code(obj):
                return rt.roots.Handed(obj, late=self.name in _MAY_CACHE, once=self.name in _TRACE_ONCE)
        if rt.adapters.is_spent_by_use(obj):
            spare = copy.copy(super().force(obj))
            self.copies = [each for each in self.copies if each[0] is not obj]
            return spare
        return super().force(obj)

    def enters(self, obj: Any, shape: structure.Shape) -> bool:
        # A library's closure holds boxes once it has been through a merge.
        is_closure = shape is shapes.FUNCTION and not calls.is_left_alone(obj) and not calls.is_users(obj)
        return is_closure or super().enters(obj, shape)


_TRACE_ONCE = frozenset({"jit", "filter_jit", "checkpoint", "remat", "filter_checkpoint"})
_MAY_CACHE = _TRACE_ONCE | {"defvjp", "defjvp", "custom_vjp", "custom_jvp"}


def stacked_lists(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`args`, with a first one that a staged loop built as the array that it really is."""
    if not args or not _holds_run(args[0]):
        return args
    # NumPy would widen these, and stacking would not.
    if len(found := set(map(promotion.eager_type, _numbers_in(args[0])))) > 1 and any(
        map(promotion.is_narrow, found)
    ):
        return args
    try:
        return runs.as_array(args[0]), *args[1:]
    except runs.Unlike:
        return args


def _numbers_in(item: Any) -> list[Any]:
    if type(item) in (list, tuple):
        return [x for part in structure.segments(item) for x in _numbers_in(part)]
    if type(item) is runs.Run:
        return [values.boxed(column) for column in item.columns]
    return [item] if type(item) is values.Value or values.is_number(item) else []


def _holds_run(items: Any) -> bool:
    if type(items) not in (list, tuple) or not here.scope.root.has_markers or markers.is_growing(items):
        return False
    return any(type(part) is runs.Run or _holds_run(part) for part in structure.segments(items))


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(type(arg) is masks.Masked for arg in args):
        return rt.selection_twins.call(call, function, *args, **kwargs)
    name = getattr(function, "__name__", None)
    if name == "replace" and dataclasses.is_dataclass(getattr(function, "__self__", None)) and not args:
        return rt.construction.replace(function.__self__, **kwargs)
    if _may_store_in_a_ref(function, args) and (healthy := failures.none_so_far()) is not True:
        return _store_if(healthy, function, args, kwargs)
    if rt.linen.is_users_method(function):
        return rt.linen.call_method(function, args, kwargs)
    if rt.trees.only_moves_leaves(function) and not rt.adapters.owns_any(function, args):
        # It is pure. But it may run a constructor of the user's, which needs real arrays.
        with contextlib.suppress(ConversionError, TypeError, ValueError, AssertionError):
            return forced_call(function, args, kwargs, moves_only=True)
    return forced_call(function, args, kwargs)


def _may_store_in_a_ref(function: Any, args: Sequence[Any]) -> bool:
    is_read = getattr(function, "__name__", None) in ("__getitem__", "get")
    return not is_read and any(
        isinstance(obj, jax.Ref) for obj in (getattr(function, "__self__", None), *args)
    )


def _store_if(healthy: logic.Flag, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Tracing goes on after a `raise`, and no journal could undo a store into a `jax.Ref`."""
    if function is operator.setitem:  # JAX cannot transform a `cond` that stores.
        ref, index, new = args
        return forced_call(
            function, (ref, index, call(jax.numpy.where, healthy, new, access.get_item(ref, index))), {}
        )
    return branches.either_way(
        healthy, lambda: forced_call(function, args, kwargs), _halt, [function, args, kwargs]
    )


def _halt() -> None:
    raise Halt


def forced_call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, moves_only: bool = False
) -> Any:
    name = getattr(function, "__name__", None)
    if name in TAKE_ARRAYS_FOR_LISTS:
        args = stacked_lists(args)
    if (
        name in _TRANSFORMATIONS
        and args
        and callable(args[0])
        and not isinstance(args[0], (types.FunctionType, StandIn))
    ):
        args = (_as_function(args[0]), *args[1:])
    force = _ForLibrary(function, moves_only)
    try:
        if isinstance(function, types.MethodType):
            function, args = function.__func__, (function.__self__, *args)
        elif shapes.is_pytree(type(function)):
            function, args = type(function).__call__, (function, *args)
        function = (
            force(function)
            if isinstance(function, types.FunctionType) and not calls.is_users(function)
            else function
        )
        forced_args, forced_kwargs = [force(arg) for arg in args], {k: force(v) for k, v in kwargs.items()}
    except forcing.Undecided as undecided:
        return for_each_alternative(undecided.value, lambda a, k: call(function, *a, **k), args, kwargs)
    try:
        with (
            failures.tracing_errors(),
            rt.adapters.in_current_trace(new for _, new in force.done.values()),
            rt.linen.converting(),
        ):
            result = with_users_functions(function)(*forced_args, **forced_kwargs)
    except rt.roots.ClosureChanged:
        raise
    except (ConversionError, jax.errors.JAXTypeError):
        if not isinstance(function, jax.stages.Wrapped) or not calls.wraps_user_code(function):
            raise
        # What is inside a jitted function cannot be replaced, but the `jit` adds nothing here.
        return calls.call(function.__wrapped__)(*args, **kwargs)  # type: ignore[attr-defined]
    force.write_back()
    originals = {id(new): old for old, new in force.done.values() if shapes.shape_of(new) is not None}
    if moves_only:
        originals |= {id(old): values.boxed(old) for old, new in force.done.values() if values.is_array(new)}
    result = boxed_result(result, values.Kind.JAX, values.origins_of(*force.boxes), originals)
    if _gives_jax_arrays(function):
        for box in jax.tree.leaves(result):
            if type(box) is values.Value:
                box.made_by_jax = True
    if _is_in(function, jax.numpy, jax.numpy.linalg, jax.nn) or function in (jax.lax.sqrt, jax.lax.rsqrt):
        cusps.note(result, function, args, forced_kwargs)
    return result


def _is_in(function: Any, *modules: types.ModuleType) -> bool:
    return any(vars(module).get(str(getattr(function, "__name__", None))) is function for module in modules)


def _gives_jax_arrays(function: Any) -> bool:
    """Whether it does so for NumPy arguments too. Other libraries may just apply operators to those."""
    home = getattr(function, "__module__", None)
    if package_of(home) == "jax":
        return "tree" not in str(home) and getattr(function, "__name__", None) not in _PASS_NUMPY_ON
    is_transformed = package_of(getattr(function, "__globals__", {}).get("__name__")) == "jax"
    return is_transformed or isinstance(function, jax.stages.Wrapped)


_PASS_NUMPY_ON = ("block_until_ready", "checkpoint_name", "device_get", "stop_gradient")


def _as_function(obj: Any) -> Any:
    """A transformation calls its first argument, so an object there is not data."""
    return rt.roots.Handed(obj) if calls.holds_user_code(obj) else obj


def for_each_alternative(
    undecided: Any, again: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    def with_option(option: Any) -> Any:
        class Substitute(forcing.Forcer):
            def force(self, obj: Any) -> Any:
                return (
                    option
                    if obj is undecided
                    else obj
                    if isinstance(obj, StandIn) or choices.is_open(obj)
                    else super().force(obj)
                )

        return again(*Substitute(lambda box: box)((args, kwargs)))

    return choices.resolve(with_option, undecided)


def boxed_result(
    result: Any,
    kind: values.Kind | None = None,
    origins: frozenset[str] = values.NO_ORIGIN,
    originals: dict[int, Any] | None = None,
) -> Any:
    """Each array in `result` in a box of its own, since the library may have passed one straight through."""
    if originals and id(result) in originals:
        return originals[id(result)]
    shape = shapes.shape_of(result)
    if shape not in (shapes.TUPLE, shapes.LIST, shapes.DICT):
        return values.fresh(result, kind, origins)
    layout, parts = shape.open(result)
    boxes = [boxed_result(part, kind, origins, originals) for part in parts]
    return (
        result
        if all(a is b for a, b in zip(parts, boxes, strict=True))
        else shape.build(type(result), layout, boxes)
    )


def with_users_functions(wrapper: Any, depth: int = 0) -> Any:
    """A library's wrapper, such as the result of `jax.grad`, around converted copies of what it wraps."""
    if not here.scope.root.recursive or depth > 4 or not calls.wraps_user_code(wrapper):
        return wrapper

    def inner(part: Any) -> Any:
        if (isinstance(part, types.FunctionType) and calls.is_users(part)) or calls.is_converted(part):
            return rt.roots.Handed(part, late=True)
        return (
            with_users_functions(part, depth + 1) if callable(part) and not isinstance(part, type) else part
        )

    if isinstance(wrapper, types.FunctionType):
        cells = [(cell, inner(structure.contents(cell))) for cell in wrapper.__closure__ or ()]
        closure = tuple(
            cell if new is structure.contents(cell) else types.CellType(new) for cell, new in cells
        )
        layout, parts = shapes.FUNCTION.open(wrapper)
        return shapes.FUNCTION.build(None, layout, [closure, *parts[1:]])
    if isinstance(wrapper, jax.stages.Wrapped) or owner_of(type(wrapper).__module__) is not Owner.JAX:
        return wrapper
    clone = object.__new__(type(wrapper))
    vars(clone).update(
        {name: part if name == "__wrapped__" else inner(part) for name, part in vars(wrapper).items()}
    )
    return clone
