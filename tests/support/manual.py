"""Reading the manual, so that tests run what it says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def commands_in(page, language="sh", heading=""):
    """The first block of commands on the page, or after one of its headings."""
    return re.search(rf"{heading}.*?```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]
