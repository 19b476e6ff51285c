"""The arrays and objects that one join makes, and which others each of them may be."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.heap import aliases
from autolax._runtime.staging.entries import Entry
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Kind, Value


def identity_in(entry: Entry) -> Identity | None:
    return aliases.identity_of(entry.aval.obj) if entry.is_old else getattr(entry.aval, "identity", None)


def must_be_avoided(entries: Sequence[Entry], name: str) -> bool:
    return bool(RetraceHints.current().apart) and (
        aliases.is_kept_apart(name) or any(map(_is_kept_apart, entries))
    )


def _is_kept_apart(entry: Entry) -> bool:
    identity = aliases.known_identity(entry.aval.obj) if entry.is_old else identity_in(entry)
    return identity is not None and identity.is_kept_apart


@dataclass(eq=False)
class Copy:
    """`obj` stands for a different one of `originals` on each path."""

    obj: Any
    originals: Sequence[Entry]
    may_alias: set[Identity] = field(default_factory=set)

    @property
    def identity(self) -> Identity:
        return aliases.identity_of(self.obj)

    def inherit(self) -> None:
        """A copy of something that may not be read may not be read either."""
        for entry in self.originals:
            if type(self.obj) is Value and self.obj.kind is Kind.JAX:
                kind = (entry.aval.obj if entry.is_old else entry.aval).kind
                identity = identity_in(entry)
                self.identity.may_be_numpy |= kind is Kind.NUMPY or bool(identity and identity.may_be_numpy)
            if entry.is_old and (refusal := aliases.identity_of(entry.aval.obj).refusal):
                aliases.invalidate(
                    self.identity, refusal._replace(join_sites=[*refusal.join_sites, self.identity.join_site])
                )


def relate(copies: Sequence[Copy]) -> list[Hashable]:
    """Find the peers of each copy. Gives, for each, the positions of the copies among them."""
    users: dict[tuple[int, object], list[int]] = {}
    for n, copy in enumerate(copies):
        for entry in copy.originals:
            users.setdefault((entry.path, identity_in(entry) or id(entry.aval)), []).append(n)
    found: list[Hashable] = []
    for n, copy in enumerate(copies):
        siblings = set[int]()
        for entry in copy.originals:
            identity = identity_in(entry)
            related = aliases.may_be(identity) if identity else set()
            copy.may_alias |= related
            siblings.update(*(users.get((entry.path, other), ()) for other in (*related, id(entry.aval))))
        copy.may_alias |= {copies[sibling].identity for sibling in siblings}
        found.append(frozenset(siblings - {n}))
    return found
