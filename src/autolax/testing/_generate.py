"""Expand the grammar into the source of one program."""

import ast
import itertools
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from autolax.testing._grammar import FLAT, KEYWORDS, NESTED, OBSERVED, PARAMETERS, SUPPORT, VARIABLES

T = TypeVar("T")
_NESTING = {
    "statement": (70, 35, 20),
    "int": (35, 20),
    "float": (50, 30),
    "cond": (25, 15),
    "big": (35,),
    "real": (35,),
}  # Percent by depth.


@dataclass(frozen=True)
class _Place:
    """What is allowed where a hole stands."""

    returns: str  # The template of a return value, or nothing where no jump may leave.
    names: tuple[str, ...] = ()
    in_loop: bool = False
    depth: int = 0  # Of statements.
    nesting: int = 0  # Of expressions.


class Generator:
    """Every decision is `below(n)`, and 0 is the simplest choice, so that Hypothesis can shrink it.

    `group` marks the decisions of one statement, which lets it put an inner statement in an outer's place.
    """

    def __init__(self, below: Callable[[int], int], group: Callable[[Callable[[], str]], str]) -> None:
        self.below, self.group = below, group
        self.fresh = itertools.count(1)
        self.calls: list[str] = []  # Templates that call the functions defined so far.
        self.exactness = self.pick(
            [0, 25, 50, 75]
        )  # Percent of the simple statements that are on wide numbers.
        self.growth = self.pick([0, 0, 40])  # And on containers that change their size.
        self.suspension = self.pick([0, 0, 15])  # Percent of the outer statements that recurse or yield.

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def chance(self, percent: int) -> bool:
        return self.below(100) >= 100 - percent

    def program(self) -> str:
        helper = self.function("helper") if self.chance(20) else ""
        closure = self.function("closure") if self.chance(20) else ""
        body = self.block(_Place("$int, $float, SHOWN"), more=55)
        if helper or closure:
            body += self.fill("\n$a = " + self.calls[-1], _Place(""))
        # Leave some variables out of the result, or all would be live everywhere.
        kept = [name for name in "abcuw" if name in _words(helper + closure + body) and not self.chance(25)]
        ints = " + ".join(
            f"{weight}{name}"
            for name, weight in zip("abc", ("", "31 * ", "977 * "), strict=True)
            if name in kept
        )
        floats = " - ".join(name for name in "uw" if name in kept)
        body = f"{closure}{body}\nreturn {ints or 0}, {floats or 0.0}, SHOWN"
        for name, starts in reversed(VARIABLES.items()):
            if name in _words(body):
                body = f"{name} = {self.pick(starts)}\n{body}"
        shown = [text for name, text in OBSERVED.items() if name in _words(body)]
        body = body.replace("SHOWN", ", ".join(shown))
        keywords = [f"{name}={default}" for name, default in KEYWORDS.items() if name in _words(body)]
        text = helper + _define("program", PARAMETERS + keywords, body)
        text = "\n".join([*(SUPPORT[name] for name in SUPPORT if name in _words(text)), text])
        return ast.unparse(ast.parse(text)) + "\n"

    def function(self, name: str) -> str:
        """Define "helper", which takes the variables that it uses as arguments, or "closure", which shares them."""
        place = _Place("$int % 23", names=("i0",), depth=1)
        body = self.fill("$block\nreturn $int % 23", place)
        used = [each for each in (*PARAMETERS, *KEYWORDS, *VARIABLES) if each in _words(body)]
        if name == "closure" and used:
            body, used = f"nonlocal {', '.join(used)}\n{body}", []
        self.calls.append(f"{name}({', '.join(['$a', *used])})")
        return _define(name, ["i0", *used], body)

    def inner_function(self, place: _Place) -> str:
        """A recursive function or a generator, and its use."""
        text = self.fill(self.pick(["$recursion", "$generator"]), place)
        text = text.replace("ITEMS", "".join(re.findall(r"^def (items\d+\(\))", text, re.MULTILINE)))
        names = ", ".join(each for each in VARIABLES if each in _words(text))
        declaration = f"\n    nonlocal {names}" * bool(names)
        return re.sub(
            r"^def (walk|odd|items)\d.*", lambda line: line[0] + declaration, text, flags=re.MULTILINE
        )

    def block(self, place: _Place, more: int = 30) -> str:
        lines: list[str] = []
        while not lines or (len(lines) < 5 and self.chance(more)):
            lines.append(self.group(lambda: self.rule("statement", place)))
        return "\n".join(lines)

    def rule(self, name: str, place: _Place) -> str:
        inner = replace(place, depth=place.depth + 1)
        match name:
            case "block":
                return self.block(inner)
            case "calm":  # A block with no `break`, `continue` or `return` that leaves it.
                return self.block(replace(inner, in_loop=False, returns=""))
            case "loop":
                inner = replace(inner, in_loop=True)
                return self.block(inner, more=45) + self.fill("\n$jump" * self.chance(5), inner)
            case "shared":  # A block of an inner function, which assigns the variables of the program.
                return self.block(replace(inner, in_loop=False, returns="", depth=3), more=15)
            case "statement" if not place.depth and self.chance(self.suspension):
                return self.inner_function(place)
            case "else":
                return self.fill("else:\n    $block", place) if self.chance(25) else ""
            case "jump":
                jumps = ["break", "continue"] * 2 * place.in_loop + [f"return {place.returns}"] * 2 * bool(
                    place.returns
                )
                return self.fill(self.pick([*jumps, "raise $error"]), place)
            case "j":
                return [each for each in place.names if each[0] == "j"][-1]
            case "statement" if self.chance(25 if place.in_loop else 8 if place.depth else 3):
                return self.fill("if $cond:\n    $jump", place)
            case "int" if self.calls and not place.nesting and self.chance(12):
                return self.fill(self.pick(self.calls), replace(place, nesting=1))
            case "int" | "float" if (reads := _reads(name, place)) and self.chance(35):
                return self.pick(reads)
        level = place.depth if name == "statement" else place.nesting
        odds = _NESTING.get(name, ())
        nested = level < len(odds) and self.chance(odds[level])
        if name == "statement" and not nested and self.growth and self.chance(self.growth):
            return self.fill("$container", place)
        if name == "statement" and not nested and self.chance(self.exactness):
            return self.fill("$exact", place)
        if nested and name != "statement":
            place = replace(place, nesting=level + 1)
        elif name == "cond":
            place = replace(place, nesting=max(level, 1))
        return self.fill(self.pick((NESTED if nested else FLAT)[name]), place)

    def fill(self, template: str, place: _Place) -> str:
        template = re.sub(r"\$targets", lambda _: self.pick(FLAT["targets"]), template)  # It binds names.
        template = template.replace("#", str(next(self.fresh))) if "#" in template else template
        fresh = tuple(dict.fromkeys(re.findall(r"\b[ijv]\d+\b", template)))

        def hole(match: re.Match[str]) -> str:
            indent, name = match[1] or "", match[2]
            inside = replace(place, names=place.names + fresh) if name.istitle() else place
            return textwrap.indent(self.rule(name.lower(), inside), indent)

        return re.sub(r"(^ +)?\$([A-Za-z]+)", hole, template, flags=re.MULTILINE)


def _reads(kind: str, place: _Place) -> list[str]:
    """Expressions of that kind on the loop variables in scope. 9 ** 11 is exact only in Python."""
    forms = {
        "int": {"i": ["{}"], "j": ["{}", "{}", "ks[{}]", "({} ** 11 % 7)"]},
        "float": {"v": ["{}"], "j": ["xs[{}]", "out[{}]"]},
    }[kind]
    return [form.format(name) for name in place.names for form in forms.get(name[0], [])]


def _words(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w.'])[A-Za-z]\w*", text))


def _define(name: str, parameters: list[str], body: str) -> str:
    return f"def {name}({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}\n"
