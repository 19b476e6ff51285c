"""Call JAX and the libraries built on it: real arrays go in, and boxed ones come out."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import operator
import types
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from autolax._errors import ConversionError
from autolax._libraries import Owner, owner_of, package_of
from autolax._runtime.calls import roots
from autolax._runtime.core import callables, dispatch, handlers, nodes, stand_in, trace_errors, width
from autolax._runtime.core.callables import holds_user_code, is_converted, is_users
from autolax._runtime.core.context import Halt, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import NodeHandler
from autolax._runtime.core.stand_in import Flag, StandIn
from autolax._runtime.heap import hooks
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.ops import access
from autolax._runtime.staging import branches, lanes, materialising, narrowing, stacks, static_sizes
from autolax._runtime.values import evaluation, folding, markers, singularities, values
from autolax._runtime.values.values import Kind, Value

_TAKE_ARRAYS_FOR_LISTS = frozenset(
    "array asarray stack concatenate concat vstack hstack dstack column_stack asanyarray ascontiguousarray".split()
)
_TRANSFORMATIONS = frozenset(
    """vmap pmap grad value_and_grad jacfwd jacrev jacobian hessian jvp vjp linearize jit checkpoint remat scan map
    eval_shape make_jaxpr shard_map filter_vmap filter_grad filter_value_and_grad filter_jit filter_checkpoint""".split()
)
_TRACE_ONCE = frozenset({"jit", "filter_jit", "checkpoint", "remat", "filter_checkpoint"})
_MAY_CACHE = _TRACE_ONCE | {"defvjp", "defjvp", "custom_vjp", "custom_jvp"}
_MOVE_LEAVES = frozenset(
    """leaves flatten unflatten leaves_with_path flatten_with_path tree_leaves tree_flatten tree_unflatten
    tree_leaves_with_path tree_flatten_with_path""".split()
)
_ARRAY_MODULES = (jax.numpy, jax.numpy.linalg, jax.nn)
_PASS_NUMPY_ON = ("block_until_ready", "checkpoint_name", "device_get", "stop_gradient")


class _ForLibrary(materialising.Materialiser):
    """Materialises the arguments of a library's function, and converts the user's functions among them."""

    def __init__(self, function: object, keeps_boxes: bool) -> None:
        super().__init__((lambda box: box) if keeps_boxes else narrowing.for_jax)
        self.keeps_boxes = keeps_boxes
        self.name = getattr(function, "__name__", "")

    def materialise(self, obj: object) -> Any:
        is_function = isinstance(obj, (types.FunctionType, types.MethodType, functools.partial))
        is_wrapper = is_converted(obj) and not isinstance(obj, roots.Handed)
        if is_wrapper or (is_function and holds_user_code(obj)):
            if self.keeps_boxes:
                return dispatch.call(obj)
            return roots.Handed(obj, may_be_cached=self.name in _MAY_CACHE, once=self.name in _TRACE_ONCE)
        if any(integration.is_spent_by_use(obj) for integration in hooks.active()):
            spare = copy.copy(super().materialise(obj))
            self.copies = [each for each in self.copies if each[0] is not obj]
            return spare
        return super().materialise(obj)

    def enters(self, obj: Any, handler: NodeHandler) -> bool:
        # A library's closure holds boxes once it has been through a join.
        if handler is handlers.FUNCTION:
            return not callables.is_left_alone(obj) and not is_users(obj)
        return super().enters(obj, handler)


@static_sizes.if_refused
def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and evaluation.are_jax_floats(args) and _is_in(function, *_ARRAY_MODULES):
        return _finished(function, args, {}, evaluation.on_jax_arrays(function, args), args)
    if (
        result := stand_in.taken_over(call, function, tuple(map(markers.contents_of, args)), kwargs)
    ) is not NotImplemented:
        return result
    name, receiver = getattr(function, "__name__", None), getattr(function, "__self__", None)
    if name == "replace" and dataclasses.is_dataclass(receiver) and not args:
        return dispatch.call(dataclasses.replace)(receiver, **kwargs)
    has_ref = any(type(x) is not Value and isinstance(x, jax.Ref) for x in (receiver, *args))
    if has_ref and name not in ("__getitem__", "get") and (has_not_raised := lanes.none_so_far()) is not True:
        return _store_if(has_not_raised, function, args, kwargs)
    if _only_moves_leaves(function, name, receiver) and not any(
        each.needs_real_arrays(_reachable(function, args)) for each in hooks.active()
    ):
        # It is pure. But it may run a constructor of the user's, which needs real arrays.
        with contextlib.suppress(ConversionError, TypeError, ValueError, AssertionError):
            return materialised_call(function, args, kwargs, moves_only=True)
    return materialised_call(function, args, kwargs)


def _only_moves_leaves(function: object, name: str | None, receiver: object) -> bool:
    """Whether it only rearranges a pytree. Boxes pass through such a function, with their kinds and aliases."""
    if name in _MOVE_LEAVES:
        return isinstance(receiver, jax.tree_util.PyTreeDef) or _is_in(function, jax.tree, jax.tree_util)
    return name == "tree_at" or function is jax.block_until_ready


def _reachable(*objects: object) -> Iterator[object]:
    """All that `objects` lead to. It is a generator, so that there is no walk unless an integration looks."""
    yield from HeapSnapshot(*objects).seen.values()


def _store_if(has_not_raised: Flag, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Store into a `jax.Ref` only where nothing has raised: tracing goes on after `raise`, with no way to undo."""
    if function is operator.setitem:  # JAX cannot transform a `cond` that stores.
        ref, index, new = args
        new = call(jax.numpy.where, has_not_raised, new, access.get_item(ref, index))
        return materialised_call(function, (ref, index, new), {})
    store = functools.partial(materialised_call, function, args, kwargs)
    return branches.either_way(
        has_not_raised, store, lambda: branches.throw(Halt()), [function, args, kwargs]
    )


