"""etcd, the API server, the controller manager and the scheduler."""

import json
import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import ip_network
from pathlib import Path

import yaml

from berth.api import keys
from berth.api.meta import Json, to_json
from berth.kube.client import Client
from berth.kube.kinds import resource_path
from certs.authority import issue, new_authority
from sandbox.errors import SandboxError
from sandbox.kubeconfig import write_kubeconfig
from sandbox.processes import LOOPBACK, Supervisor, free_port

_LIFETIME = timedelta(days=365)
_QPS = 500


@dataclass(frozen=True)
class Wiring:
    """How the control plane meets its nodes."""

    address: str
    services: str
    api_flags: tuple[str, ...] = ()
    manager_flags: tuple[str, ...] = ()


# Everything has a loopback address here, which the API refuses in endpoints.
_SIMULATED = Wiring(
    LOOPBACK,
    "127.1.0.0/24",
    ("--endpoint-reconciler-type=none",),
    (
        "--controllers=*,-endpoints-controller,-endpointslice-controller,-endpointslice-mirroring-controller",
        "--node-monitor-grace-period=8760h",  # A node's Ready condition is left to whoever simulates trouble.
    ),
)


class ControlPlane:
    def __init__(
        self,
        directory: Path,
        binaries: Path,
        supervisor: Supervisor,
        wiring: Wiring = _SIMULATED,
        feature_gates: str = "",
    ) -> None:
        self._gates = [f"--feature-gates={feature_gates}"] if feature_gates else []
        self.state = directory / "state"
        self.kubeconfig = directory / "kubeconfig"
        self.audit_log = directory / "logs" / "audit.log"
        self.url = f"https://{wiring.address}:{free_port()}"
        self._wiring = wiring
        self._binaries = binaries
        self._supervisor = supervisor
        self._authority = new_authority("sandbox", datetime.now(UTC), _LIFETIME)

    def start_api(self) -> Client:
        etcd, peer = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        self._supervisor.add(
            "etcd",
            [
                self._binaries / "etcd",
                f"--data-dir={self.state / 'etcd'}",
                *(f"--{flag}={etcd}" for flag in ("listen-client-urls", "advertise-client-urls")),
                *(f"--{flag}={peer}" for flag in ("listen-peer-urls", "initial-advertise-peer-urls")),
                f"--initial-cluster=default={peer}",
                "--unsafe-no-fsync",
            ],
            ETCD_UNSUPPORTED_ARCH="arm64",  # Without it, older releases refuse to start there.
        )
        token = secrets.token_hex(16)
        hosts = (self._wiring.address, str(ip_network(self._wiring.services)[1]), "localhost")
        serving = issue(self._authority, "kube-apiserver", datetime.now(UTC), _LIFETIME, hosts)
        signer = new_authority("service-accounts", datetime.now(UTC), _LIFETIME)
        self._supervisor.add(
            "kube-apiserver",
            [
                self._binaries / "kube-apiserver",
                f"--etcd-servers={etcd}",
                f"--bind-address={self._wiring.address}",
                f"--advertise-address={self._wiring.address}",
                f"--secure-port={self.url.rpartition(':')[2]}",
                f"--service-cluster-ip-range={self._wiring.services}",
                f"--tls-cert-file={self.write('apiserver.crt', serving.certificate_pem)}",
                f"--tls-private-key-file={self.write('apiserver.key', serving.key_pem)}",
                f"--token-auth-file={self.write('tokens.csv', f'{token},admin,admin,system:masters'.encode())}",
                "--authorization-mode=RBAC",
                f"--service-account-issuer={self.url}",
                f"--service-account-key-file={self.write('accounts.crt', signer.certificate_pem)}",
                f"--service-account-signing-key-file={self.write('accounts.key', signer.key_pem)}",
                f"--audit-policy-file={self.write('audit.json', json.dumps(_AUDIT_POLICY).encode())}",
                f"--audit-log-path={self.audit_log}",
                "--allow-privileged=true",
                *self._wiring.api_flags,
                *self._gates,
            ],
            GOGC="300",  # With so small a heap, the default spends an eighth of its time on garbage.
        )
        self.write_kubeconfig(self.kubeconfig, token)
        client = Client.connect(self.kubeconfig, agent="berth-sandbox")
        self._supervisor.wait_for("the API server", lambda: client.retrying(0).request("GET", "/readyz"))
        return client

    def start_controller_manager(self) -> None:
        self._supervisor.add(
            "kube-controller-manager",
            [
                self._binaries / "kube-controller-manager",
                f"--kubeconfig={self.kubeconfig}",
                "--secure-port=0",
                "--leader-elect=false",
                f"--kube-api-qps={_QPS}",
                f"--kube-api-burst={_QPS}",
                "--pvclaimbinder-sync-period=1s",
                f"--flex-volume-plugin-dir={self.state / 'flex'}",
                *self._wiring.manager_flags,
                *self._gates,
            ],
        )

    def start_scheduler(self, configuration: Json, qps: int = _QPS) -> None:
        connection = {"kubeconfig": str(self.kubeconfig), "qps": qps, "burst": qps}
        configuration = configuration | {"clientConnection": connection, "leaderElection": {"leaderElect": False}}
        path = self.write("scheduler.yaml", yaml.safe_dump(configuration).encode())
        self._supervisor.add(
            "kube-scheduler", [self._binaries / "kube-scheduler", f"--config={path}", "--secure-port=0", *self._gates]
        )

    def start_metrics(self, client: Client) -> None:
        """The API server dials an ExternalName by name, where any other Service would need endpoints."""
        port, service = free_port(), {"namespace": "kube-system", "name": "metrics-server"}
        serving = issue(self._authority, "metrics", datetime.now(UTC), _LIFETIME, ("metrics-server.kube-system.svc",))
        files = self.write("metrics.crt", serving.certificate_pem), self.write("metrics.key", serving.key_pem)
        command = [sys.executable, "-P", "-m", "sandbox.metrics", str(self.kubeconfig), str(port), *map(str, files)]
        self._supervisor.add("metrics", command, restarts=True)
        self._supervisor.wait_for("the metrics API", partial(_listens, port))
        spec: Json = {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        }
        spec |= {"service": service | {"port": port}, "caBundle": to_json(self._authority.certificate_pem)}
        client.request(
            "POST",
            resource_path("v1", "services", "kube-system"),
            {"metadata": service, "spec": {"type": "ExternalName", "externalName": LOOPBACK}},
        )
        registration = {"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec}
        client.request("POST", resource_path("apiregistration.k8s.io/v1", "apiservices"), registration)

    def kubectl_command(self, *arguments: str) -> list[str]:
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.state / 'kubectl'}")
        return [str(self._binaries / "kubectl"), *options, *arguments]

    def kubectl(self, *arguments: str, documents: Sequence[Mapping[str, object]] = ()) -> str:
        text = yaml.safe_dump_all(documents)
        done = subprocess.run(self.kubectl_command(*arguments), input=text, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(arguments)}: {done.stderr.strip()}")
        return done.stdout

    def write(self, name: str, content: bytes) -> Path:
        (self.state / name).write_bytes(content)
        return self.state / name

    def write_kubeconfig(self, path: Path, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority-data": to_json(self._authority.certificate_pem)}
        return write_kubeconfig(path, "sandbox", cluster, {"token": token})


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((LOOPBACK, port))


# Every write by Berth's own processes, so that what they did can be read back from the server's side.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            "userGroups": [f"system:serviceaccounts:{keys.SYSTEM_NAMESPACE}"],
            "verbs": ["create", "update", "patch", "delete"],
        }
    ],
}
