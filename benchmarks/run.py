"""What every benchmark is given."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from berth.api.meta import Json
from sandbox.cluster import Options, Sandbox, running


@dataclass(frozen=True)
class Run:
    repeats: int
    kubernetes: str
    clusters: Path | None = None
    """A folder of published clusters."""
    earlier: Path | None = None
    """A checkout of an earlier release."""

    @property
    def few_repeats(self) -> int:
        """For what takes long, and varies little."""
        return min(self.repeats, 3)

    @contextmanager
    def sandbox(self, *, nodes: int = 0, extender: bool = False, config: Json | None = None) -> Iterator[Sandbox]:
        """Its folder is removed unless the benchmark fails."""
        folder = Path(tempfile.mkdtemp(prefix="berth-bench-"))
        (folder / "config.yaml").write_text(yaml.safe_dump(config or {}))
        with running(folder, Options(nodes, extender, self.kubernetes, folder / "config.yaml")) as sandbox:
            yield sandbox
        shutil.rmtree(folder)
