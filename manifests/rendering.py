"""The manifests as kustomize would build them. The kustomizations only list resources, so this needs no kustomize."""

import json
from pathlib import Path
from typing import Any

import yaml


def render(folder: Path, image: str) -> list[dict[str, Any]]:
    documents: list[dict[str, Any]] = []
    for name in yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]:
        if (path := folder / name).is_dir():
            documents += render(path, image)
        else:
            documents += json.loads(json.dumps(list(yaml.safe_load_all(path.read_bytes()))))  # Spells out anchors.
    for deployment in (document for document in documents if document["kind"] == "Deployment"):
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return documents
