"""`if`, and the expressions that choose: plain Python on a concrete condition, staged on a traced one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp

from autolax._errors import ConversionError, Site, current_site, site_of_code
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import here, note
from autolax._runtime.core.stand_in import Flag, StandIn
from autolax._runtime.heap import aliases
from autolax._runtime.staging import branches, failures, jumps
from autolax._runtime.staging.branches import Block
from autolax._runtime.staging.jumps import Exit, JumpKind, Variables
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import exact, logic, markers, singularities, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.logic import Implications
from autolax._runtime.values.values import Kind, Value

_LONGEST_NESTED_CHAIN = 4
_NOWHERE = Site("", 0, "")


def truth(x: object) -> Flag:
    """`bool(x)`, without failing if `x` is traced."""
    if x is True or x is False:
        return x
    return _truth(x) if here.scope.root.staging else bool(x)


@operation(report=aliases.will_read)
def _truth(x: Any) -> Flag:
    if isinstance(x, StandIn):
        return x._truth()
    if type(x) is list and markers.is_growing(x):
        return truth(markers.length(x) > 0)
    method = special_method(x, "__bool__") or special_method(x, "__len__")
    return truth(method()) if method else bool(x)


def truth_of_array(x: Value) -> Flag:
    data = x.data
    if not isinstance(data, Exact) and not values.is_abstract(data):
        return bool(data)
    if any(size != 1 for size in x.shape):
        raise ConversionError(
            f"this condition is an array {values.describe_type(data)}, and not one truth value",
            "Reduce it with `.any()` or `.all()`, or choose for each element with `jnp.where`.",
        )
    if x.kind is Kind.PYTHON and values.number_type(x) is int:
        return truth(operator.ne(x, 0))  # The comparison tells each arm the range of `x`.
    if isinstance(data, Exact):
        flag = x if type(data.example) is bool else Value(exact.step(bool, data), Kind.PYTHON)
    elif data.dtype != bool or x.shape:
        singularities.mask_cotangent(x)
        flag = Value(jnp.reshape(data, ()) != 0, Kind.PYTHON, x.origins)
    elif x.kind is Kind.PYTHON:
        flag = x
    else:
        flag = Value(data, Kind.PYTHON, x.origins)
        flag.born = x.born
        if implied := Implications.of(x):
            implied.attach(flag)
    return logic.known(flag)


def if_(test: object, body: Block, *rest: Any, carry: Collection[str] = (), site: Site | None = None) -> Exit:
    """`rest` has a (test, body) pair for each `elif`, and then the `else` block if there is one."""
    flag = truth(test)
    while type(flag) is bool:
        if here.scope.root.notes is not None and site is not _NOWHERE:
            note("Python", "the condition is static", site=site)
        if flag or not rest or type(rest[0]) is not tuple:
            return body() if flag else rest[0]() if rest else None
        (test, body), rest = rest[0], rest[1:]
        flag, site = truth(test()), site_of_code(test.__code__)
    blocks = [body, *(each[1] if type(each) is tuple else each for each in rest)]
    if len(rest) > _LONGEST_NESTED_CHAIN:
        return _flat_chain([(lambda: flag, body), *rest], carry)

    def otherwise() -> Exit:
        return if_(False, body, *rest, carry=carry, site=_NOWHERE)

    variables = Variables(blocks, carry)
    return branches.either_way(flag, body, otherwise, [body, rest], variables=variables, noted=site or True)


def _flat_chain(clauses: Sequence[Any], carry: Collection[str]) -> Exit:
    """A long `elif` chain as one branch after another, each arm jumping to the end, so that nothing nests."""

    def chosen(body: Block) -> Exit:
        return branches.then(body(), lambda: jumps.Jump(JumpKind.ONWARD, carry), variables=Variables())

    def clause(test: Block, body: Block) -> Exit:
        taken, variables = functools.partial(chosen, body), Variables([body])
        site = test.__globals__ is globals() or site_of_code(test.__code__)
        flag = truth(test())
        return branches.either_way(flag, taken, lambda: None, [body], variables=variables, noted=site)

    exit = None
    for each in clauses:
        test, body = each if type(each) is tuple else (lambda: True, each)
        exit = branches.then(exit, functools.partial(clause, test, body), variables=Variables([body]))
    return jumps.land(exit, JumpKind.ONWARD)


def if_else(test: object, if_true: Block, if_false: Block) -> Any:
    return branches.either_way(truth(test), if_true, if_false, [if_true, if_false], noted=True)


def _short_circuit(value: object, operands: Sequence[Block], stop_at: bool, test: bool) -> Any:
    for position, operand in enumerate(operands, 1):
        flag = truth(value)
        if flag is stop_at:
            return flag if test else value
        if type(flag) is bool:
            value = operand()
            continue
        later = _truth_of(operand) if test else operand
        held = functools.partial(_decided, value, stop_at, test)
        arms = (held, later) if stop_at else (later, held)
        value = branches.either_way(flag, arms[0], arms[1], [operand, value], noted=position == 1)
    return value


def _truth_of(operand: Block) -> Block:
    return lambda: truth(operand())


def _decided(value: Any, outcome: bool, test: bool) -> Any:
    is_flag = values.kind_of(value) is Kind.PYTHON and values.number_type(value) is bool
    return outcome if test or is_flag else value


def and_(first: Any, *rest: Block, test: bool = False) -> Any:
    """With `test`, only the truth of the result is used."""
    return _short_circuit(first, rest, False, test)


def or_(first: Any, *rest: Block, test: bool = False) -> Any:
    return _short_circuit(first, rest, True, test)


def not_(value: object) -> Flag:
    return logic.negate(truth(value))


def assert_(test: Any, message: Block | None = None) -> None:
    def fail() -> None:
        raise AssertionError(*([message()] if message else []))

    branches.either_way(truth(test), lambda: None, fail, [message], noted=True)


def raise_if(condition: Any, error: BaseException) -> None:
    flag = truth(values.boxed(condition))
    if flag is True:
        raise error
    if flag is not False:
        failures.add([(flag, error, current_site())])
