"""`to_lax`: trace a call, and write the module round the function's body."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from autolax._api import convert, function_inside
from autolax._boundary import results
from autolax._boundary.function import Converted
from autolax._errors import ConversionError, site_of_code, without_our_frames
from autolax._explain.explanation import Brief
from autolax._runtime.core import handlers, walk, width
from autolax._runtime.core.context import Note
from autolax._runtime.core.transcription import Transcription
from autolax._runtime.values.values import NUMBERS, is_array
from autolax._to_lax import nodes, writing
from autolax._to_lax.nodes import Block, Node
from autolax._to_lax.reading import Reader
from autolax._to_lax.variables import identifier
from autolax._tracing import jaxpr_of

_LITERALS = (type(None), bool, int, float, str, bytes)


def to_lax(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The source of a module that defines `fn` with `lax.cond`, `while_loop`, `fori_loop` and `scan`.

        print(autolax.to_lax(collatz, jnp.int32(27)))

    It is for the shapes and static values of these arguments, and imports only JAX and the standard library. A comment
    at its top says where it does less than the converted function. A `jax.ShapeDtypeStruct` may stand for any array.
    """
    try:
        return _Module(fn, args, kwargs).source()
    except Exception as error:
        without_our_frames(error)
        raise


class _Module:
    def __init__(self, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        converted: Converted[..., Any] = convert(fn)
        options = dataclasses.replace(converted._options, jit=True, optimize=False, donate_argnames=())
        self.converted = Converted(converted._inner, options)
        self.converted._transcription = self.transcription = Transcription()
        self.transcription.is_on = True
        function = function_inside(fn)
        self.name = function.__name__ if function.__name__.isidentifier() else "function"
        self.site, self.signature = site_of_code(function.__code__), inspect.signature(converted._inner)
        self.bound, self.top = self.signature.bind(*args, **kwargs), Block()
        self.classes: dict[tuple[str, tuple[str, ...]], str] = {}
        """The name of each named tuple that is returned, by its own name and its fields."""

    def _refusal(self, what: str, fix: str) -> ConversionError:
        return nodes.cannot_write(what, fix, [self.site])

    def source(self) -> str:
        self.bound.apply_defaults()
        for name in writing.RESERVED.intersection([self.name, *self.signature.parameters]):
            raise self._refusal(f"a function that uses the name `{name}` for something else", "Rename it.")
        params = {name: Node("param", None, block=self.top) for name in self.signature.parameters}
        result = self._read(params)
        writer = writing.Writer(self.top, self.name, params)
        body = writer.lines(self.top, self.top.results, [(node, name) for name, node in params.items()])
        text = self._spelled(result, writer, iter(self.top.results))
        body.append(f"return {text[1:-1] if type(result) is tuple and len(result) > 1 else text}")
        classes = [(name, fields) for (_, fields), name in self.classes.items()]
        classes += [(name, fields) for fields, name in writer.classes.items()]
        definitions = [f'{name} = namedtuple("{name}", "{" ".join(fields)}")' for name, fields in classes]
        code = [self._header(), *(f"    {line}" * bool(line) for line in writing.tidy(body))]
        sections = [self._remarks(writer), *_imports("\n".join(code), bool(classes)), definitions]
        return (
            "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n\n\n" + "\n".join(code) + "\n"
        )

    def _read(self, params: dict[str, Node]) -> Any:
        """Fill the top block. Gives the result, with an `_Output` for each array."""
        arguments = {name: _with_own_arrays(value) for name, value in self.bound.arguments.items()}
        bound, notes = inspect.BoundArguments(self.signature, arguments), list[Note]()
        if (traced := self.converted._traced(bound.args, bound.kwargs, notes)) is None:
            raise self._refusal(
                "a function that uses the state of its caller's library", "Pass arrays to it."
            )
        jaxpr, tree, flat = traced
        found: list[Any] = []

        def unpacked(*leaves: Any) -> list[Any]:
            out = tree.unflatten(jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *leaves))
            if type(out) is results.Packed and (out.plan.changed or out.plan.stored):
                raise self._refusal("a change to an argument or a global", "Work on a copy, and return that.")
            if results.always_raises(out):
                raise self._refusal("a function that raises for every input", "Call it to see the exception.")
            arrays: list[Any] = []
            out = (
                results.unpack(dataclasses.replace(out, code=None), leaves, flat.objects)
                if type(out) is results.Packed
                else out
            )
            found.append(self._outline(out, arrays))
            return arrays

        places = {
            id(x): (name, path) for name, value in arguments.items() for path, x in _arrays_in(value, "")
        }
        inputs = [
            self._input(x, of, places.get(id(x)), params)
            for x, of in zip(flat.leaves, jaxpr.in_avals, strict=True)
        ]
        with width.wide():
            files = {self.site.filename, *(note.site.filename for note in notes if note.site)}
            self.top.results = Reader(files).read(jaxpr_of(unpacked, *jaxpr.in_avals), inputs, self.top)
        return found[0]

    def _input(self, leaf: Any, of: Any, place: tuple[str, str] | None, params: dict[str, Node]) -> Node:
        if place is None and type(leaf) in NUMBERS:
            raise self._refusal("a Python number that is traced", "Pass it as an array.")
        if place is None:
            return nodes.constant(leaf, of)
        name, path = place
        form = "{0}" + path.replace("{", "{{").replace("}", "}}")
        node = Node("part", nodes.narrowed(of), (params[name],), form, block=self.top)
        # A NumPy array cannot be indexed with a traced value.
        return (
            node
            if not isinstance(leaf, np.ndarray)
            else self.top.add(Node("input", node.type, (node,), "jnp.asarray({0})", name=name))
        )

    def _outline(self, x: Any, arrays: list[Any]) -> Any:
        if is_array(x) or isinstance(x, np.generic):
            arrays.append(jax.numpy.asarray(x))
            return _Output
        if isinstance(x, enum.Enum) and isinstance(x, (int, str)):
            return x.value
        if dataclasses.is_dataclass(x) or hasattr(x, "_asdict"):
            names = getattr(x, "_fields", None) or [each.name for each in dataclasses.fields(x)]
            return _Record(type(x).__name__, {key: self._outline(getattr(x, key), arrays) for key in names})
        if type(x) in (tuple, list):
            return type(x)(self._outline(part, arrays) for part in x)
        if type(x) is dict and all(map(_is_literal, x)):
            return {key: self._outline(part, arrays) for key, part in x.items()}
        if type(x) in (*_LITERALS, complex):
            return x
        raise self._refusal(
            f"a result that holds a {type(x).__name__}", "Return arrays, in tuples, lists or dicts."
        )

    def _spelled(self, x: Any, writer: writing.Writer, outputs: Iterator[Node]) -> str:
        spelled = functools.partial(self._spelled, writer=writer, outputs=outputs)
        if x is _Output:
            return writer.expression(next(outputs)).text
        if type(x) is _Record:
            key = x.name, tuple(x.fields)
            name = self.classes[key] = self.classes.get(key) or writer.fresh(identifier(x.name))
            return f"{name}({', '.join(map(spelled, x.fields.values()))})"
        if type(x) is dict:
            return "{" + ", ".join(f"{key!r}: {spelled(part)}" for key, part in x.items()) + "}"
        if type(x) in (tuple, list):
            items = ", ".join(map(spelled, x))
            return f"[{items}]" if type(x) is list else f"({items}{',' * (len(x) == 1)})"
        return nodes.spelled(x) if type(x) in (float, complex) else repr(x)

    def _header(self) -> str:
        def plain(param: inspect.Parameter) -> inspect.Parameter:
            is_kept = param.default is param.empty or _is_literal(param.default)
            return param.replace(annotation=param.empty, default=param.default if is_kept else None)

        parameters = list(map(plain, self.signature.parameters.values()))
        is_ambiguous = not {"l", "O", "I"}.isdisjoint([self.name, *self.signature.parameters])
        return f"def {self.name}{inspect.Signature(parameters)}:" + "  # noqa: E741, E743" * is_ambiguous

    def _remarks(self, writer: writing.Writer) -> list[str]:
        arguments = ", ".join(f"{name}={Brief().repr(value)}" for name, value in self.bound.arguments.items())
        remarks = [f"For {arguments or 'no arguments'}."]
        remarks += ["Numbers have 32 bits, and wrap round."] * (not width.users_x64())
        remarks += ["No reverse mode: a loop has a traced length."] * writer.has_traced_count
        remarks += ["Nothing is checked, and no exception is raised."] * self.transcription.drops_errors
        if rooms := self.transcription.capacities:
            remarks.append(
                f"A container or a stack holds at most {' or '.join(map(str, sorted(rooms)))} items."
            )
        return [f"# {line}" for line in textwrap.wrap(" ".join(remarks), 88)]


