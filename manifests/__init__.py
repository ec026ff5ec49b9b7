"""The kustomize base and overlay, packaged so that an installed Berth can find them."""

from pathlib import Path

ROOT = Path(__file__).parent
BASE = ROOT / "base"
WITH_EXTENDER = ROOT / "extender"
CHART = ROOT / "chart"
"""Not in the wheel."""
SCHEDULER_CONFIGURATION = ROOT / "scheduler-configuration.yaml"
