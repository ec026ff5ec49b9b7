"""Reading the manual, so that tests run what it says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def commands_in(page, language="sh"):
    """The page's first block of commands."""
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]
