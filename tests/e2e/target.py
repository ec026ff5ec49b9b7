"""The cluster that the suite is given, and installing Berth on it as the manual says."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import manifests
from berth.api.core import Namespace
from berth.kube.client import Client
from tests.support.manual import blocks_of
from tests.support.read import eventually

_NODES = 3


class Unfit(Exception):
    """The suite cannot run here."""


class Target:
    def __init__(self, kubeconfig, image, configure_scheduler=None):
        if not shutil.which("kubectl"):
            raise Unfit("kubectl is not on the PATH")
        self.kubeconfig = Path(kubeconfig).absolute()
        self.client = Client.connect(self.kubeconfig, agent="berth-e2e")
        self.image = image
        self.configure_scheduler = configure_scheduler
        self._folder = tempfile.TemporaryDirectory(prefix="berth-e2e-")
        if self.installed:
            raise Unfit("Berth is installed on this cluster. The suite installs and removes it: give it a spare one")
        nodes = json.loads(self.client.request("GET", "/api/v1/nodes"))["items"]
        self.nodes = [node["metadata"]["name"] for node in nodes if not node["spec"].get("taints")]
        if len(self.nodes) < _NODES:
            raise Unfit(f"the suite needs {_NODES} nodes without taints, and this cluster has {len(self.nodes)}")

    def shell(self, script, status=0):
        """As a user would type it, with `berth` and `kubectl` pointing at this cluster."""
        own = {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": self._folder.name,
            "IMAGE": self.image,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        command = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(command, env=os.environ | own, capture_output=True, text=True, timeout=400)
        assert done.returncode == status, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    @property
    def installed(self):
        return self.client.get(Namespace, "berth-system") is not None

    def install(self, *flags):
        """The manual's commands, less those that bring the `berth` command and the image. Returns their output."""
        commands = (command for block in blocks_of("first-hour/install.md") for command in block.commands)
        script = "\n".join(command for command in commands if command.startswith("berth "))
        return self.shell(script.replace("berth manifests", " ".join(["berth manifests", *flags])))

    def remove(self):
        self.shell("berth uninstall")
        self.shell('berth manifests --extender --image "$IMAGE" | kubectl delete --ignore-not-found -f -')

    def connect_extender(self):
        """The manual's steps for the scheduler, with the shipped file."""
        secret = self.shell("kubectl -n berth-system get secret berth-certificates -o json")
        address = self.shell("kubectl -n berth-system get service berth-extender -o jsonpath={.spec.clusterIP}")
        files = {
            name: base64.b64decode(json.loads(secret)["data"][name]) for name in ("ca.crt", "client.crt", "client.key")
        }
        settings = re.sub(r"(urlPrefix: https://).*", rf"\g<1>{address}", manifests.SCHEDULER_CONFIGURATION.read_text())
        self._give_scheduler(settings, files, extender="ok")

    def disconnect_extender(self):
        settings = yaml.safe_load(manifests.SCHEDULER_CONFIGURATION.read_text()) | {"extenders": []}
        self._give_scheduler(yaml.safe_dump(settings), {}, extender="warning")

    def _give_scheduler(self, settings, files, extender):
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (files | {manifests.SCHEDULER_CONFIGURATION.name: settings.encode()}).items():
                Path(folder, name).write_bytes(content)
            subprocess.run([self.configure_scheduler, folder], check=True)

        def as_configured():
            checks = json.loads(self.shell("berth doctor -o json || true"))["checks"]
            return {c["check"]: c["result"] for c in checks}.items() >= {"extender": extender, "handover": "ok"}.items()

        eventually(as_configured, 120)
