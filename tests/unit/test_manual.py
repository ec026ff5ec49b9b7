import re

import pytest

from berthctl.render.explanations import ADVICE
from tests.support.manual import DOCS, ROOT, commands_in


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_reason_with_a_remedy_is_listed():
    page = (DOCS / "troubleshoot.md").read_text()

    assert [reason for reason in ADVICE if f"`{reason}`" not in page] == []


def test_alerts_use_metrics_that_the_manual_lists():
    used = set(re.findall(r"berth_\w+?(?=_bucket|\b)", (ROOT / "manifests/alerts.yaml").read_text()))

    assert "berth_refused_writes_total" in used
    assert [name for name in used if f"`{name}`" not in (DOCS / "configuration.md").read_text()] == []


def test_the_upgrade_page_prints_the_shipped_manifest():
    assert commands_in("upgrade-a-pool.md", "yaml") == (ROOT / "examples/pool-upgrade.yaml").read_text()
