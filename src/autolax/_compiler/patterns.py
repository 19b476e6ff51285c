"""Restate `match` as an `if` chain. Patterns that take a value apart become data for the runtime."""

from __future__ import annotations

import gast

from autolax._compiler import build as b
from autolax._compiler.build import Names, Node


def as_if_chain(node: Node, names: Names) -> list[Node]:
    subject = names.variable(f"subject_{node.lineno}")
    rest: list[Node] = []
    for case in reversed(node.cases):
        tests = _tests(case.pattern, subject, names) + ([case.guard] if case.guard else [])
        if not tests:
            rest = case.body
            continue
        test = tests[0] if len(tests) == 1 else b.placed(gast.BoolOp(gast.And(), tests), case.pattern)
        rest = [b.placed(gast.If(test, case.body, rest), case.pattern)]
    return [b.placed(b.assign(b.store(subject), node.subject), node.subject), *rest]


def _tests(pattern: Node, subject: str, names: Names) -> list[Node]:
    plain = _comparison(pattern, subject)
    if plain is not None:
        return [plain]
    if isinstance(pattern, gast.MatchAs) and pattern.pattern is None:
        bound = [gast.NamedExpr(b.store(pattern.name), b.load(subject))] if pattern.name else []
        return [names.call("bound", *bound)] if bound else []
    captures: list[str] = []
    found = names.variable(f"found_{pattern.lineno}")
    matched = names.call("matches", b.load(subject), _as_data(pattern, captures))
    tests = [gast.Compare(gast.NamedExpr(b.store(found), matched), [gast.IsNot()], [b.constant(None)])]
    parts = [(n, gast.Subscript(b.load(found), b.constant(n), gast.Load())) for n in dict.fromkeys(captures)]
    if parts:
        tests.append(names.call("bound", *(gast.NamedExpr(b.store(n), part) for n, part in parts)))
    return [b.placed(test, pattern) for test in tests]


def _comparison(pattern: Node, subject: str) -> Node | None:
    if isinstance(pattern, gast.MatchValue):
        return b.placed(gast.Compare(b.load(subject), [gast.Eq()], [pattern.value]), pattern)
    if isinstance(pattern, gast.MatchSingleton):
        return b.placed(gast.Compare(b.load(subject), [gast.Is()], [b.constant(pattern.value)]), pattern)
    if isinstance(pattern, gast.MatchOr):
        options = [_comparison(option, subject) for option in pattern.patterns]
        return None if None in options else b.placed(gast.BoolOp(gast.Or(), options), pattern)
    return None


def _as_data(pattern: Node, captures: list[str]) -> Node:
    def each(patterns: list[Node]) -> Node:
        return b.tuple_of(_as_data(p, captures) for p in patterns)

    def capture(name: str | None) -> Node:
        captures.extend([name] if name else [])
        return b.constant(name)

    if isinstance(pattern, gast.MatchValue):
        kind, parts = "value", [b.thunk(pattern.value)]
    elif isinstance(pattern, gast.MatchSingleton):
        kind, parts = "is", [b.constant(pattern.value)]
    elif isinstance(pattern, gast.MatchOr):
        kind, parts = "or", [each(pattern.patterns)]
    elif isinstance(pattern, gast.MatchSequence):
        kind, parts = "sequence", [each(pattern.patterns)]
    elif isinstance(pattern, gast.MatchStar):
        kind, parts = "star", [capture(pattern.name)]
    elif isinstance(pattern, gast.MatchMapping):
        kind, parts = (
            "mapping",
            [b.thunk(b.tuple_of(pattern.keys)), each(pattern.patterns), capture(pattern.rest)],
        )
    elif isinstance(pattern, gast.MatchClass):
        keywords = b.tuple_of(map(b.constant, pattern.kwd_attrs))
        kind, parts = "class", [b.thunk(pattern.cls), keywords, each(pattern.patterns + pattern.kwd_patterns)]
    else:
        kind, parts = "as", [capture(pattern.name), each([pattern.pattern] if pattern.pattern else [])]
    return b.tuple_of([b.constant(kind), *parts])
