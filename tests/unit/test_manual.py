import re

import pytest

from tests.support.manual import DOCS, GUIDES, NOT_RUN, ROOT, RUN_DRY, blocks_of, commands_in

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
TEXT = (".py", ".yaml", ".json", ".txt")
PRIVATE_WORDS = r"\b(seeker|keeper|holds?|owner|verdict|headway|mishap|gap|released?|spare place)s?\b"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_on(page):
    return re.findall(r'(?:\]\(|<img src=")(?!https?:)([^)#"]*)#?([^)"]*)[)"]', page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in links_on(page):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_alerts_use_metrics_that_the_manual_lists():
    used = set(re.findall(r"berth_\w+?(?=_bucket|\b)", (ROOT / "manifests/alerts.yaml").read_text()))

    assert "berth_refused_writes_total" in used
    assert [name for name in used if f"`{name}`" not in (DOCS / "reference/metrics.md").read_text()] == []


def test_the_upgrade_page_prints_the_shipped_manifest():
    assert commands_in("how-to/upgrade-a-pool.md", "yaml") == (ROOT / "examples/pool-upgrade.yaml").read_text()


def test_the_index_lists_every_page():
    listed = {DOCS / path for path, _ in links_on(DOCS / "README.md")}

    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "README.md"}


def test_the_pages_that_other_files_name_exist():
    folders = ("benchmarks", "berth", "berthctl", "examples", "manifests", "sandbox", "tests")
    files = (file for each in folders for file in (ROOT / each).rglob("*") if file.suffix in TEXT)
    named = {path for file in files for path in re.findall(r"(?<![/\w])docs/[\w/-]+\.\w+", file.read_text())}

    assert "docs/how-to/configure.md" in named
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_has_only_blocks_that_its_test_runs(page):
    blocks = blocks_of(page)
    assert {block.language for block in blocks} <= {"sh", "console", "yaml"}
    for number, block in enumerate(blocks):
        if block.language == "yaml":
            assert any(block.file in command for later in blocks[number:] for command in later.commands), block.file
        if block.language == "console":
            assert re.fullmatch(r"\$ .*\n([^$].*\n|\n)+", block.text), "one command, and its output"


def test_every_exception_from_running_a_command_is_still_needed():
    commands = [command for page in GUIDES for block in blocks_of(page) for command in block.commands]

    assert [start for start in NOT_RUN | RUN_DRY if not any(each.startswith(start) for each in commands)] == []


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_needs_no_glossary(page):
    prose = re.sub(r"```.*?```|`.*?`|\]\(.*?\)", "", (DOCS / page).read_text(), flags=re.DOTALL)

    assert re.findall(PRIVATE_WORDS, prose, re.IGNORECASE) == []
