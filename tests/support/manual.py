"""Reading the manual, so that tests run what it says."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"

GUIDES = sorted(str(page.relative_to(DOCS)) for kind in ("first-hour", "how-to") for page in (DOCS / kind).iterdir())
"""The pages whose every command and manifest is tested."""

# These two go by how a command begins.
NOT_RUN = {
    "pipx install": "It downloads packages, and the tests' own installation is the command under test.",
    "docker build": "It needs a container engine and a registry. The suite on real nodes builds the same Dockerfile.",
    "helm upgrade": "It needs a running release and the Prometheus operator. A test renders the chart with its values.",
    "helm uninstall": "Its hook is a pod, and the sandbox runs no containers. The suite on real nodes uninstalls so.",
}
# Berth runs outside pods in the sandbox, and these would point its webhooks at a Service that nothing backs.
# The sandbox has applied the same manifests, and the suite on real nodes runs both commands as they are.
RUN_DRY = {
    'berth manifests --image "$IMAGE" | kubectl apply': "--server-side=false --dry-run=client",
    "helm install": "--dry-run=server --take-ownership",
}

_FENCED = re.compile(r"^ *(?:```|~~~)(\w*)[^\n]*\n(.*?)^ *(?:```|~~~)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    introduction: str
    """The prose since the block before."""

    @property
    def commands(self):
        """Its lines, with those that are continued joined. A console block has one command, and then its output."""
        if self.language == "console":
            return [self.text.partition("\n")[0].removeprefix("$ ")]
        return self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []

    @property
    def output(self):
        return self.text.partition("\n")[2]

    @property
    def file(self):
        """The name under which the reader is told to save it."""
        return re.findall(r"[Ss]ave\s+\w+\s+as\s+`([\w.-]+)`", self.introduction)[-1]


def blocks_of(page):
    parts = _FENCED.split((DOCS / page).read_text())
    return [
        Block(language, text, prose)
        for prose, language, text in zip(parts[::3], parts[1::3], parts[2::3], strict=False)
    ]


def commands_in(page, language="sh", heading=""):
    """The first block of commands on the page, or after one of its headings."""
    return re.search(rf"{heading}.*?```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]