def materialised_call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, moves_only: bool = False
) -> Any:
    name = getattr(function, "__name__", None)
    if name in _TAKE_ARRAYS_FOR_LISTS:
        args = stacks.stacked_lists(args)
    # A transformation calls its first argument, so an object there is not data.
    first = args[0] if name in _TRANSFORMATIONS and args else None
    if callable(first) and not isinstance(first, (types.FunctionType, StandIn)) and holds_user_code(first):
        args = (roots.Handed(first), *args[1:])
    materialise = _ForLibrary(function, moves_only)
    try:
        if isinstance(function, types.MethodType):
            function, args = function.__func__, (function.__self__, *args)
        elif handlers.is_pytree(type(function)):
            function, args = type(function).__call__, (function, *args)
        if isinstance(function, types.FunctionType) and not is_users(function):
            function = materialise(function)
        real_args = list(map(materialise, args))
        real_kwargs = {key: materialise(arg) for key, arg in kwargs.items()}
    except materialising.Undecided as undecided:
        return undecided.split(functools.partial(call, function), *args, **kwargs)
    handed = materialise.done.values()
    integrations = hooks.all_entered(lambda each: each.around_library_call(new for _, new in handed))
    is_pure = _is_in(function, *_ARRAY_MODULES)
    folded = folding.around(materialise.boxes) if is_pure else contextlib.nullcontext()
    try:
        with trace_errors.tracing_errors(), integrations, width.users(), folded:
            result = with_users_functions(function)(*real_args, **real_kwargs)
    except roots.ClosureChanged:
        raise
    except (ConversionError, jax.errors.JAXTypeError):
        if not isinstance(function, jax.stages.Wrapped) or not callables.wraps_user_code(function):
            raise
        # What is inside a jitted function cannot be replaced, but the `jit` adds nothing here.
        return dispatch.call(function.__wrapped__)(*args, **kwargs)  # type: ignore[attr-defined]
    materialise.write_back()
    originals = {id(new): old for old, new in handed if handler_of(new) is not None}
    if moves_only:
        originals |= {id(old): values.boxed(old) for old, new in handed if values.is_array(new)}
    return _finished(function, args, real_kwargs, result, materialise.boxes, originals)


def _finished(
    function: object,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    result: object,
    boxes: Sequence[Value],
    originals: dict[int, Any] | None = None,
) -> Any:
    """The boxed result of a call. `boxes` are all those that went into it."""
    result = materialising.boxed_result(result, Kind.JAX, values.origins_of(*boxes), originals)
    if _gives_jax_arrays(function, boxes):
        for box in values.boxes_among(jax.tree.leaves(result)):
            box.eager.made_by_jax = True
    if _is_in(function, *_ARRAY_MODULES) or function in (jax.lax.sqrt, jax.lax.rsqrt):
        singularities.note(result, function, args, kwargs)
    return result


def _is_in(function: object, *modules: types.ModuleType) -> bool:
    name = str(getattr(function, "__name__", None))
    return any(vars(module).get(name) is function for module in modules)


def _gives_jax_arrays(function: object, arguments: Sequence[Value]) -> bool:
    """JAX does so even for NumPy arguments. Other libraries may just apply operators to those."""
    home = getattr(function, "__module__", None)
    if package_of(home) == "jax":
        return "tree" not in str(home) and getattr(function, "__name__", None) not in _PASS_NUMPY_ON
    is_transformed = package_of(getattr(function, "__globals__", {}).get("__name__")) == "jax"
    has_only_jax = bool(arguments) and all(map(values.is_made_by_jax, arguments))
    return is_transformed or has_only_jax or isinstance(function, jax.stages.Wrapped)


def with_users_functions(wrapper: object, depth: int = 0) -> Any:
    """A copy of a library's wrapper, such as the result of `jax.grad`, with the user's functions converted."""
    if not here.scope.root.recursive or depth > 4 or not callables.wraps_user_code(wrapper):
        return wrapper

    def inner(obj: object) -> Any:
        if (isinstance(obj, types.FunctionType) and is_users(obj)) or is_converted(obj):
            return roots.Handed(obj, may_be_cached=True)
        return with_users_functions(obj, depth + 1) if callable(obj) and not isinstance(obj, type) else obj

    if isinstance(wrapper, types.FunctionType):
        cells = [(cell, inner(nodes.contents(cell))) for cell in wrapper.__closure__ or ()]
        closure = tuple(cell if new is nodes.contents(cell) else types.CellType(new) for cell, new in cells)
        aux, children = handlers.FUNCTION.open(wrapper)
        return handlers.FUNCTION.build(None, aux, [closure, *children[1:]])
    if isinstance(wrapper, jax.stages.Wrapped) or owner_of(type(wrapper).__module__) is not Owner.JAX:
        return wrapper
    clone = object.__new__(type(wrapper))
    vars(clone).update({name: x if name == "__wrapped__" else inner(x) for name, x in vars(wrapper).items()})
    return clone
