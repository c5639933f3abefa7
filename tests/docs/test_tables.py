"""The manual's tables and links agree with the code."""

import re

import pytest
from manual import PAGES, prose, quoted, rows, section

import tnncc
import tnncc.formats.onnx.importer  # fills OPS
import tnncc.formats.tnn.reader  # fills LAYERS
from harness import ROOT
from tnncc import limits
from tnncc.formats.onnx.node import OPS
from tnncc.formats.tnn.layer import LAYERS
from tnncc.passes.pipeline import PASSES
from tnncc.targets.catalog import CPUS, ISAS


@pytest.mark.parametrize(
    ("page", "title", "table"), [("docs/ops.md", "ONNX ops", OPS), ("docs/tnn-layers.md", "Layers", LAYERS)]
)
def test_ops_and_their_exceptions(page, title, table):
    text = section(page, title)
    stated = dict.fromkeys(quoted(text.partition("|")[0]), "")
    stated |= {name: exceptions for names, exceptions in rows(text) for name in quoted(names)}
    assert stated == {name: entry.exceptions for name, entry in table.items()}


def test_passes():
    assert [row[1].strip("`") for row in rows(section("docs/architecture.md", "Passes"))] == list(PASSES)


def test_instruction_sets():
    first_table = section("docs/deployment.md", "Instruction sets").strip().partition("\n\n")[0]
    assert [row[0].strip("`") for row in rows(first_table)] == list(ISAS)


def test_cores():
    stated = {name for row in rows(section("docs/deployment.md", "Cores")) for name in quoted(row[0])}
    assert stated == set(CPUS)


def test_spellings():
    stated = set(quoted(section("docs/kernels.md", "An instruction set spells it")))
    names = {name for isa in ISAS.values() for vectors in isa.vectors.values() for name in vectors.spellings}
    assert {re.sub(r"_(bf|[fiu])\d+(_x[24])?$", "_T", name) for name in names} <= stated


def test_limits():
    def amount(text):
        number, _, unit = text.replace(",", "").partition(" ")
        return int(number) << {"": 0, "MiB": 20, "GiB": 30}[unit]

    actual = [value for name, value in vars(limits).items() if name.isupper() and name != "GIB"]
    assert [amount(limit) for _, limit in rows(section("docs/deployment.md", "Limits"))] == actual


def test_everything_public_is_named():
    stated = {re.match(r"(?:tnncc\.)?(\w*)", name)[1] for name in quoted(prose(ROOT / "docs/python-api.md"))}
    assert {*tnncc.__all__, *(name for name in vars(tnncc.GraphBuilder) if not name.startswith("_"))} <= stated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.is_file()
        if anchor:
            assert anchor in [title.lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", prose(target))]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
