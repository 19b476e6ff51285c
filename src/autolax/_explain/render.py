"""An explanation as text, and as HTML."""

from __future__ import annotations

import re
import textwrap
from html import escape

from autolax._explain.records import HOST_EFFECT, Facts, Note
from autolax._runtime.core.context import REFUSED

WIDTH = 100


def _reason(note: Note) -> str:
    return f": {note.why}" if note.why else ""


def _carried(note: Note, space: str = " ") -> str:
    return ", ".join(f"{name}:{space}{of}" for name, of in note.carried.items())


def _indent(source: str) -> int:
    return len(source) - len(source.lstrip())


def as_text(facts: Facts, width: int = WIDTH) -> str:
    def fill(text: str, first: str = "", rest: str = "") -> str:
        room = max(width, len(rest) + 30)
        return textwrap.fill(text, room, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)

    out = [f"{facts.call}: {facts.outcome}", *map(fill, facts.remarks)]
    for listing in facts.functions:
        out += ["", f"{listing.name} in {listing.filename}"]
        digits = len(str(max(listing.lines)))
        for number, source, notes in listing.annotated():
            out.append(f"  {number:{digits}} | {source}".rstrip())
            margin = f"  {'':{digits}} : {'':{_indent(source)}}"
            for note in notes:
                out.append(fill(note.became + _reason(note), margin + "^ ", margin + "  "))
                if note.carried:  # A name stays on the line of its type.
                    carries = fill("carries " + _carried(note, "\0"), margin + "  ", margin + "  ")
                    out.append(carries.replace("\0", " "))
    return "\n".join(out + [f"\nConversionError: {refusal}" for refusal in facts.refusals()])


# Styles are inline, since notebooks may drop a <style>. Colours are translucent, to suit dark themes too.
_CODE = "font-family:monospace;white-space:pre-wrap;margin:0"
_COLOURS = {"Python": "#888888", "unrolled": "#d08700", HOST_EFFECT: "#d08700", REFUSED: "#e5484d"}
_STAGED = "#2f9e68"


def _tag(style: str, content: str, name: str = "div") -> str:
    return f'<{name} style="{style}">{content}</{name}>'


def _prose(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(text))


def _box(became: str, content: str, indent: int = 0) -> str:
    colour = _COLOURS.get(became, _STAGED)
    look = f"border-left:3px solid {colour};background:{colour}22;padding:2px 8px;width:fit-content"
    return _tag(f"{look};margin:2px 0 4px {indent}ch;font-family:monospace", content)


def as_html(facts: Facts) -> str:
    out = [_tag(_CODE, f"{escape(facts.call)}: <b>{escape(facts.outcome)}</b>")]
    out += [_tag("margin-top:4px", _prose(remark)) for remark in facts.remarks]
    for listing in facts.functions:
        where = _tag("opacity:.6", f" in {escape(listing.filename)}", "span")
        out.append(_tag("margin:12px 0 4px", f"<b>{escape(listing.name)}</b>{where}"))
        for number, source, notes in listing.annotated():
            gutter = _tag("opacity:.5;user-select:none", f"{number:4}  ", "span")
            out.append(_tag(f"{_CODE};padding-left:6ch;text-indent:-6ch", gutter + escape(source)))
            for note in notes:
                words = f"<b>{escape(note.became)}</b>{_prose(_reason(note))}"
                words += f"<br>carries <code>{escape(_carried(note))}</code>" if note.carried else ""
                out.append(_box(note.became, _tag("font-family:sans-serif", words), 6 + _indent(source)))
    for refusal in facts.refusals():
        out.append("<br>" + _box(REFUSED, _tag(_CODE, "<b>ConversionError:</b> " + escape(refusal))))
    # The classes stop MathJax from typesetting the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="text-align:left">{"".join(out)}</div>'
