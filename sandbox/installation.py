"""Berth itself in the sandbox: the shipped manifests, and their Deployments' commands as local processes."""

import json
import os
import sys
import urllib.request
from pathlib import Path

import yaml

import manifests
from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.core import Secret, ValidatingWebhookConfiguration
from berth.api.meta import Json
from berth.kube.client import Client
from berth.kube.kinds import resource_path
from berth.runtime.documents import read_documents
from berth.runtime.settings import load_config
from certs.secret import SECRET_KEY
from sandbox.controlplane import ControlPlane
from sandbox.processes import LOOPBACK, Supervisor, free_port

_TOKEN_SECONDS = 365 * 24 * 3600
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _allowing_the_image(holds: HoldConfig) -> Json:
    """As the chart does."""
    return {} if holds.image == HoldConfig().image else {"berth.dev/hold-images": holds.image}


class Installation:
    def __init__(self, plane: ControlPlane, client: Client, supervisor: Supervisor, *, extender: bool) -> None:
        self.parts = ("controllers", "webhook", *(["extender"] if extender else []))
        self.addresses = {part: f"{LOOPBACK}:{free_port()}" for part in self.parts}
        self.health_addresses = {part: f"{LOOPBACK}:{free_port()}" for part in self.parts}
        self._plane = plane
        self._client = client
        self._supervisor = supervisor
        self.take_from(manifests.ROOT.parent)

    def take_from(self, source: Path) -> None:
        """The folder whose manifests and code are to be applied and started, such as a checkout of another release."""
        overlay = (manifests.WITH_EXTENDER if "extender" in self.parts else manifests.BASE).relative_to(
            manifests.ROOT.parent
        )
        self._documents = list(yaml.safe_load_all(self._plane.kubectl("kustomize", str(source / overlay))))
        self._source = source

    def apply(self, config: Path | None) -> None:
        documents = [document for document in self._documents if document["kind"] != "Deployment"]
        for document in documents:
            if config and document["kind"] == "ConfigMap":  # Commands read the configuration from the cluster.
                document["data"][keys.CONFIG_FILE] = yaml.safe_dump_all(read_documents(config))
            if config and document["kind"] == "Namespace" and document["metadata"]["name"] == keys.HOLDS_NAMESPACE:
                document["metadata"]["annotations"] = _allowing_the_image(load_config(config).holds)
        # The API server must never dial a Service. A URL includes its path, and the controllers own one of those.
        present = self._client.get(ValidatingWebhookConfiguration, keys.WEBHOOK_CONFIGURATION)
        urls = {webhook.name: webhook.client_config.url for webhook in (present.webhooks if present else ())}
        for webhook in (webhook for document in documents for webhook in document.get("webhooks", ())):
            url = f"https://{self.addresses['webhook']}{webhook['clientConfig']['service'].get('path', '')}"
            webhook["clientConfig"] = {"url": urls.get(webhook["name"], url)}
        self._plane.kubectl("apply", "--server-side", "--filename=-", documents=documents)

    def start(self, config: Path | None) -> None:
        for deployment in (document for document in self._documents if document["kind"] == "Deployment"):
            pod = deployment["spec"]["template"]["spec"]
            part, (_, *arguments) = pod["containers"][0]["name"], pod["containers"][0]["command"]
            self._supervisor.add(
                part,
                [sys.executable, "-P", "-m", "berthctl", *arguments],
                restarts=True,
                KUBECONFIG=str(self._kubeconfig_for(pod["serviceAccountName"])),
                POD_NAME=part,
                PYTHONPATH=os.pathsep.join(filter(None, (str(self._source), os.environ.get("PYTHONPATH")))),
                BERTH_LISTEN=self.addresses[part],
                BERTH_HEALTH_LISTEN=self.health_addresses[part],
                BERTH_CONFIG=str(config or ""),
            )

    def health(self, part: str, route: str) -> str:
        """Raises OSError unless the answer is 200."""
        with _NO_PROXY.open(f"http://{self.health_addresses[part]}/{route}", timeout=5) as response:
            return str(response.read().decode())

    def is_ready(self, part: str) -> bool:
        try:
            return bool(self.health(part, "readyz"))
        except OSError:
            return False

    def certificates(self) -> dict[str, bytes]:
        secret = self._client.get(Secret, SECRET_KEY)
        return secret.data if secret else {}

    def scheduler_configuration(self) -> Json:
        configuration: Json = yaml.safe_load(manifests.SCHEDULER_CONFIGURATION.read_text())
        if "extender" not in self.parts:
            return configuration | {"extenders": []}
        self._supervisor.wait_for("Berth's certificates", self.certificates)
        (extender,) = configuration["extenders"]
        extender["urlPrefix"] = f"https://{self.addresses['extender']}"
        for option in ("caFile", "certFile", "keyFile"):
            name = Path(extender["tlsConfig"][option]).name
            extender["tlsConfig"][option] = str(self._plane.write(f"berth-{name}", self.certificates()[name]))
        return configuration

    def _kubeconfig_for(self, account: str) -> Path:
        path = f"{resource_path('v1', 'serviceaccounts', keys.SYSTEM_NAMESPACE)}/{account}/token"
        issued = json.loads(self._client.request("POST", path, {"spec": {"expirationSeconds": _TOKEN_SECONDS}}))
        return self._plane.write_kubeconfig(self._plane.state / f"{account}.kubeconfig", issued["status"]["token"])
