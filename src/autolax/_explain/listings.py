"""Put the runtime's notes beside the source of the functions that they came from."""

from __future__ import annotations

import functools
import textwrap
import warnings
from collections.abc import Iterable

from autolax._compiler.source import index
from autolax._errors import Site, source_lines
from autolax._explain.records import Listing, Note
from autolax._runtime.core import context


def listings(start: Site | None, recorded: Iterable[context.Note]) -> list[Listing]:
    """The function at `start`, and every other that has a note. Repeated notes are given once."""
    found: list[Listing] = []

    @functools.cache
    def listing_at(site: Site) -> Listing:
        for listing in found:  # An inner function is shown in its place.
            if listing.filename == site.filename and site.line in listing.lines:
                return listing
        source = source_lines(site.filename)
        name, first, last = _enclosing(site, source)
        text = "".join(line.rstrip() + "\n" for line in source[first - 1 : last] or [""])
        lines = dict(enumerate(textwrap.dedent(text).expandtabs(4).split("\n")[:-1], first))
        found.append(Listing(name, site.filename, lines, []))
        return found[-1]

    if start:
        listing_at(start)
    notes = dict.fromkeys(recorded)
    for each in notes:
        if (site := each.site or start) and not any(_says_more(other, each) for other in notes):
            listing_at(site).notes.append(Note(site.line, each.became, each.why, dict(each.carried)))
    for listing in found:
        listing.notes.sort(key=lambda note: note.line)
    return found


def _says_more(note: context.Note, other: context.Note) -> bool:
    """Whether `note` makes `other` redundant. A loop's body is traced repeatedly, and later notes add facts."""
    if (note.site, note.became) != (other.site, other.became):
        return False

    def facts(each: context.Note) -> set[object]:
        return {*(each.origins or [each.why]), *each.carried}

    return facts(note) > facts(other)


def _enclosing(site: Site, source: list[str]) -> tuple[str, int, int]:
    """The name, first line and last line of what to show: the innermost function, or failing that the line."""
    # The user saw any warning about this text when Python compiled it.
    with warnings.catch_warnings(action="ignore"):
        definitions, _ = index("".join(source))
    spans = [(each.qualname, each.first_line, each.node.end_lineno or 0) for each in definitions]
    around = [span for span in spans if span[1] <= site.line <= span[2] and not span[0].endswith("<lambda>")]
    named = [span for span in around if span[0].rpartition(".")[2] == site.function]
    qualname, first, last = (named or around or [(site.function, site.line, site.line)])[-1]
    return qualname.rpartition("<locals>.")[2], first, last
