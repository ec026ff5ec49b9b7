"""Writing a kubeconfig with one context."""

from pathlib import Path

import yaml

from berth.api.meta import Json


def write_kubeconfig(path: Path, name: str, cluster: Json, user: Json) -> Path:
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    path.touch(0o600)
    path.write_text(yaml.safe_dump(kubeconfig))
    return path
