"""The arrays and objects that one join makes, and which others each of them may be."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.heap import aliases
from autolax._runtime.staging.entries import Entry
from autolax._runtime.values import values
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Kind


def must_be_avoided(entries: Sequence[Entry], name: str) -> bool:
    if not RetraceHints.current().apart:
        return False
    identities = (aliases.known_identity(e.aval.obj) if e.is_old else e.identity for e in entries)
    return aliases.is_kept_apart(name) or any(each and each.is_kept_apart for each in identities)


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
            identity = entry.identity
            if values.kind_of(self.obj) is Kind.JAX:
                kind = (entry.aval.obj if entry.is_old else entry.aval).kind
                self.identity.may_be_numpy |= kind is Kind.NUMPY or bool(identity and identity.may_be_numpy)
            if entry.is_old and identity and (refusal := identity.refusal):
                join_sites = [*refusal.join_sites, self.identity.join_site]
                aliases.invalidate(self.identity, refusal._replace(join_sites=join_sites))


def relate(copies: Sequence[Copy]) -> list[Hashable]:
    """Find the peers of each copy. Gives, for each, the positions of the copies among them."""
    users: dict[tuple[int, object], list[int]] = {}
    for n, copy in enumerate(copies):
        for entry in copy.originals:
            users.setdefault((entry.path, entry.identity or id(entry.aval)), []).append(n)
    found: list[Hashable] = []
    for n, copy in enumerate(copies):
        siblings = set[int]()
        for entry in copy.originals:
            related = aliases.may_be(entry.identity) if entry.identity else set()
            copy.may_alias |= related
            siblings.update(*(users.get((entry.path, other), ()) for other in (*related, id(entry.aval))))
        copy.may_alias |= {copies[sibling].identity for sibling in siblings}
        found.append(frozenset(siblings - {n}))
    return found