class _Output:
    """Stands for an array in the result."""


@dataclasses.dataclass
class _Record:
    name: str
    fields: dict[str, Any]


def _is_literal(x: object) -> bool:
    if type(x) is tuple:
        return all(map(_is_literal, x))
    return type(x) in _LITERALS and (type(x) is not float or math.isfinite(x))


def _with_own_arrays(x: Any) -> Any:
    """`x`, with a new object for each array, so that one which is passed twice is two parameters."""
    if isinstance(x, (np.ndarray, np.generic)):
        return x.view() if isinstance(x, np.ndarray) else type(x)(x)
    if is_array(x) or isinstance(x, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=getattr(x, "weak_type", False))
    handler = handlers.handler_of(x)
    return (
        x
        if handler is None or (callable(x) and not any(_arrays_in(x, "")))
        else walk.mapped(x, handler, _with_own_arrays)
    )


def _arrays_in(x: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each array in an argument, with the code that reaches it."""
    if is_array(x) or isinstance(x, (np.generic, jax.ShapeDtypeStruct)):
        yield path, x
    elif isinstance(x, (list, tuple)) and not hasattr(x, "_asdict"):
        yield from (found for n, part in enumerate(x) for found in _arrays_in(part, f"{path}[{n}]"))
    elif isinstance(x, dict):
        yield from (
            found for key in filter(_is_literal, x) for found in _arrays_in(x[key], f"{path}[{key!r}]")
        )
    elif handlers.handler_of(x) is not None and not inspect.isroutine(x):
        fields = x._asdict() if isinstance(x, tuple) else getattr(x, "__dict__", None) or {}  # type: ignore[attr-defined]
        yield from (
            found
            for key in filter(str.isidentifier, fields)
            for found in _arrays_in(fields[key], f"{path}.{key}")
        )


def _imports(code: str, has_classes: bool) -> list[list[str]]:
    names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    lines = {"jax": "import jax", "jnp": "import jax.numpy as jnp", "lax": "from jax import lax"}
    return [
        ["from collections import namedtuple"] * has_classes,
        [lines[name] for name in lines if name in names],
    ]
