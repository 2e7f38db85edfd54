"""The manual's reference follows the program, and its links lead somewhere."""

import json
import re
import typing

import pytest

from popgen.cli import commands
from popgen.fit_spec import FitSpec
from popgen.spec import BUNDLED, Section

PAGES = [*BUNDLED.glob("*.md"), *BUNDLED.glob("docs/*.md"), *BUNDLED.glob("[!.]*/README.md")]


def key_rows(section, prefix=""):
    for name, field in section.model_fields.items():
        kinds = [field.annotation, *typing.get_args(field.annotation)]
        if inner := [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]:
            yield from key_rows(inner[0], f"{prefix}{name}.")
            continue
        default = "" if field.default in (None, "", [], {}) else json.dumps(field.default, default=str)
        default = f"{field.default:g}" if isinstance(field.default, float) else default
        default = "required" if field.is_required() else default.replace('"', "")
        yield f"| `{prefix}{name}` | {default} | {' '.join(field.description.split())} |"


def test_the_reference_lists_every_key_and_option():
    page = (BUNDLED / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [row for row in key_rows(FitSpec) if row not in page] == []
    options = {name for command in commands.commands.values() for p in command.params for name in p.opts}
    assert [name for name in options if name.startswith("--") and name not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(BUNDLED)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
