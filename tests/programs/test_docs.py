"""The manual's Python blocks run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import jax.numpy as jnp
import pytest
from scripts import load

import autolax

ROOT = Path(__file__).parents[2]
each_page = pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda page: page.stem,
)


def as_script(markdown):
    """The page with all but its Python blanked, so that a traceback gives the page's line numbers."""
    lines, indent = [], None
    for line in markdown.splitlines():
        if line.strip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            line = ""
        lines.append("" if indent is None else line[indent:])
    return "\n".join(lines) + "\n"


@each_page
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.stem}.py"
    script.write_text(as_script(page.read_text(encoding="utf-8")), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


@each_page
def test_the_links_of_a_page_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_list_of_overloads_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs/make_overloads.py"))["page"]()
    assert page == (ROOT / "docs/overloads.md").read_text(encoding="utf-8")


def test_the_readme_shows_what_to_lax_writes(tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    function, written = re.findall(r"(?s)```python\n(.*?)```", readme)[:2]
    collatz = load(tmp_path / "first.py", function).collatz
    assert autolax.to_lax(collatz, jnp.int32(27)) == written
